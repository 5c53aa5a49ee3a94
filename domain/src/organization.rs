//! An organisation, and the roll of what belongs to it.
//!
//! Rules that span members or repositories (no email twice, never the last owner) are decided at this
//! stream's revision, so two such changes cannot pass each other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, OrgId, RepoId, Time, UserId, WorkerId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// The text is its name.
    OrganizationCreated {
        #[serde(default)]
        text: String,
    },
    /// A member came, went or changed standing.
    MembersChanged {
        user: UserId,
    },
    RepositoriesChanged {
        repo: RepoId,
    },
    WorkersChanged {
        worker: WorkerId,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Organization {
    pub name: String,
    pub created_at: Time,
}

impl Aggregate for Organization {
    const CATEGORY: &'static str = "organization";
    type Id = OrgId;
    type Event = Event;

    fn start(first: &Event, at: Time) -> Option<Self> {
        let Event::OrganizationCreated { text } = first else { return None };
        Some(Self { name: text.clone(), created_at: at })
    }

    fn apply(&mut self, _: &Event, _: Time) {}
}
