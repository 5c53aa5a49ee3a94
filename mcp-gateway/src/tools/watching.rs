//! The two tools that are reserved for service tokens.

use commands::tasks;
use domain::{ChatId, TaskId};

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<WatchTask>();
    registry.add::<UnwatchTask>();
}

/// Sends a conversation one message when a task stops, or at once if it has stopped already. That spends the
/// watch. Repeating the call sends no second message about the same stop.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WatchTask {
    /// The task to watch.
    worktree_id: TaskId,
    /// The conversation to wake.
    chat_id: ChatId,
}

impl Tool for WatchTask {
    const NAME: &'static str = "rivets_watch_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksWatch);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = tasks::WatchState;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tasks::watch(caller, self.worktree_id, self.chat_id).await
    }
}

/// Ends a watch before its message is sent.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct UnwatchTask {
    /// The task that is watched.
    worktree_id: TaskId,
    /// The conversation that would be woken.
    chat_id: ChatId,
}

impl Tool for UnwatchTask {
    const NAME: &'static str = "rivets_unwatch_task";
    const SCOPE: Option<Scope> = Some(Scope::TasksWatch);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = tasks::WatchState;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tasks::unwatch(caller, self.worktree_id, self.chat_id).await
    }
}
