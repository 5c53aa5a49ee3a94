//! A task's pull request, from opening to merge. After one is merged or closed, the task can open another.
//!
//! Invariants: a merge is only ever requested for the head that the caller reviewed; and what is seen on the
//! forge becomes an event only if it differs from what is known.

mod decide;
mod events;
pub mod numbers;
mod state;
#[cfg(test)]
mod tests;

pub use decide::{Merge, Observation, Refusal, Snapshot};
pub use events::{
    Check, CheckChanges, CheckState, Description, Event, Method, Opening, Review, ReviewState, Verdict,
};
pub use state::{Merging, PullRequest, State};
