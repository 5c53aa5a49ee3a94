//! The tasks that one member's tokens have created, counted for the hourly limit.
//!
//! With a limit of N, only the time of the Nth creation back matters, and that is one event to read.

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Code, Refuses, TaskId, Time, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    CreationCounted { task: TaskId },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quota {}

impl Aggregate for Quota {
    const CATEGORY: &'static str = "quota";
    type Id = UserId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self {})
    }

    fn apply(&mut self, _: &Event, _: Time) {}
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("your tokens have created {limit} tasks within an hour; the next is possible in {seconds} seconds")]
pub struct Exhausted {
    limit: u32,
    seconds: i64,
}

impl Refuses for Exhausted {
    fn code(&self) -> Code {
        Code::CreateRateLimited
    }

    fn hint(&self) -> Option<&'static str> {
        Some("Wait, or continue in an existing task with rivets_send_message or rivets_create_chat.")
    }
}

/// `nth_back` is the time of the creation that lies `limit` back, if there were so many.
pub fn count(task: TaskId, limit: u32, nth_back: Option<Time>, now: Time) -> Result<Event, Exhausted> {
    const WINDOW: TimeDelta = TimeDelta::hours(1);
    match nth_back.map(|then| now - then) {
        // A creation far in the future was made under a wrong clock, and must not block anyone until then.
        Some(age) if age.abs() < WINDOW => {
            Err(Exhausted { limit, seconds: (WINDOW - age).num_seconds() + 1 })
        }
        _ => Ok(Event::CreationCounted { task }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{START, id};

    #[test]
    fn a_creation_counts_for_one_hour() {
        let after = |seconds| count(id(1), 20, Some(START), START + TimeDelta::seconds(seconds));
        assert_eq!(after(3599), Err(Exhausted { limit: 20, seconds: 2 }));
        assert!(after(3600).is_ok());
        assert!(after(-86_400).is_ok());
    }
}
