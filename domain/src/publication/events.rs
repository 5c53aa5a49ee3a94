//! The stored format of a publication's stream.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Digest, PreparationId, Sha, pull_request::Description};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// The text is the base branch.
    PrPrepared {
        preparation: PreparationId,
        head: Sha,
        /// The content to commit. Absent when nothing uncommitted was taken.
        tree: Option<Sha>,
        /// Of all that was asked for and found, by which a repeat is known.
        inputs: Digest,
        #[serde(default)]
        text: String,
    },
    OperationRequested {
        operation: Digest,
        plan: Plan,
        #[serde(default)]
        text: Inputs,
    },
    ChangesCommitted {
        commit: Sha,
    },
    BranchPushed {
        head: Sha,
    },
    /// The text names the conflicted or the discarded files.
    OperationFinished {
        operation: Digest,
        head: Sha,
        conflicts: bool,
        #[serde(default)]
        text: Vec<String>,
    },
    /// The text is the reason, then what to do about it.
    OperationFailed {
        operation: Digest,
        code: Code,
        #[serde(default)]
        text: (String, Option<String>),
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Commit,
    CommitPush,
    Push,
    Create,
    SyncBase,
    SyncUpstream,
    ContinueSync,
    AbortSync,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub work: Work,
    /// The commit that it starts from.
    pub head: Sha,
    /// The content to commit, or the content that is to be discarded.
    pub tree: Option<Sha>,
    pub is_draft: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Work {
    Action { action: Action, preparation: PreparationId, draft_revision: u64 },
    Update { metadata_revision: u64, draft_revision: u64 },
    Discard,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inputs {
    /// Of the member who asked, and who is the author of any commit.
    pub email: String,
    pub commit_message: String,
    pub description: Description,
    /// The files to discard.
    pub paths: Vec<String>,
}

impl Plan {
    /// Whether it must not run beside an agent.
    pub fn changes_the_checkout(&self) -> bool {
        match self.work {
            Work::Action {
                action: Action::Commit | Action::CommitPush | Action::Push | Action::Create,
                ..
            } => self.tree.is_some(),
            Work::Action { .. } | Work::Discard => true,
            Work::Update { .. } => false,
        }
    }
}
