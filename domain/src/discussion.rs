//! What a team says about a task. No agent is ever shown it.
//!
//! Invariant: a comment has one id here and in Linear, and only those written here are sent. So nothing echoes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Aggregate, Code, TaskId, Time, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    CommentPosted {
        comment: Uuid,
        /// Absent when rivetd itself tells of the task.
        author: Option<UserId>,
        /// It is also to become a comment on the task's issue.
        for_issue: bool,
        #[serde(default)]
        text: String,
    },
    CommentDelivered {
        comment: Uuid,
    },
    CommentDeliveryFailed {
        comment: Uuid,
        code: Code,
    },
    /// A comment on the task's issue. An edited one is received again.
    CommentReceived {
        comment: Uuid,
        written_at: Time,
        changed_at: Time,
        #[serde(default)]
        text: Remark,
    },
    /// It was deleted from the issue.
    CommentWithdrawn {
        comment: Uuid,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Remark {
    pub author: String,
    pub body: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Discussion {
    /// The comments that have yet to reach the issue, oldest first.
    pub unsent: Vec<Uuid>,
}

/// Where one comment stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// Written here.
    Ours(Option<Delivery>),
    /// Written in Linear, and last changed then.
    Theirs(Time),
    Withdrawn,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Delivery {
    Pending,
    Delivered,
    Failed,
}

impl Aggregate for Discussion {
    const CATEGORY: &'static str = "discussion";
    type Id = TaskId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self::default())
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match *event {
            Event::CommentPosted { comment, for_issue: true, .. } => self.unsent.push(comment),
            Event::CommentDelivered { comment } | Event::CommentDeliveryFailed { comment, .. } => {
                self.unsent.retain(|unsent| *unsent != comment);
            }
            _ => {}
        }
    }

    fn unfinished(&self) -> bool {
        !self.unsent.is_empty()
    }
}

impl Discussion {
    pub fn settle(&self, comment: Uuid, failure: Option<Code>) -> Option<Event> {
        self.unsent.contains(&comment).then_some(match failure {
            None => Event::CommentDelivered { comment },
            Some(code) => Event::CommentDeliveryFailed { comment, code },
        })
    }
}

impl Event {
    pub fn comment(&self) -> Uuid {
        let (Self::CommentPosted { comment, .. }
        | Self::CommentDelivered { comment }
        | Self::CommentDeliveryFailed { comment, .. }
        | Self::CommentReceived { comment, .. }
        | Self::CommentWithdrawn { comment }) = self;
        *comment
    }

    /// Whether to record what Linear says of a comment. It repeats itself, out of order, and tells of ours too.
    pub fn is_news(&self, known: Option<Standing>) -> bool {
        match (known, self) {
            (Some(Standing::Ours(_) | Standing::Withdrawn), _) => false,
            (Some(Standing::Theirs(last)), Self::CommentReceived { changed_at, .. }) => *changed_at > last,
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::{Standing::*, *};
    use crate::testing::START;

    #[test]
    fn only_a_later_version_of_someone_elses_comment_is_news() {
        let (comment, second) = (Uuid::nil(), TimeDelta::seconds(1));
        let received =
            Event::CommentReceived { comment, written_at: START, changed_at: START, text: Remark::default() };
        for (known, news, can_be_withdrawn) in [
            (None, true, true),
            (Some(Theirs(START - second)), true, true),
            (Some(Theirs(START)), false, true),
            (Some(Theirs(START + second)), false, true),
            (Some(Ours(Some(Delivery::Pending))), false, false),
            (Some(Withdrawn), false, false),
        ] {
            assert_eq!(received.is_news(known), news, "{known:?}");
            assert_eq!(Event::CommentWithdrawn { comment }.is_news(known), can_be_withdrawn, "{known:?}");
        }
    }
}
