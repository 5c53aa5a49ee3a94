//! What the server has a worker do with git in order to publish a task. Every step can run twice.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Digest, Sha, Time,
    bus::{RepoOrders, calls},
    candidate::{Order, OrderText, Wording},
    checkout::{Checkout, FileChange},
    pull_request::{Check, Method},
};

/// Starts a step, unless that job has been started already, and waits a moment for its result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub job: Digest,
    pub checkout: Checkout,
    pub step: Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    /// Ask again.
    Running,
    /// The step's own reply.
    Done(serde_json::Value),
}

calls! {
    Step {
        Ping -> (),
        Inspect -> GitState,
        Capture -> Captured,
        Commit -> Sha,
        Push -> (),
        StartSync -> Synced,
        ContinueSync -> Synced,
        AbortSync -> Synced,
        Discard -> Vec<String>,
        Locate -> Located,
        Land -> Sha,
        RunChecks -> Vec<Check>,
        WriteCandidate -> Wording,
    }
}

/// Succeeds if the worker and the checkout are there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ping {}

/// Compares the checkout with the base branch and with its own branch on the remote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspect {
    /// Ask the remote, rather than go by what was last fetched.
    pub fetch: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GitState {
    pub head_sha: Sha,
    /// Where the task's branch is on the remote, if it is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_head_sha: Option<Sha>,
    /// Commits that the base branch lacks.
    pub ahead: u64,
    /// Commits of the base branch that the task lacks.
    pub behind: u64,
    /// The files in which its commits conflict with those. `sync-base` is the way to resolve them.
    pub base_conflicts: Vec<String>,
    /// How many files differ from the last commit.
    pub uncommitted: usize,
    /// The first of them.
    pub uncommitted_paths: Vec<String>,
    /// Commits that the remote lacks.
    pub unpushed: u64,
    /// A sync waits for continue-sync or abort-sync.
    pub syncing: bool,
    /// The files that conflicted in that sync.
    pub conflicts: Vec<String>,
}

/// Stores the checkout's content as a tree, and changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capture {
    /// The uncommitted files or folders to take. `None` takes all of them.
    pub paths: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Captured {
    pub head: Sha,
    /// Absent if it is the tree of `head`.
    pub tree: Option<Sha>,
    /// Against the merge base with the base branch.
    pub files: Vec<FileChange>,
    pub total_files: usize,
}

/// Who makes a commit, and when. With these fixed, making it again gives the same commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub email: String,
    pub at: Time,
}

/// Commits `tree` on `head`, which must still be the checkout's head. No file is touched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub head: Sha,
    pub tree: Sha,
    pub message: String,
    pub author: Signature,
}

/// Pushes `head`, never by force.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Push {
    pub head: Sha,
}

/// Merges a branch of the remote into the checkout, keeping uncommitted work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartSync {
    pub operation: Digest,
    pub branch: String,
    pub author: Signature,
    pub landed: Option<Landed>,
}

/// A head of the task's branch, and the commit that merged it. After a squash or a rebase git sees no tie between them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Landed {
    pub head: Sha,
    pub commit: Sha,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContinueSync {
    pub operation: Digest,
    pub author: Signature,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AbortSync {
    pub operation: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Synced {
    pub head: Sha,
    pub conflicts: Vec<String>,
}

/// Puts files back as `head` has them, provided that they are still as `tree` has them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Discard {
    pub head: Sha,
    pub tree: Option<Sha>,
    pub paths: Vec<String>,
}

/// Looks at a pull request of the `plain` forge on the remote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Locate {
    /// The head that is known, in case the branch is gone.
    pub head: Sha,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Located {
    /// Absent if the branch has been deleted.
    pub head: Option<Sha>,
    /// A pull request outlives its base branch, so that it can be given another.
    pub has_base: bool,
    /// The head that reached the base branch, and the commit with which it did if that was our merge.
    pub landed: Option<(Sha, Option<Sha>)>,
}

pub fn no_branch(branch: &str) -> crate::Failure {
    crate::Failure::invalid(format!("the repository has no branch {branch:?}"))
}

/// Merges `head` into the base branch on the remote, provided that the task's branch is still there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Land {
    pub head: Sha,
    pub method: Method,
    pub message: String,
    pub author: Signature,
}

/// Runs commands, one after the other, in a fresh copy of `head`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunChecks {
    pub head: Sha,
    pub commands: Vec<String>,
    pub repo: RepoOrders,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteCandidate {
    pub order: Order,
    pub text: OrderText,
}
