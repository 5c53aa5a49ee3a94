//! From a task's checkout to a merged pull request.
//!
//! A use case checks, appends an intent and waits a while for the outcome. The effects are in the reactors alone,
//! so they happen in one way whether or not the caller, or the process that it called, is still there.

mod connect;
mod drafts;
mod follow;
mod merge;
mod observe;
mod operations;
mod perform;
mod plain;
mod poll;
mod prepare;
mod reactors;
mod site;
mod workspace;

use std::time::Duration;

pub use connect::{Settings, connections, is_connected, remote_of, usual_forge};
use domain::{Code, Failure, TaskId};
pub use drafts::{Saved, save_draft};
pub use follow::{current, until_checked};
pub use merge::{MergeOutcome, MergeRequest, MergeState, merge};
pub use operations::{Discarded, OperationOutcome, OperationState, discard, run_action, update};
pub(crate) use poll::Poll;
pub use poll::deliver;
pub use prepare::{Generate, Prepare, Prepared, prepare};
pub(crate) use reactors::{CANDIDATES, OPERATIONS, PULL_REQUESTS};
use tokio::time::Instant;
pub use workspace::{DraftView, PullRequestView, Workspace, view, workspace};

use crate::{Actor, Result};

/// When a call stops waiting, so that it answers before its client gives up.
#[derive(Clone, Copy)]
struct Deadline(Instant);

impl Deadline {
    /// The most that the looks which come before an intent may take. MCP clients commonly wait 60 seconds.
    const LOOKING: Duration = Duration::from_secs(45);

    fn new(actor: &Actor) -> Self {
        Self(Instant::now() + actor.app.settings.pull_requests.wait)
    }

    /// For a look that changes nothing, so that giving it up loses nothing.
    async fn look<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(Self::LOOKING, work).await.unwrap_or_else(|_| {
            Err(Failure::new(Code::Unavailable, "the worker or the forge is taking too long")
                .hint("Nothing has been changed. Try again."))
        })
    }

    /// Reads until the value is `settled`, and again at each event of the task. Gives the last value read.
    async fn wait<T, F: Future<Output = Result<T>>>(
        self,
        actor: &Actor,
        id: TaskId,
        read: impl Fn() -> F,
        settled: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let mut watch = actor.app.watch(id);
        loop {
            let value = read().await?;
            let changed =
                actor.app.stopping.run_until_cancelled(tokio::time::timeout_at(self.0, watch.changed()));
            if settled(&value) || !matches!(changed.await, Some(Ok(()))) {
                return Ok(value);
            }
        }
    }
}
