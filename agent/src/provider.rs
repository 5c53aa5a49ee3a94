//! What a provider implements. Turns, prompts, rules and clean-up are the [`Agent`](crate::Agent)'s job.

use std::collections::VecDeque;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{Context, Options, Result};

/// One kind of agent.
#[async_trait]
pub trait Provider: Send + Sync {
    /// How the names start of the variables that it reads, such as `ANTHROPIC_`.
    fn env_prefixes(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether it is installed and logged in. Calls no model.
    async fn probe(&self, options: &Options) -> Readiness;

    /// Starts a conversation, or continues the one that [`Context::resume`] names.
    /// Processes that run when this returns outlive turns; any later one ends with its turn.
    async fn start(&self, context: Context) -> Result<Box<dyn Conversation>>;

    /// Deletes what it keeps outside [`Options::state_dir`] about a conversation that it remembered as `state`.
    async fn forget(&self, _options: &Options, _state: &Value) -> Result<()> {
        Ok(())
    }
}

/// A started provider. Dropping it ends it.
#[async_trait]
pub trait Conversation: Send {
    /// Runs one turn. Once [`Context::cancelled`] resolves it has two seconds to return.
    /// If it does not, or returns an `Err`, it is dropped with its processes, and the next turn starts anew.
    async fn turn(&mut self, text: String, steering: &Steering) -> Result<Ending>;
}

/// How a turn ended, with the conversation still usable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Done,
    Limit(String),
    Error(String),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready {
        version: Option<String>,
    },
    /// Installed, but without a login, a key or a model. Says how to fix that.
    NotLoggedIn(String),
    NotInstalled(String),
}

impl Readiness {
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready { .. })
    }
}

/// Messages that arrive during a turn. One that is taken belongs to this turn; the others start the next.
#[derive(Default)]
pub struct Steering {
    queue: Mutex<Queue>,
    arrived: Notify,
}

#[derive(Default)]
struct Queue {
    /// Ids and texts.
    waiting: VecDeque<(String, String)>,
    last_taken: Option<String>,
    /// From a cancel to the end of its turn: what arrives then is for the next turn.
    held: bool,
}

impl Steering {
    /// Waits for a message. Cancel-safe.
    pub async fn next(&self) -> String {
        loop {
            if let Some(text) = self.try_next() {
                return text;
            }
            self.arrived.notified().await;
        }
    }

    pub fn try_next(&self) -> Option<String> {
        let mut queue = self.queue.lock();
        if queue.held {
            return None;
        }
        let (id, text) = queue.waiting.pop_front()?;
        queue.last_taken = Some(id);
        Some(text)
    }

    pub(crate) fn push(&self, id: String, text: String) {
        self.queue.lock().waiting.push_back((id, text));
        self.arrived.notify_one();
    }

    pub(crate) fn drop_waiting(&self) {
        let mut queue = self.queue.lock();
        if let Some((id, _)) = std::mem::take(&mut queue.waiting).pop_back() {
            queue.last_taken = Some(id);
        }
        queue.held = true;
    }

    /// Returns the id of the last message that the turn took or dropped.
    pub(crate) fn end_turn(&self) -> Option<String> {
        let mut queue = self.queue.lock();
        queue.held = false;
        queue.last_taken.take()
    }
}
