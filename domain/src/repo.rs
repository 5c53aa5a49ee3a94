//! A repository that tasks can be run on, and who may use it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, RepoId, Time, UserId, member::Role};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    RepositoryAdded {
        policy: Policy,
        #[serde(default)]
        text: Settings,
    },
    RepositoryConfigured {
        policy: Policy,
        #[serde(default)]
        text: Settings,
    },
    AccessGranted {
        user: UserId,
    },
    AccessRevoked {
        user: UserId,
    },
    RepositoryRemoved {},
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    pub forge: Forge,
    /// Only owners and members with a grant may use it.
    pub restricted: bool,
    /// A pull request may be merged although it has no checks.
    pub no_checks: bool,
    /// Confined commands may use the network.
    pub network: bool,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Forge {
    #[default]
    Plain,
    Github,
    Gitea,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub name: String,
    /// A git URL without credentials, or an absolute path.
    pub source: String,
    /// As last seen. For a URL, the remote's own `HEAD` overrides it unless pinned.
    pub default_branch: Option<String>,
    /// Tasks start from `default_branch`, whatever the source's `HEAD` says. Always so for a local checkout,
    /// whose `HEAD` is only what its user happens to be working on.
    pub branch_pinned: bool,
    /// A shell command that prepares each new worktree.
    pub setup: Option<String>,
    /// Shell commands that must pass before a merge on the `plain` forge.
    pub checks: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repo {
    pub policy: Policy,
    pub settings: Settings,
    pub granted: BTreeSet<UserId>,
    pub removed: bool,
}

impl Aggregate for Repo {
    const CATEGORY: &'static str = "repo";
    type Id = RepoId;
    type Event = Event;

    fn start(first: &Event, _: Time) -> Option<Self> {
        matches!(first, Event::RepositoryAdded { .. }).then(Self::default)
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match event {
            Event::RepositoryAdded { policy, text } | Event::RepositoryConfigured { policy, text } => {
                (self.policy, self.settings) = (*policy, text.clone());
            }
            Event::AccessGranted { user } => _ = self.granted.insert(*user),
            Event::AccessRevoked { user } => _ = self.granted.remove(user),
            Event::RepositoryRemoved {} => self.removed = true,
        }
    }
}

impl Repo {
    /// Whether a member may see it and its tasks. That outlasts its removal, which only ends new work.
    pub fn admits(&self, user: UserId, role: Role) -> bool {
        role == Role::Owner || !self.policy.restricted || self.granted.contains(&user)
    }

    pub fn configure(&self, policy: Policy, settings: Settings) -> Option<Event> {
        (policy != self.policy || settings != self.settings)
            .then_some(Event::RepositoryConfigured { policy, text: settings })
    }

    pub fn note_default_branch(&self, branch: &str) -> Option<Event> {
        let settings = Settings { default_branch: Some(branch.into()), ..self.settings.clone() };
        self.configure(self.policy, settings).filter(|_| !self.settings.branch_pinned && !self.removed)
    }

    pub fn set_access(&self, user: UserId, granted: bool) -> Option<Event> {
        let event = if granted { Event::AccessGranted { user } } else { Event::AccessRevoked { user } };
        (granted != self.granted.contains(&user)).then_some(event)
    }
}
