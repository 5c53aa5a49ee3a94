//! Making a worktree.
//!
//! `git worktree add` starts four processes and cannot run twice at once in a clone. The few files that it writes are
//! documented in gitrepository-layout, so they are written here, and git only checks out.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

use domain::{Failure, Sha};

use super::Worktree;
use crate::{
    disk::{self, At},
    git::failed,
};

impl Worktree {
    /// Checks out the task's branch, which starts at `start` unless it exists. With `files`, a checkpoint or tree,
    /// the checkout has that content instead, uncommitted. The folder appears whole or not at all.
    pub async fn create(&self, start: Sha, files: Option<Sha>) -> Result<(), Failure> {
        let head = match self.tip().await? {
            Some(tip) => tip,
            None => self.create_branch(start).map(|()| start)?,
        };
        self.register()?;
        // The git of an attempt that was cut off may still be writing, so each attempt has a folder of its own.
        let drafts = self.home.join("drafts");
        _ = disk::remove(&drafts);
        disk::make_dir(&drafts)?;
        let (draft, index) = (tempfile::tempdir_in(&drafts).at(&drafts)?, self.empty_index()?);
        let folder = draft.path().join("work");
        fs::create_dir(&folder).at(&folder)?;
        let check_out = self.git_in(&folder, "read-tree").index(&index).args(["--reset", "-u"]);
        let check_out =
            check_out.config("checkout.workers", "0").config("checkout.thresholdForParallelism", "2000");
        check_out.arg(files.unwrap_or(head).as_str()).run().await?;
        if files.is_some() {
            self.git_in(&folder, "read-tree").index(&index).args(["--reset", head.as_str()]).run().await?;
        }
        index.link_as(&self.git_dir().join("index"))?;
        self.keep_head_index(head, &index);
        self.link(&folder)?;
        fs::rename(&folder, self.path()).at(&self.path())
    }

    pub(super) fn create_branch(&self, start: Sha) -> Result<(), Failure> {
        if self.branch.is_empty() || !self.branch.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(failed(format!("{:?} cannot be a task's branch", self.branch)));
        }
        let heads = self.repository.git_dir().join("refs/heads");
        disk::make_dir(&heads)?;
        disk::write(&heads.join(&self.branch), format!("{start}\n"))
    }

    /// Tells the clone about the worktree, on its branch and with no operation under way.
    pub(super) fn register(&self) -> Result<(), Failure> {
        // Other git commands read every worktree's folder, and fail on one that is half written.
        let draft = self.repository.scratch()?;
        let files = [
            ("HEAD", format!("ref: {}\n", self.branch_ref()).into_bytes()),
            ("commondir", b"../..\n".into()),
            ("gitdir", line("", &self.path().join(".git"))),
            ("locked", b"It belongs to a rivetd task.\n".into()),
        ];
        for (name, content) in files {
            fs::write(draft.path().join(name), content).at(draft.path())?;
        }
        // A checkpoint only names a submodule's commit, which may exist nowhere but here.
        let submodules = self.git_dir().join("modules");
        if submodules.is_dir() {
            self.set_aside(&submodules)?;
        }
        disk::remove(&self.git_dir())?;
        disk::make_dir(&self.repository.git_dir().join("worktrees"))?;
        fs::rename(draft.keep(), self.git_dir()).at(&self.git_dir())
    }

    /// Makes the agent's git find the clone from `folder`.
    pub(super) fn link(&self, folder: &Path) -> Result<(), Failure> {
        disk::write(&folder.join(".git"), self.link_text())
    }

    pub(super) fn link_text(&self) -> Vec<u8> {
        line("gitdir: ", &self.git_dir())
    }
}

fn line(prefix: &str, path: &Path) -> Vec<u8> {
    [prefix.as_bytes(), path.as_os_str().as_bytes(), b"\n"].concat()
}
