//! Removing a task's free text from everyone who holds it.
//!
//! Invariant: an erasure is unfinished until each holder has said that its copy is gone.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, TaskId, Time, WorkerId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// The transaction that appends it takes the text out of every earlier event in `streams`.
    TextErased {
        streams: Vec<StreamName>,
        /// Absent if no worker ever ran the task.
        worker: Option<WorkerId>,
        reason: Reason,
    },
    ErasureAcknowledged {
        holder: Holder,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Requested,
    Retention,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Holder {
    /// The database's files.
    Store,
    /// Sessions' journals, agents' own transcripts and the name of the branch.
    Worker,
}

crate::values::word! {
    StreamName, 96, "^[0-9a-z_-]+$", "the name of a stream", |word| crate::values::made_of(word, "_-")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Erasure {
    /// Counts the erasures, so that a late acknowledgement of one is not taken for the next.
    pub round: u64,
    pub worker: Option<WorkerId>,
    /// In the order in which they are asked.
    pub waiting: Vec<Holder>,
}

impl Aggregate for Erasure {
    const CATEGORY: &'static str = "erasure";
    type Id = TaskId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self::default())
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match *event {
            Event::TextErased { worker, .. } => {
                let waiting = [Holder::Store].into_iter().chain(worker.map(|_| Holder::Worker)).collect();
                *self = Self { round: self.round + 1, worker, waiting };
            }
            Event::ErasureAcknowledged { holder } => self.waiting.retain(|&other| other != holder),
        }
    }

    fn unfinished(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Erasure {
    pub fn acknowledge(&self, round: u64, holder: Holder) -> Option<Event> {
        (round == self.round && self.waiting.contains(&holder))
            .then_some(Event::ErasureAcknowledged { holder })
    }
}
