//! A machine that runs agents. Whether it is online changes by the second, so that is not in the log.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Digest, Name, Time, UserId, WorkerId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    WorkerRegistered {
        owner: Option<UserId>,
        labels: BTreeSet<Name>,
        #[serde(default)]
        text: Identity,
    },
    WorkerLabelled {
        labels: BTreeSet<Name>,
    },
    /// It finishes what it has and takes no new tasks.
    WorkerDrained {},
    WorkerResumed {},
    WorkerRevoked {},
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: String,
    /// Of its token. The worker inside `serve` has none.
    pub hash: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worker {
    pub name: String,
    pub hash: Option<Digest>,
    pub owner: Option<UserId>,
    pub labels: BTreeSet<Name>,
    pub draining: bool,
    pub revoked: bool,
}

impl Aggregate for Worker {
    const CATEGORY: &'static str = "worker";
    type Id = WorkerId;
    type Event = Event;

    fn start(first: &Event, _: Time) -> Option<Self> {
        let Event::WorkerRegistered { owner, labels, text } = first.clone() else { return None };
        Some(Self { name: text.name, hash: text.hash, owner, labels, draining: false, revoked: false })
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match event {
            Event::WorkerRegistered { .. } => {}
            Event::WorkerLabelled { labels } => self.labels.clone_from(labels),
            Event::WorkerDrained {} => self.draining = true,
            Event::WorkerResumed {} => self.draining = false,
            Event::WorkerRevoked {} => self.revoked = true,
        }
    }
}

impl Worker {
    /// An owned worker runs agents for its owner alone.
    pub fn usable_by(&self, user: UserId) -> bool {
        !self.revoked && self.owner.is_none_or(|owner| owner == user)
    }

    pub fn label(&self, labels: BTreeSet<Name>) -> Option<Event> {
        (labels != self.labels).then_some(Event::WorkerLabelled { labels })
    }

    pub fn drain(&self, draining: bool) -> Option<Event> {
        let event = if draining { Event::WorkerDrained {} } else { Event::WorkerResumed {} };
        (draining != self.draining).then_some(event)
    }

    pub fn revoke(&self) -> Option<Event> {
        (!self.revoked).then_some(Event::WorkerRevoked {})
    }
}
