//! The times that one issue asked for a task, by getting the label or the assignee.
//!
//! Invariant: one change to the issue makes at most one task, however often and late it is delivered.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Aggregate, TaskId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    IssueTakenIn {
        /// When the issue was changed, by Linear's clock.
        changed_at: Time,
        /// The task that was made for it, or the earlier one if that had not stopped yet.
        task: TaskId,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Intake {
    pub changed_at: Time,
    pub task: TaskId,
}

impl Aggregate for Intake {
    const CATEGORY: &'static str = "intake";
    /// The issue.
    type Id = Uuid;
    type Event = Event;

    fn start(&Event::IssueTakenIn { changed_at, task }: &Event, _: Time) -> Option<Self> {
        Some(Self { changed_at, task })
    }

    fn apply(&mut self, &Event::IssueTakenIn { changed_at, task }: &Event, _: Time) {
        *self = Self { changed_at, task };
    }
}
