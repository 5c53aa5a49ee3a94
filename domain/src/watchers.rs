//! The conversations that are to be woken when a task stops.
//!
//! Invariant: a watch is spent by one message, and a conversation hears of one stop only once. So tasks that
//! watch each other come to rest.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, ChatId, Code, MessageId, Refuses, TaskId, Time, TokenId, task::Task};

pub const MAX_WATCHERS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    TaskWatched {
        chat: ChatId,
        /// The message is sent with this token's rights, as they are by then.
        token: TokenId,
        /// Which of the task's stops it waits for, counting from 1.
        stop: u64,
    },
    TaskUnwatched {
        chat: ChatId,
    },
    /// In the same append as the message.
    WatcherWoken {
        chat: ChatId,
        message: MessageId,
        /// The stop that the message tells of.
        stop: u64,
    },
    /// The message could not be sent, and never will be.
    WatcherDropped {
        chat: ChatId,
        code: Code,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watchers {
    pub waiting: BTreeMap<ChatId, Watcher>,
    /// The latest stop that anyone was told of, and who was.
    told: (u64, Vec<ChatId>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Watcher {
    pub token: TokenId,
    stop: u64,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{MAX_WATCHERS} conversations already watch this task")]
pub struct Crowded;

impl Refuses for Crowded {
    fn code(&self) -> Code {
        Code::InvalidArgument
    }
}

impl Aggregate for Watchers {
    const CATEGORY: &'static str = "watchers";
    /// The task that is watched.
    type Id = TaskId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self::default())
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match *event {
            Event::TaskWatched { chat, token, stop } => {
                _ = self.waiting.insert(chat, Watcher { token, stop })
            }
            Event::TaskUnwatched { chat } | Event::WatcherDropped { chat, .. } => {
                _ = self.waiting.remove(&chat)
            }
            Event::WatcherWoken { chat, stop, .. } => {
                self.waiting.remove(&chat);
                if self.told.0 != stop {
                    self.told = (stop, vec![]);
                }
                self.told.1.push(chat);
            }
        }
    }

    fn unfinished(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Watchers {
    pub fn watch(&self, task: &Task, chat: ChatId, token: TokenId) -> Result<Option<Event>, Crowded> {
        let stop = task.stops + u64::from(!task.status().is_final());
        match self.waiting.get(&chat) {
            Some(watcher) if watcher.token == token => Ok(None),
            // Another token takes the watch over, since the first may be about to be revoked.
            Some(watcher) => Ok(Some(Event::TaskWatched { chat, token, stop: watcher.stop })),
            None if self.told.0 == stop && self.told.1.contains(&chat) => Ok(None),
            None if self.waiting.len() >= MAX_WATCHERS => Err(Crowded),
            None => Ok(Some(Event::TaskWatched { chat, token, stop })),
        }
    }

    pub fn unwatch(&self, chat: ChatId) -> Option<Event> {
        self.waiting.contains_key(&chat).then_some(Event::TaskUnwatched { chat })
    }

    /// Those whose stop has come, even if the task has been resumed since.
    pub fn due(&self, task: &Task) -> impl Iterator<Item = (ChatId, Watcher)> {
        self.waiting
            .iter()
            .filter(|(_, watcher)| watcher.stop <= task.stops)
            .map(|(chat, watcher)| (*chat, *watcher))
    }
}
