//! How a task's work leaves its checkout: preparations, and the operations that commit, push, sync or discard.
//!
//! Invariants: a task has at most one operation without an outcome; an operation carries all of its inputs, so
//! any server can finish it; and a preparation is committed at most once.

mod decide;
mod events;
pub mod receipt;
mod state;
#[cfg(test)]
mod tests;

pub use decide::Refusal;
pub use events::{Action, Event, Inputs, Plan, Work};
pub use state::{Operation, Preparation, Publication, Settled};
