//! Comparing and merging trees, and carrying a difference over to the checkout.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use domain::{Code, Failure, Sha};

use super::Publisher;
use crate::git::{self, Git, failed};

/// A file that differs between two trees. Each side is its mode and object, as `update-index` reads them.
pub struct Change {
    pub path: OsString,
    pub old: String,
    pub new: String,
}

pub struct Merged {
    /// With markers in the files that conflict.
    pub tree: Sha,
    pub conflicts: BTreeSet<OsString>,
    /// The conflicting sides, for `update-index`.
    pub stages: Vec<u8>,
}

impl Publisher {
    pub(super) async fn differences(&self, from: Sha, to: Sha) -> Result<Vec<Change>, Failure> {
        let compare = self.repository().git("diff-tree").args(["-r", "-z", "--no-renames"]);
        let listing = compare.args([from.as_str(), to.as_str()]).run().await?;
        let fields = Vec::from_iter(git::fields(&listing));
        let change = |pair: &[&[u8]]| {
            let words = Vec::from_iter(str::from_utf8(pair[0]).ok()?.strip_prefix(':')?.split(' '));
            let [old_mode, new_mode, old, new, _] = words[..] else { return None };
            Some(Change {
                path: git::path(pair[1]),
                old: format!("{old_mode} {old}"),
                new: format!("{new_mode} {new}"),
            })
        };
        let changes: Option<_> = fields.chunks_exact(2).map(change).collect();
        changes.ok_or_else(|| failed("git diff-tree's output makes no sense"))
    }

    /// Without a checkout, by the rules in `base`'s `.gitattributes`, which git reads from 2.43 on.
    pub(super) async fn merge_commits(&self, base: Sha, head: Sha) -> Result<Merged, Failure> {
        let merge_tree = self.repository().git("merge-tree").config("attr.tree", base.as_str());
        merge(merge_tree, base.as_str(), head.as_str()).await
    }

    /// Makes these changes to the checkout's files. No other file is touched, and doing it twice does no harm.
    pub(super) async fn apply(&self, changes: &[Change]) -> Result<(), Failure> {
        if changes.is_empty() {
            return Ok(());
        }
        self.set_submodules_aside(changes)?;
        self.worktree.want_extras()?;
        // git goes from an index of only the old files to a tree of only the new ones.
        let (old, new) = (self.worktree.empty_index()?, self.worktree.empty_index()?);
        let update = |index| self.worktree.git("update-index").index(index);
        set_entries(update(&old), changes.iter().map(|change| (&*change.old, &change.path))).await?;
        set_entries(update(&new), new_sides(changes)).await?;
        let tree = self.worktree.git("write-tree").index(&new).sha().await?;
        self.worktree
            .git("read-tree")
            .index(&old)
            .args(["--reset", "-u", tree.as_str()])
            .run()
            .await
            .map(drop)
    }

    /// Moves away those that change, since no checkpoint holds what is in a submodule. git would delete one to put a
    /// file in its place, and otherwise leave it as it is, which the next commit would take for undoing the change.
    pub(super) fn set_submodules_aside(&self, changes: &[Change]) -> Result<(), Failure> {
        for change in changes.iter().filter(|change| is_submodule(&change.old)) {
            let folder = self.worktree.path().join(&change.path);
            let behind_no_link = folder.canonicalize().is_ok_and(|real| real == folder);
            if behind_no_link && fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
                self.worktree.set_aside(&folder)?;
            }
        }
        Ok(())
    }
}

/// Runs a `git merge-tree`, which touches no file.
pub async fn merge(merge_tree: Git, ours: &str, theirs: &str) -> Result<Merged, Failure> {
    let output = merge_tree.args(["--write-tree", "-z", "--no-messages", ours, theirs]).output().await?;
    let mut fields = git::fields(&output.stdout);
    let tree = fields.next().and_then(|tree| str::from_utf8(tree).ok()?.parse().ok());
    let tree = tree.ok_or_else(|| output.failure().hint("Merging needs git 2.38 or later on the worker."))?;
    let stages = Vec::from_iter(fields.take_while(|field| !field.is_empty()));
    let paths = stages.iter().filter_map(|entry| entry.splitn(2, |&byte| byte == b'\t').nth(1));
    let conflicts = BTreeSet::from_iter(paths.map(git::path));
    if output.code != Some(0) && conflicts.is_empty() {
        return Err(Failure::new(
            Code::MergeConflict,
            "the two branches renamed a folder in ways that conflict",
        ));
    }
    Ok(Merged { tree, conflicts, stages: git::joined(stages.into_iter().map(git::path)) })
}

pub fn new_sides(changes: &[Change]) -> impl Iterator<Item = (&str, &OsString)> {
    changes.iter().map(|change| (&*change.new, &change.path))
}

/// Runs a `git update-index`. An absent side removes its path.
pub async fn set_entries<'a>(
    update_index: Git,
    entries: impl Iterator<Item = (&'a str, &'a OsString)>,
) -> Result<(), Failure> {
    let lines = entries.map(|(side, path)| [side.as_bytes(), b"\t", path.as_bytes(), b"\0"].concat());
    let input = Vec::from_iter(lines.flatten());
    update_index.args(["-z", "--index-info"]).input(input).run().await.map(drop)
}

/// A file under `root` that the changes would overwrite although neither tree has it. git itself overwrites
/// those that are ignored without a word.
pub fn obstacle(root: &Path, changes: &[Change]) -> Option<PathBuf> {
    let removed =
        changes.iter().filter(|change| is_absent(&change.new)).map(|change| Path::new(&change.path));
    let removed = BTreeSet::from_iter(removed);
    // No tree has a submodule's files either, and git deletes them all to put a file in its place.
    let is_new =
        |change: &&Change| is_absent(&change.old) || is_submodule(&change.old) && !is_absent(&change.new);
    let mut added = changes.iter().filter(is_new).filter(|change| !is_submodule(&change.new));
    added.find_map(|change| {
        // From the top down, so that no link is followed.
        let mut path = PathBuf::new();
        for part in Path::new(&change.path) {
            path.push(part);
            if !fs::symlink_metadata(root.join(&path)).ok()?.is_dir() {
                break;
            }
        }
        survivor(root, path, &removed)
    })
}

fn is_absent(side: &str) -> bool {
    side.starts_with("000000")
}

fn is_submodule(side: &str) -> bool {
    side.starts_with("160000")
}

/// A file at or under `path` that is not to be removed.
fn survivor(root: &Path, path: PathBuf, removed: &BTreeSet<&Path>) -> Option<PathBuf> {
    if !fs::symlink_metadata(root.join(&path)).ok()?.is_dir() {
        return (!removed.contains(&*path)).then_some(path);
    }
    let mut entries = fs::read_dir(root.join(&path)).ok()?.flatten();
    entries.find_map(|entry| survivor(root, path.join(entry.file_name()), removed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_submodule_is_in_the_way_of_a_file_unless_it_is_empty() {
        let root = tempfile::tempdir().unwrap();
        let becomes = |new: &str| {
            obstacle(root.path(), &[Change { path: "lib".into(), old: "160000 a".into(), new: new.into() }])
        };
        fs::create_dir(root.path().join("lib")).unwrap();
        assert_eq!(becomes("100644 b"), None);
        fs::write(root.path().join("lib/work"), "").unwrap();
        assert_eq!(["100644 b", "120000 b"].map(becomes), [Some("lib/work".into()), Some("lib/work".into())]);
        assert_eq!(["160000 b", "000000 0"].map(becomes), [None, None]);
    }
}
