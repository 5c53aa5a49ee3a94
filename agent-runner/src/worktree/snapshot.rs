//! Storing the checkout's content in the clone, without touching the checkout, the agent's index or the branch.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use domain::{Digest, Failure, Sha};

use super::{Dirty, Index, Worktree};
use crate::{disk, git};

const MANY: usize = 100;

pub struct Snapshot {
    /// The commit that was checked out.
    pub head: Sha,
    /// `head`'s tree with `files` as they are in the checkout. No ref holds it yet.
    pub tree: Sha,
    pub files: BTreeMap<OsString, Dirty>,
}

impl Worktree {
    /// Captures the uncommitted work under `paths`, or all of it if there are none.
    pub async fn snapshot(&self, paths: &[PathBuf]) -> Result<Snapshot, Failure> {
        self.require()?;
        let head = self.head().await?;
        let index = self.index_of(head).await?;
        let files = self.status(head, &index, paths).await?;
        let index = self.last_snapshot(head, &files).unwrap_or(index);
        let (deleted, present): (Vec<_>, Vec<_>) =
            files.iter().partition(|(_, state)| **state == Dirty::Deleted);
        for (some, options) in
            [(deleted, &["--force-remove"][..]), (present, &["--add", "--remove", "--replace"])]
        {
            if some.is_empty() {
                continue;
            }
            let mut update = self.git("update-index").index(&index).args(options).args(["-z", "--stdin"]);
            if some.len() > MANY {
                // Files that count as big go into one pack, which is far quicker than a file for each.
                update = update.config("core.bigFileThreshold", "0");
            }
            if some.iter().any(|(path, _)| self.is_big(path)) {
                // Compressing it would hold up the turn's end several times as long as reading it does.
                update = update.config("pack.compression", "0");
            }
            update.input(git::joined(some.iter().map(|(path, _)| path))).run().await?;
        }
        // One sync for all the trees has a fixed cost, which only many repay.
        let method = if files.len() > MANY { "batch" } else { "fsync" };
        let write = self.git("write-tree").index(&index).config("core.fsyncMethod", method);
        let tree = write.sha().await.inspect_err(|_| self.forget_indexes())?;
        if paths.is_empty() && !files.is_empty() {
            let list = git::joined(files.keys());
            self.keep_index("snapshot", &key(head, &list), &index);
            _ = disk::write(&self.home.join("snapshot-files"), list);
        }
        Ok(Snapshot { head, tree, files })
    }

    /// Commits the whole checkout under [`Self::checkpoint_ref`]. The first parent is the commit that was checked
    /// out. The others keep earlier checkpoints alive, and the branch if the agent had left it.
    pub async fn checkpoint(&self) -> Result<Sha, Failure> {
        let started = Instant::now();
        let Snapshot { head, tree, .. } = match self.snapshot(&[]).await {
            Ok(snapshot) => snapshot,
            // A kept index was damaged and is now forgotten, or a file changed while it was read.
            Err(_) if started.elapsed() < Duration::from_secs(60) => self.snapshot(&[]).await?,
            Err(failure) => return Err(failure),
        };
        let mut commit = self.repository.git("commit-tree").args([tree.as_str(), "-m", "Checkpoint"]);
        let others = [self.last_checkpoint().await?, self.tip().await?.filter(|&tip| tip != head)];
        for parent in [head].into_iter().chain(others.into_iter().flatten()) {
            commit = commit.args(["-p", parent.as_str()]);
        }
        let commit = commit.sha().await?;
        self.repository.git("update-ref").args([&self.checkpoint_ref(), commit.as_str()]).run().await?;
        Ok(commit)
    }

    pub async fn last_checkpoint(&self) -> Result<Option<Sha>, Failure> {
        self.repository.resolve(&self.checkpoint_ref()).await
    }

    pub fn checkpoint_ref(&self) -> String {
        self.hidden_ref("checkpoint")
    }

    /// A ref of this task's that no branch list shows and no push sends.
    pub fn hidden_ref(&self, name: &str) -> String {
        format!("refs/rivetd/{}/{name}", self.task)
    }

    /// The last snapshot's index, with which large new files need not be read again. It will do if it differs from
    /// `head` only in files that are about to be updated anyway.
    fn last_snapshot(&self, head: Sha, files: &BTreeMap<OsString, Dirty>) -> Option<Index> {
        let list = disk::read(&self.home.join("snapshot-files")).ok()??;
        let covered = git::fields(&list).all(|path| files.contains_key(OsStr::from_bytes(path)));
        covered.then(|| self.kept_index("snapshot", &key(head, &list)))?
    }
}

fn key(head: Sha, list: &[u8]) -> String {
    format!("{head}-{}", Digest::of(list))
}
