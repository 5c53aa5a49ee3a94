//! The numbers of a repository's pull requests on the `plain` forge.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, RepoId, TaskId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    PullRequestNumbered { task: TaskId, number: u64 },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Numbers {
    pub last: u64,
}

impl Aggregate for Numbers {
    const CATEGORY: &'static str = "numbers";
    type Id = RepoId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self::default())
    }

    fn apply(&mut self, &Event::PullRequestNumbered { number, .. }: &Event, _: Time) {
        self.last = number;
    }
}
