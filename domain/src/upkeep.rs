//! What the server asks a worker about a task's checkpoints, and about clearing away what it keeps.

use serde::{Deserialize, Serialize};

use crate::{RepoId, Sha, TaskId, checkout::Checkout};

/// The task's work as a turn left it. It needs no checkout.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiffCheckpoint {
    pub checkout: Checkout,
    pub checkpoint: Sha,
    /// An earlier checkpoint to compare with, in place of the base.
    pub since: Option<Sha>,
    pub paths: Vec<String>,
    pub extent: crate::checkout::Extent,
}

/// Where a fork's files come from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub task: TaskId,
    pub checkpoint: Sha,
}

/// Makes the checkout, unless it is there: from the task's last checkpoint, or at first from its origin.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MakeCheckout {
    pub checkout: Checkout,
    pub origin: Option<Origin>,
}

/// Takes a checkpoint of an archived task, then removes its checkout.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FreeCheckout {
    pub checkout: Checkout,
    /// Even if it holds something that a checkpoint cannot.
    pub force: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Freed {
    /// The checkpoint is absent if the checkout was lost before it had one.
    Gone {
        checkpoint: Option<Sha>,
    },
    Kept {
        reason: String,
    },
}

/// Removes all the task's words that lie outside its checkout and commits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EraseTask {
    pub task: TaskId,
    pub repo: RepoId,
    /// The name that the branch is to have, since the old one was made from the prompt.
    pub branch: String,
}
