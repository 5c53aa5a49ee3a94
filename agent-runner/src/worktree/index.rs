//! The worker's own indexes, whose file times spare git from reading every file again.
//!
//! git replaces an index and never edits it, so a hard link is a private copy. Each command gets one: readers need no
//! lock, and a crash leaves none behind.

use std::{
    fs,
    path::{Path, PathBuf},
};

use domain::{Failure, Sha};
use tempfile::TempPath;

use super::Worktree;
use crate::disk::{self, At};

/// An index file that is removed when dropped. Pass it to [`Git::index`](crate::git::Git::index).
pub struct Index(TempPath);

impl AsRef<Path> for Index {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl Index {
    pub(super) fn link_as(&self, path: &Path) -> Result<(), Failure> {
        let link = Self::unused(path.parent().unwrap_or(path))?;
        fs::hard_link(self, &link).and_then(|()| fs::rename(&link, path)).at(path)
    }

    fn unused(dir: &Path) -> Result<Self, Failure> {
        TempPath::try_from_path(dir.join(format!(".tmp{}", uuid::Uuid::new_v4().simple()))).map(Self).at(dir)
    }
}

impl Worktree {
    pub fn empty_index(&self) -> Result<Index, Failure> {
        Index::unused(&self.home)
    }

    /// An index that holds exactly the commit `head`.
    pub async fn index_of(&self, head: Sha) -> Result<Index, Failure> {
        if let Some(index) = self.kept_index("head", head.as_str()) {
            return Ok(index);
        }
        // Starting from another commit's index keeps the times of the files that are the same in both.
        let earlier = self.kept("head").find_map(|path| self.copy_index(&path).ok());
        let index = earlier.map_or_else(|| self.empty_index(), Ok)?;
        let read = self.git("read-tree").index(&index).args(["--reset", head.as_str()]).run().await;
        read.inspect_err(|_| self.forget_indexes())?;
        self.keep_head_index(head, &index);
        Ok(index)
    }

    pub(super) fn copy_index(&self, path: impl AsRef<Path>) -> Result<Index, Failure> {
        let index = self.empty_index()?;
        fs::hard_link(&path, &index).at(path.as_ref())?;
        Ok(index)
    }

    pub(super) fn kept_index(&self, kind: &str, key: &str) -> Option<Index> {
        self.copy_index(self.home.join(format!("{kind}-index.{key}"))).ok()
    }

    pub(super) fn keep_head_index(&self, head: Sha, index: &Index) {
        self.keep_index("head", head.as_str(), index);
    }

    /// Keeps one index of each kind. It is only a cache, so failing to is no error.
    pub(super) fn keep_index(&self, kind: &str, key: &str, index: &Index) {
        let path = self.home.join(format!("{kind}-index.{key}"));
        if !path.exists() {
            self.kept(kind).for_each(|old| _ = disk::remove(&old));
        }
        _ = index.link_as(&path);
    }

    /// After a power cut an index may be damaged.
    pub(super) fn forget_indexes(&self) {
        self.kept("head").chain(self.kept("snapshot")).for_each(|index| _ = disk::remove(&index));
    }

    fn kept(&self, kind: &str) -> impl Iterator<Item = PathBuf> + use<> {
        let prefix = format!("{kind}-index.");
        let entries = fs::read_dir(&self.home).into_iter().flatten().flatten();
        entries
            .filter(move |entry| entry.file_name().to_string_lossy().starts_with(&prefix))
            .map(|it| it.path())
    }
}
