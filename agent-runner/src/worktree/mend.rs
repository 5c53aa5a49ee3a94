//! Putting right what an agent did to the worktree itself. No file of its work is changed or lost.

use std::{fs, io::Read};

use domain::{Failure, Sha};

use super::{Worktree, files::open_file};
use crate::disk::{self, At};

impl Worktree {
    /// Whether the folder is gone, empty, or something else than a folder.
    pub fn is_lost(&self) -> bool {
        !self.exists() || fs::read_dir(self.path()).is_ok_and(|mut entries| entries.next().is_none())
    }

    /// Makes a lost checkout again, as it was at the last checkpoint or at a commit that came after that.
    pub async fn recover(&self, base: Sha) -> Result<(), Failure> {
        if !self.exists() && fs::symlink_metadata(self.path()).is_ok_and(|found| found.is_file()) {
            self.set_aside(&self.path())?;
        }
        disk::remove(&self.path())?;
        let (checkpoint, start) = (self.last_checkpoint().await?, self.last_known(base).await?);
        let files = match checkpoint {
            Some(checkpoint) if self.repository.is_ancestor(start, checkpoint).await? => Some(checkpoint),
            _ => None,
        };
        self.create(start, files).await
    }

    /// Leaves the checkout linked to the clone and on its branch. Only while no agent is at work in it.
    /// Returns what people should know.
    pub async fn mend(&self, base: Sha) -> Result<Vec<String>, Failure> {
        let mut notes = vec![];
        let registered = ["HEAD", "commondir"].iter().all(|file| self.git_dir().join(file).is_file());
        if !registered {
            self.register()?;
        }
        self.relink(&mut notes)?;
        // Their owners were killed, and every later commit would fail on them.
        let branch = self.repository.git_dir().join(self.branch_ref() + ".lock");
        for lock in [self.git_dir().join("index.lock"), self.git_dir().join("HEAD.lock"), branch] {
            disk::remove(&lock)?;
        }
        if self.tip().await?.is_none() {
            let head = self.head().await;
            self.create_branch(if let Ok(head) = head { head } else { self.last_known(base).await? })?;
        }
        if !registered {
            self.git("read-tree").args(["--reset", "HEAD"]).run().await?;
        }
        if self.unfinished().is_none() && !self.is_on_branch() {
            notes.push(self.return_to_branch().await?);
        }
        Ok(notes)
    }

    /// Without its `.git` file, the agent's git would find whichever repository lies above the worker's folder.
    fn relink(&self, notes: &mut Vec<String>) -> Result<(), Failure> {
        let (mut found, link) = (vec![], self.path().join(".git"));
        _ = open_file(&self.root()?, ".git".as_ref()).map(|file| file.take(8192).read_to_end(&mut found));
        if found == self.link_text() {
            return Ok(());
        }
        if fs::symlink_metadata(&link).is_ok_and(|found| found.is_dir()) {
            self.set_aside(&link)?;
            notes.push("The agent had made a new repository of its checkout. That was set aside.".into());
        }
        self.link(&self.path())
    }

    async fn return_to_branch(&self) -> Result<String, Failure> {
        let (head, branch) = (self.head().await?, self.branch_ref());
        let tip = self.tip().await?.unwrap_or(head);
        let ahead = self.repository.is_ancestor(tip, head).await?;
        if ahead {
            self.repository.git("update-ref").args([&branch, head.as_str(), tip.as_str()]).run().await?;
        } else {
            // On a detached `HEAD`, nothing else holds the agent's commits.
            self.checkpoint().await?;
            self.git("read-tree").args(["--reset", tip.as_str()]).run().await?;
        }
        self.git("symbolic-ref").args(["HEAD", &branch]).run().await?;
        let work = if ahead { "with its commits" } else { "with its files as uncommitted changes" };
        Ok(format!("The agent had left the branch {}. The checkout is back on it, {work}.", self.branch))
    }

    /// Where the branch is, or last was.
    async fn last_known(&self, base: Sha) -> Result<Sha, Failure> {
        Ok(match (self.tip().await?, self.last_checkpoint().await?) {
            (Some(tip), _) => tip,
            (None, Some(last)) => self.repository.git("rev-parse").arg(format!("{last}^1")).sha().await?,
            (None, None) => base,
        })
    }

    pub(crate) fn set_aside(&self, path: &std::path::Path) -> Result<(), Failure> {
        fs::rename(path, self.home.join(format!("aside-{}", uuid::Uuid::now_v7().simple()))).at(path)
    }
}
