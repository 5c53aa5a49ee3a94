//! What the server asks a worker about a task's checkout.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    RepoId, Sha, TaskId,
    bus::calls,
    publish::{Progress, Publish},
    upkeep::{DiffCheckpoint, EraseTask, FreeCheckout, Freed, MakeCheckout},
};

calls! {
    /// From the server to a worker.
    CheckoutCall {
        DiffCheckpoint -> Changes,
        EraseTask -> (),
        FreeCheckout -> Freed,
        MakeCheckout -> (),
        ListChanges -> Changes,
        ReadFile -> FileText,
        Publish -> Progress,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkout {
    pub task: TaskId,
    pub repo: RepoId,
    pub branch: String,
    pub base_branch: String,
    /// The commit that it was made from.
    pub base: Sha,
}

/// Committed, uncommitted and untracked work, against the merge base with the base branch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListChanges {
    pub checkout: Checkout,
    /// Literal files or folders. None means all.
    pub paths: Vec<String>,
    pub extent: Extent,
}

/// How much of a list of changes is wanted. The default only counts the files.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Extent {
    /// So many files at the start are left out.
    pub skip: usize,
    pub max_files: usize,
    /// The most bytes of diff in all, or `None` for no diffs.
    pub diff_bytes: Option<usize>,
}

impl Extent {
    pub fn first(max_files: usize, diff_bytes: Option<usize>) -> Self {
        Self { skip: 0, max_files, diff_bytes }
    }

    /// For a person, who can take more than a model.
    pub fn whole(with_diffs: bool) -> Self {
        Self::first(100_000, with_diffs.then_some(16_000_000))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    /// Sorted by path.
    pub files: Vec<FileChange>,
    /// Counts the files that were left out too.
    pub total_files: usize,
    /// Whether a file or part of a diff was left out.
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileChange {
    pub path: String,
    pub status: FileStatus,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_path: Option<String>,
    pub additions: u64,
    pub deletions: u64,
    pub binary: bool,
    /// Whether it differs from the branch's last commit.
    pub uncommitted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FileStatus {
    Added,
    Modified,
    Deleted,
    Renamed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadFile {
    pub checkout: Checkout,
    pub path: String,
    /// In characters.
    pub offset: u64,
    pub max_characters: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileText {
    pub path: String,
    pub content: String,
    /// Of the whole file, in bytes.
    pub size: u64,
    /// Whether the file goes on after `content`.
    pub truncated: bool,
}
