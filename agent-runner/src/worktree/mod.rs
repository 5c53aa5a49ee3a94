//! A task's worktree. Its content is the agent's, and so untrusted.
//!
//! Questions about it are answered from the files and from `HEAD`, never from the agent's index, which may be locked,
//! conflicted or told to overlook a file.

mod changes;
mod create;
pub(crate) mod diff;
mod extras;
mod files;
mod include;
mod index;
mod lfs;
mod mend;
mod snapshot;
mod status;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
};

use domain::{Code, Failure, RepoId, Sha, TaskId, checkout::Checkout};
pub use files::relative;
pub use index::Index;
pub use snapshot::Snapshot;
pub use status::Dirty;

use crate::{
    disk::{self, At, Lock},
    git::{BIG_FILE, Git, failed},
    repository::{Repository, tracking},
};

#[derive(Clone, Debug)]
pub struct Worktree {
    pub repository: Repository,
    pub task: TaskId,
    pub branch: String,
    /// The worker's folder for the task. Of its content, the agent is given only the checkout.
    pub home: PathBuf,
}

impl Worktree {
    /// Names a worktree, which need not exist.
    pub fn at(worker_dir: &Path, repo: RepoId, task: TaskId, branch: &str) -> Self {
        let (repository, home) = (Repository::at(worker_dir, repo), home(worker_dir, task));
        Self { repository, task, branch: branch.into(), home }
    }

    /// Fails unless the checkout is there, and is not a link to somewhere else.
    pub fn open(worker_dir: &Path, checkout: &Checkout) -> Result<Self, Failure> {
        let worktree = Self::at(worker_dir, checkout.repo, checkout.task, &checkout.branch);
        worktree.require()?;
        Ok(worktree)
    }

    /// The checkout.
    pub fn path(&self) -> PathBuf {
        self.home.join("work")
    }

    /// Where git keeps this worktree's `HEAD`, the agent's index and unfinished merges.
    pub fn git_dir(&self) -> PathBuf {
        self.repository.git_dir().join("worktrees").join(self.task.as_str())
    }

    pub fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// A command on the checkout. It uses the agent's index unless it is given another.
    pub fn git(&self, name: &'static str) -> Git {
        self.git_in(&self.path(), name)
    }

    /// To be held while changing the checkout, its branch or its checkpoints. No method here takes it.
    pub async fn lock(&self) -> Result<Lock, Failure> {
        disk::make_dir(&self.home)?;
        Lock::take(&self.home.join("lock")).await
    }

    pub fn exists(&self) -> bool {
        fs::symlink_metadata(self.path()).is_ok_and(|found| found.is_dir())
    }

    /// The commit that is checked out, or the branch's if the agent left `HEAD` without one.
    pub async fn head(&self) -> Result<Sha, Failure> {
        let head = self.head_file();
        let commit = match head.strip_prefix("ref: ") {
            Some(name) => self.repository.resolve(name).await?,
            None => head.parse().ok(),
        };
        match commit {
            Some(commit) => Ok(commit),
            None => self.tip().await?.ok_or_else(|| failed(format!("the branch {} is gone", self.branch))),
        }
    }

    /// The last commit of the task's branch.
    pub async fn tip(&self) -> Result<Option<Sha>, Failure> {
        self.repository.resolve(&self.branch_ref()).await
    }

    pub fn is_on_branch(&self) -> bool {
        self.head_file().strip_prefix("ref: ") == Some(&self.branch_ref())
    }

    /// The git operation that is half done in the checkout, if any.
    pub fn unfinished(&self) -> Option<&'static str> {
        let traces = [
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
            ("BISECT_LOG", "bisect"),
        ];
        traces.into_iter().find(|(file, _)| self.git_dir().join(file).exists()).map(|(_, name)| name)
    }

    /// Where the task's own work begins: the merge base of `head` with the base branch as last fetched.
    pub async fn merge_base(&self, head: Sha, checkout: &Checkout) -> Result<Sha, Failure> {
        if head == checkout.base {
            return Ok(head);
        }
        let tip = self.repository.resolve(&tracking(&checkout.base_branch)).await?.unwrap_or(checkout.base);
        let (question, memo) = (format!("{head} {tip} {} ", checkout.base), self.home.join("merge-base"));
        let known =
            fs::read_to_string(&memo).ok().and_then(|text| text.strip_prefix(&question)?.parse().ok());
        if let Some(known) = known {
            return Ok(known);
        }
        // With the first base among the candidates, commits that a force-push took off the base branch are not ours.
        let found = self.repository.git("merge-base").args(question.split_whitespace()).maybe().await?;
        let found = found.map_or(Ok(checkout.base), |commit| commit.parse())?;
        _ = disk::write(&memo, format!("{question}{found}"));
        Ok(found)
    }

    /// A folder of the task's that is removed when dropped.
    pub fn scratch(&self) -> Result<tempfile::TempDir, Failure> {
        tempfile::tempdir_in(&self.home).at(&self.home)
    }

    fn require(&self) -> Result<(), Failure> {
        let gone = || {
            Failure::new(Code::CheckoutNotReady, "the task's checkout is no longer on its worker")
                .hint("A new message brings it back from the last checkpoint.")
        };
        self.exists().then_some(()).ok_or_else(gone)
    }

    fn git_in(&self, folder: &Path, name: &'static str) -> Git {
        let git_dir = self.git_dir();
        let options = ["--git-dir".as_ref(), git_dir.as_os_str(), "--work-tree".as_ref(), folder.as_os_str()];
        // To see whether a submodule is dirty, git would run inside it, under a configuration that is not ours.
        let git = Git::new(&options, name).config("diff.ignoreSubmodules", "dirty");
        git.env("GIT_COMMON_DIR", self.repository.view()).current_dir(folder)
    }

    fn is_big(&self, path: impl AsRef<Path>) -> bool {
        fs::symlink_metadata(self.path().join(path)).is_ok_and(|found| found.len() > BIG_FILE)
    }

    fn head_file(&self) -> String {
        fs::read_to_string(self.git_dir().join("HEAD")).unwrap_or_default().trim_end().into()
    }
}

/// The worker's folder for a task.
pub fn home(worker_dir: &Path, task: TaskId) -> PathBuf {
    worker_dir.join("tasks").join(task.as_str())
}
