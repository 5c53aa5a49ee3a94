//! The task's work, file by file.
//!
//! Usually two git commands answer, side by side. Nothing is written to the clone, so looking often costs no space,
//! and of the new files only those that are listed are read.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use domain::{
    Failure, Sha,
    checkout::{Changes, Extent, FileChange, FileStatus, ListChanges},
};

use super::{Dirty, Worktree, diff, relative};
use crate::{disk, git};

/// With more new files than this, only those named like a deleted one are tried as its new place.
const MAX_RENAME_CANDIDATES: usize = 1000;

impl Worktree {
    pub async fn changes(&self, request: &ListChanges) -> Result<Changes, Failure> {
        let paths = request.paths.iter().map(|path| relative(path)).collect::<Result<Vec<_>, _>>()?;
        let (extent, head) = (request.extent, self.head().await?);
        let (base, index) = tokio::try_join!(self.merge_base(head, &request.checkout), self.index_of(head))?;
        let copy = self.copy_index(&index)?;
        let git = || self.git("diff").index(&copy).arg(base.as_str());
        let compare = || diff::tracked(git, &paths, extent);
        let (mut tracked, dirty) = tokio::try_join!(compare(), self.status(head, &index, &paths))?;

        // git sees a move that nobody staged only once it is told of the new file.
        let mut candidates = rename_candidates(&tracked.files, &dirty);
        candidates.retain(|path| !self.is_big(path));
        if !candidates.is_empty() && self.announce(&copy, &candidates).await.is_ok() {
            tracked = compare().await?;
        }
        let included = self.included()?;
        tracked.files.retain(|path, change| {
            let mut names =
                [Some(path.clone()), change.old_path.clone().map(Into::into)].into_iter().flatten();
            change.uncommitted = names.clone().any(|name| dirty.contains_key(&name));
            !names.any(|name| included.contains(&name))
        });

        let new = dirty.into_iter().filter(|(_, state)| *state == Dirty::New).map(|(path, _)| path);
        let (page, total_files) = page(tracked, new, git(), extent).await?;
        let root = self.root()?;
        let describe = move |(path, change): (OsString, Option<FileChange>)| {
            // A file that has vanished or cannot be read is listed without its lines.
            let new = || diff::added(&root, path.as_ref(), extent.diff_bytes).ok();
            change.or_else(new).unwrap_or_else(|| diff::blank(path.as_ref(), FileStatus::Added))
        };
        let files = disk::blocking(move || page.into_iter().map(describe).collect()).await;
        Ok(fit(files, total_files, extent.diff_bytes))
    }

    /// The changes between two commits or trees of the clone, such as a merge base and a checkpoint.
    pub async fn changes_between(
        &self,
        [from, to]: [Sha; 2],
        paths: &[PathBuf],
        extent: Extent,
    ) -> Result<Changes, Failure> {
        let git = || self.repository.git("diff").args([from.as_str(), to.as_str()]);
        let mut tracked = diff::tracked(git, paths, extent).await?;
        let included = self.included()?;
        tracked.files.retain(|path, _| !included.contains(path));
        let (page, total_files) = page(tracked, std::iter::empty(), git(), extent).await?;
        let files = page.into_iter().filter_map(|(_, file)| Some(FileChange { uncommitted: false, ..file? }));
        Ok(fit(files.collect(), total_files, extent.diff_bytes))
    }

    async fn announce(&self, index: &super::Index, files: &[&OsString]) -> Result<Vec<u8>, Failure> {
        let options = ["--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul"];
        self.git("add").index(index).args(options).input(git::joined(files)).run().await
    }
}

/// The files that are wanted, of which those that git does not know have no change yet, and the number of all.
async fn page(
    tracked: diff::Tracked,
    new: impl Iterator<Item = OsString>,
    git: git::Git,
    extent: Extent,
) -> Result<(Vec<(OsString, Option<FileChange>)>, usize), Failure> {
    let known = tracked.files.into_iter().map(|(path, change)| (path, Some(change)));
    let all: BTreeMap<_, _> = new.map(|path| (path, None)).chain(known).collect();
    let total_files = all.len();
    let mut page: Vec<_> = all.into_iter().skip(extent.skip).take(extent.max_files).collect();
    if !tracked.filled_in {
        diff::fill_in(git, &mut page, extent.diff_bytes).await?;
    }
    Ok((page, total_files))
}

fn rename_candidates<'a>(
    tracked: &BTreeMap<OsString, FileChange>,
    dirty: &'a BTreeMap<OsString, Dirty>,
) -> Vec<&'a OsString> {
    let deleted = tracked.iter().filter(|(_, change)| change.status == FileStatus::Deleted);
    let names: std::collections::HashSet<_> = deleted.map(|(path, _)| Path::new(path).file_name()).collect();
    if names.is_empty() {
        return vec![];
    }
    let mut new: Vec<_> =
        dirty.iter().filter(|(_, state)| **state == Dirty::New).map(|(path, _)| path).collect();
    if new.len() > MAX_RENAME_CANDIDATES {
        new.retain(|path| names.contains(&Path::new(path).file_name()));
        new.truncate(MAX_RENAME_CANDIDATES);
    }
    new
}

/// Patches that fit are kept whole, so one large file does not crowd out those after it. The first that does not fit
/// gets what is left.
fn fit(mut files: Vec<FileChange>, total_files: usize, diff_bytes: Option<usize>) -> Changes {
    let (mut left, mut first_left_out) = (diff_bytes.unwrap_or(0), None);
    for (number, file) in files.iter_mut().enumerate() {
        match file.diff.take() {
            Some(patch) if patch.len() <= left && patch.ends_with('\n') => {
                left -= patch.len();
                file.diff = Some(patch);
            }
            Some(patch) => _ = first_left_out.get_or_insert((number, patch)),
            None => {}
        }
    }
    let truncated = files.len() < total_files || first_left_out.is_some();
    if let Some((number, mut patch)) = first_left_out {
        patch.truncate(patch.floor_char_boundary(left));
        files[number].diff = Some(patch).filter(|patch| !patch.is_empty());
    }
    Changes { files, total_files, truncated }
}
