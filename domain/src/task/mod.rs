//! A task: one worktree and branch, and the conversations that work in it.
//!
//! Invariants: a conversation has at most one run; only that run's id may report on it; and every message is
//! consumed by a run, dropped by a cancel, or kept for the next run.

mod decide;
mod events;
mod naming;
mod state;
#[cfg(test)]
mod tests;

pub use decide::{MAX_CHATS, MAX_WAITING_MESSAGES, Refusal};
pub use events::{ChatText, CheckoutText, Ending, Event, Outcome, PromptId, TaskText, Usage};
pub use naming::{branch_name, title_of};
pub use state::{Answer, Approval, Chat, Fork, Prompt, Run, Status, Task};
