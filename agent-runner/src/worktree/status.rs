//! Which files differ from a commit.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use domain::{Failure, Sha};

use super::{Index, Worktree};
use crate::git;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dirty {
    Modified,
    Deleted,
    /// Not in the commit, and not ignored.
    New,
}

impl Worktree {
    /// The files under `paths` (all, if there are none) that differ from `head`, staged or not. Those that
    /// `.worktreeinclude` copied are left out. Check callers' paths with [`relative`](super::relative).
    pub async fn uncommitted(
        &self,
        head: Sha,
        paths: &[PathBuf],
    ) -> Result<BTreeMap<OsString, Dirty>, Failure> {
        self.require()?;
        self.status(head, &self.index_of(head).await?, paths).await
    }

    pub(super) async fn status(
        &self,
        head: Sha,
        index: &Index,
        paths: &[PathBuf],
    ) -> Result<BTreeMap<OsString, Dirty>, Failure> {
        let options =
            ["--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty"];
        let listing = self.git("status").index(index).args(options).run().await;
        let listing = listing.inspect_err(|_| self.forget_indexes())?;
        // git has brought the index's file times up to date.
        self.keep_head_index(head, index);

        let (mut files, mut nested) = (BTreeMap::new(), vec![]);
        for field in git::fields(&listing) {
            // The first column compares the index with a `HEAD` that may have moved on.
            let [_, state, b' ', path @ ..] = field else { continue };
            match state {
                b' ' => {}
                b'?' if path.ends_with(b"/") => nested.push(git::path(path)),
                b'?' => _ = files.insert(git::path(path), Dirty::New),
                b'D' => _ = files.insert(git::path(path), Dirty::Deleted),
                _ => _ = files.insert(git::path(path), Dirty::Modified),
            }
        }
        // git does not look into a folder in which the agent ran `git init` or `git clone`, but that is work too.
        while let Some(folder) = nested.pop() {
            let (list, empty) = (self.git_in(&self.path().join(&folder), "ls-files"), self.empty_index()?);
            let listing = list.index(&empty).args(["-z", "--others", "--exclude-standard"]).run().await?;
            for inner in git::fields(&listing) {
                let path = git::path(&[folder.as_bytes(), inner].concat());
                match inner.ends_with(b"/") {
                    true => nested.push(path),
                    false => _ = files.insert(path, Dirty::New),
                }
            }
        }
        let included = self.included()?;
        files.retain(|path, _| !included.contains(path) && is_under(path.as_ref(), paths));
        Ok(files)
    }
}

pub(super) fn is_under(path: &Path, paths: &[PathBuf]) -> bool {
    paths.is_empty() || paths.iter().any(|wanted| path.starts_with(wanted))
}
