//! A change that a caller asked us to make in Linear.
//!
//! The stream is named after the request, so a caller who heard nothing and asks again finds the first attempt.
//! Invariant: the id that Linear is given is replaced only after the write is known to have been made.

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Aggregate, Code, Digest, Refuses, Time};

/// For this long, the same issue or comment from the same member counts as a retry.
pub const RETRY_WINDOW: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    LinearWriteRequested {
        /// Becomes the id of the new issue or comment, and Linear refuses a second one with it.
        id: Uuid,
        arguments: Digest,
        #[serde(default)]
        text: Option<Box<Change>>,
    },
    LinearWriteSucceeded {
        id: Uuid,
        issue: Uuid,
    },
    /// `revision_conflict` is an update that was not sent again because the issue had changed since, which an
    /// earlier attempt may have done.
    LinearWriteFailed {
        id: Uuid,
        code: Code,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    CreateIssue { team: Uuid, fields: Fields },
    UpdateIssue { issue: String, fields: Fields },
    CreateComment { issue: String, body: String },
}

/// What is absent stays as it is. An empty `assignee` or `project` is taken off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fields {
    pub title: Option<String>,
    pub description: Option<String>,
    pub state: Option<Uuid>,
    pub priority: Option<u8>,
    pub assignee: Option<String>,
    pub project: Option<String>,
    pub parent: Option<String>,
    pub labels: Option<Vec<Uuid>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    pub id: Uuid,
    pub arguments: Digest,
    pub stage: Stage,
    /// When it reached that stage.
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// Without the change if the log's text is gone.
    Requested(Option<Box<Change>>),
    Succeeded,
    Failed,
}

/// When a request that has succeeded before is carried out once more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repeat {
    Always,
    AfterWindow,
    Never,
}

/// What to do about a request, with the id to do it under.
#[derive(Debug, PartialEq)]
pub enum Step {
    Start(Uuid),
    /// An earlier attempt may or may not have reached Linear.
    Resume(Uuid),
    Replay(Uuid),
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("this clientRequestId was used with other arguments")]
pub struct Mismatch;

impl Refuses for Mismatch {
    fn code(&self) -> Code {
        Code::OperationMismatch
    }

    fn hint(&self) -> Option<&'static str> {
        Some("Make up a new one for each issue or comment.")
    }
}

impl Aggregate for Write {
    const CATEGORY: &'static str = "linear";
    type Id = Digest;
    type Event = Event;

    fn start(first: &Event, at: Time) -> Option<Self> {
        let Event::LinearWriteRequested { id, arguments, text } = first.clone() else { return None };
        Some(Self { id, arguments, stage: Stage::Requested(text), since: at })
    }

    fn apply(&mut self, event: &Event, at: Time) {
        self.since = at;
        match event.clone() {
            Event::LinearWriteRequested { id, arguments, text } => {
                (self.id, self.arguments, self.stage) = (id, arguments, Stage::Requested(text));
            }
            Event::LinearWriteSucceeded { .. } => self.stage = Stage::Succeeded,
            Event::LinearWriteFailed { .. } => self.stage = Stage::Failed,
        }
    }

    fn unfinished(&self) -> bool {
        matches!(self.stage, Stage::Requested(_))
    }
}

impl Write {
    /// The same request has come again.
    pub fn again(&self, arguments: Digest, repeat: Repeat, fresh: Uuid, now: Time) -> Result<Step, Mismatch> {
        Ok(match (&self.stage, repeat) {
            (Stage::Failed, _) => Step::Start(self.id),
            _ if arguments != self.arguments => return Err(Mismatch),
            (Stage::Requested(_), _) => Step::Resume(self.id),
            (Stage::Succeeded, Repeat::Always) => Step::Start(fresh),
            (Stage::Succeeded, Repeat::AfterWindow) if now - self.since > RETRY_WINDOW => Step::Start(fresh),
            (Stage::Succeeded, _) => Step::Replay(self.id),
        })
    }

    /// Of two attempts under one id, the one that succeeded tells the truth.
    pub fn settle(&self, id: Uuid, outcome: Result<Uuid, Code>) -> Option<Event> {
        match (&self.stage, outcome) {
            _ if id != self.id => None,
            (Stage::Requested(_) | Stage::Failed, Ok(issue)) => {
                Some(Event::LinearWriteSucceeded { id, issue })
            }
            (Stage::Requested(_), Err(code)) => Some(Event::LinearWriteFailed { id, code }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Repeat::*, Step::*, *};
    use crate::testing::{START, given};

    const FIRST: Uuid = Uuid::from_u128(1);
    const FRESH: Uuid = Uuid::from_u128(2);

    fn after(outcome: Option<Result<Uuid, Code>>) -> Write {
        let requested = Event::LinearWriteRequested { id: FIRST, arguments: Digest::of("a"), text: None };
        let settled = outcome.and_then(|outcome| given::<Write>([requested.clone()]).settle(FIRST, outcome));
        given([requested].into_iter().chain(settled))
    }

    #[test]
    fn a_new_id_is_used_only_once_the_first_is_known_to_be_taken() {
        let (done, failed) = (Some(Ok(FIRST)), Some(Err(Code::NotFound)));
        for (outcome, repeat, minutes, step) in [
            (None, AfterWindow, 999, Resume(FIRST)),
            (failed, AfterWindow, 999, Start(FIRST)),
            (done, AfterWindow, 10, Replay(FIRST)),
            (done, AfterWindow, 11, Start(FRESH)),
            (done, Never, 999, Replay(FIRST)),
            (done, Always, 0, Start(FRESH)),
        ] {
            let now = START + TimeDelta::minutes(minutes);
            assert_eq!(after(outcome).again(Digest::of("a"), repeat, FRESH, now), Ok(step));
        }
        assert_eq!(after(done).again(Digest::of("b"), Never, FRESH, START), Err(Mismatch));
    }

    #[test]
    fn a_success_overrules_a_failure_but_not_the_other_way_round() {
        assert!(after(Some(Err(Code::Unavailable))).settle(FIRST, Ok(FIRST)).is_some());
        assert_eq!(after(Some(Ok(FIRST))).settle(FIRST, Err(Code::Unavailable)), None);
        assert_eq!(after(None).settle(FRESH, Ok(FIRST)), None);
    }
}
