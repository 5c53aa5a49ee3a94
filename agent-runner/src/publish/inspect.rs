//! Looking at the checkout: how it stands against the remote, and what a commit would hold.

use std::{ffi::OsStr, path::PathBuf};

use domain::{
    Failure, Sha,
    checkout::Extent,
    publish::{Capture, Captured, GitState, Inspect},
};

use super::{MAX_LISTED, Publisher, listed};
use crate::{
    repository::tracking,
    worktree::{Snapshot, relative},
};

const MAX_BASE_CONFLICTS: usize = 20;

impl Publisher {
    pub(super) async fn inspect(&self, step: &Inspect) -> Result<GitState, Failure> {
        let (base_branch, branch) = (&self.checkout.base_branch, &self.checkout.branch);
        let (base, pushed) = if step.fetch {
            let remote = self.remote().await?;
            tokio::try_join!(self.fetch(&remote, base_branch), self.fetch(&remote, branch))?
        } else {
            (self.last_fetched(base_branch).await?, self.last_fetched(branch).await?)
        };
        let (base, head) = (base.unwrap_or(self.checkout.base), self.worktree.head().await?);
        // The agent may have left its branch, and then both hold work.
        let tip = self.worktree.tip().await?.unwrap_or(head);
        let (ours, theirs) = ([head, tip], [base, pushed.unwrap_or(base)]);
        let (ahead, behind, unpushed, dirty) = tokio::try_join!(
            self.count(&ours[..1], &theirs[..1]),
            self.count(&theirs[..1], &ours[..1]),
            self.count(&ours, &theirs),
            self.worktree.uncommitted(head, &[]),
        )?;
        let mut base_conflicts = vec![];
        // If the two cannot be merged at all, the attempt to do so will say why.
        if ahead > 0
            && behind > 0
            && let Ok(merged) = self.merge_commits(base, head).await
        {
            base_conflicts = listed(merged.conflicts.iter().take(MAX_BASE_CONFLICTS));
        }
        let sync = self.open_sync()?;
        Ok(GitState {
            head_sha: head,
            remote_head_sha: pushed,
            ahead,
            behind,
            base_conflicts,
            uncommitted: dirty.len(),
            uncommitted_paths: listed(dirty.keys()),
            unpushed,
            syncing: sync.is_some(),
            conflicts: sync.map(|sync| listed(&sync.conflicts)).unwrap_or_default(),
        })
    }

    pub(super) async fn capture(&self, step: &Capture) -> Result<Captured, Failure> {
        let paths = step.paths.iter().flatten().map(|path| relative(path)).collect::<Result<Vec<_>, _>>()?;
        if self.last_fetched(&self.checkout.base_branch).await?.is_none() {
            self.fetch_existing(&self.remote().await?, &self.checkout.base_branch).await?;
        }
        // Without the lock, a sync could be caught halfway.
        let _lock = self.worktree.lock().await?;
        let Snapshot { head, tree, files: taken } = if step.paths.as_ref().is_some_and(Vec::is_empty) {
            let head = self.worktree.head().await?;
            Snapshot { head, tree: head, files: Default::default() }
        } else {
            self.worktree.snapshot(&paths).await?
        };
        let base = self.worktree.merge_base(head, &self.checkout).await?;
        let (mut changes, kept) = tokio::try_join!(
            self.worktree.changes_between([base, tree], &[], Extent::first(MAX_LISTED, None)),
            async { if taken.is_empty() { Ok(None) } else { self.keep(head, tree).await } },
        )?;
        for file in &mut changes.files {
            let mut names = std::iter::once(&file.path).chain(&file.old_path);
            file.uncommitted = names.any(|name| taken.contains_key(OsStr::new(name)));
        }
        self.require_known(&paths, [base, head]).await?;
        let shown = listed(&Vec::from_iter(changes.files.iter().map(|file| file.path.clone().into()))).len();
        changes.files.truncate(shown);
        Ok(Captured { head, tree: kept, files: changes.files, total_files: changes.total_files })
    }

    /// A mistyped path would leave work out of the commit without a word.
    async fn require_known(&self, paths: &[PathBuf], commits: [Sha; 2]) -> Result<(), Failure> {
        let root = self.worktree.root()?;
        let absent = |path: &&PathBuf| root.symlink_metadata(PathBuf::from(".").join(path)).is_err();
        let mut unknown = Vec::from_iter(paths.iter().filter(absent));
        for commit in commits {
            if unknown.is_empty() {
                break;
            }
            let list =
                self.repository().git("ls-tree").args(["-z", "--name-only", "-r", "-t", commit.as_str()]);
            let listing = list.paths(&unknown).run().await?;
            let found =
                std::collections::BTreeSet::from_iter(crate::git::fields(&listing).map(crate::git::path));
            unknown.retain(|path| !found.contains(path.as_os_str()));
        }
        unknown
            .first()
            .map_or(Ok(()), |path| Err(Failure::invalid(format!("paths: there is no file {path:?}"))))
    }

    /// Keeps a captured tree from being pruned. `None` if it is only `head`'s own.
    async fn keep(&self, head: Sha, tree: Sha) -> Result<Option<Sha>, Failure> {
        let name = self.worktree.hidden_ref("prepared");
        let last = self.repository().resolve(&name).await?;
        let trees = self
            .repository()
            .git("rev-parse")
            .args([head].iter().chain(&last).map(|it| format!("{it}^{{tree}}")));
        match trees.text().await?.lines().position(|line| line == tree.as_str()) {
            Some(0) => return Ok(None),
            Some(_) => {}
            None => {
                let commit = self.repository().git("commit-tree").args([tree.as_str(), "-m", "Prepared"]);
                let parents = last.iter().flat_map(|last| ["-p", last.as_str()]);
                self.set_ref(&name, commit.args(parents).sha().await?).await?;
            }
        }
        Ok(Some(tree))
    }

    async fn last_fetched(&self, branch: &str) -> Result<Option<Sha>, Failure> {
        self.repository().resolve(&tracking(branch)).await
    }

    async fn count(&self, of: &[Sha], without: &[Sha]) -> Result<u64, Failure> {
        if of.iter().all(|commit| without.contains(commit)) {
            return Ok(0);
        }
        let list = self.repository().git("rev-list").arg("--count").args(of.iter().map(Sha::as_str));
        let count = list.arg("--not").args(without.iter().map(Sha::as_str)).text().await?;
        count.parse().map_err(crate::worker::internal)
    }
}
