//! Proof that a request with a `clientRequestId` was carried out.
//!
//! The stream is named after the request and written once, in the same append as what the request did, so
//! of any number of copies exactly one succeeds.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, ChatId, Digest, TaskId, Time, UserId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    RequestAccepted { task: TaskId, chat: ChatId, arguments: Digest },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub task: TaskId,
    pub chat: ChatId,
    pub arguments: Digest,
}

impl Aggregate for Receipt {
    const CATEGORY: &'static str = "receipt";
    type Id = Digest;
    type Event = Event;

    fn start(&Event::RequestAccepted { task, chat, arguments }: &Event, _: Time) -> Option<Self> {
        Some(Self { task, chat, arguments })
    }

    fn apply(&mut self, _: &Event, _: Time) {}
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Names the receipt's stream.
    pub key: Digest,
    /// Salted with the request's id, which is not stored, so it confirms no guess at an erased prompt.
    pub arguments: Digest,
}

impl Request {
    pub fn new(user: UserId, action: &str, id: &str, arguments: &impl Serialize) -> Self {
        Self { key: Digest::of_json(&(user, action, id)), arguments: Digest::of_json(&(id, arguments)) }
    }

    pub fn accept(self, task: TaskId, chat: ChatId) -> Event {
        Event::RequestAccepted { task, chat, arguments: self.arguments }
    }
}
