//! Merging a branch of the remote into the checkout, around its uncommitted work.
//!
//! Both merges are worked out before a file is touched: that of the commits, which becomes the merge commit, and
//! that of the checkout as it is, which becomes the files. The result is written down first, so a sync that a crash
//! cut short can be finished or undone. While it has conflicts, git shows the agent an ordinary merge.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    path::PathBuf,
};

use domain::{
    Code, Digest, Failure, Sha,
    publish::{AbortSync, ContinueSync, Signature, StartSync, Synced},
};
use serde::{Deserialize, Serialize};

use super::{
    Publisher, listed,
    trees::{self, new_sides, obstacle, set_entries},
};
use crate::{
    disk::{self, At},
    git::{self, failed},
};

const MARKERS: &str = "^(<{7,}|>{7,}|[|]{7,})([[:space:]]|$)|^={7}[[:space:]]*$";

#[derive(Serialize, Deserialize)]
pub struct Sync {
    operation: Digest,
    branch: String,
    head: Sha,
    theirs: Sha,
    /// The checkout's files before and after, as trees.
    before: Sha,
    after: Sha,
    /// The merge of the two commits, the files that conflict in it, and their sides.
    merged: Sha,
    to_commit: BTreeSet<OsString>,
    stages: Vec<u8>,
    /// Those, and the files in which only uncommitted work conflicts.
    pub conflicts: BTreeSet<OsString>,
    /// The checkout has the files of `after`.
    applied: bool,
}

impl Publisher {
    pub(super) fn open_sync(&self) -> Result<Option<Sync>, Failure> {
        disk::load(&self.sync_file("sync.json"))
    }

    pub(super) async fn start_sync(&self, step: &StartSync) -> Result<Synced, Failure> {
        let _lock = self.worktree.lock().await?;
        if let Some(ended) = self.ended_by(step.operation)? {
            return Ok(ended);
        }
        let mut sync = match self.open_sync()?.filter(|sync| sync.operation == step.operation) {
            Some(sync) => sync,
            None => match self.plan_sync(step).await? {
                Some(sync) => sync,
                None => return Ok(Synced { head: self.worktree.head().await?, conflicts: vec![] }),
            },
        };
        if !sync.applied {
            self.require_no_agent()?;
            self.worktree.checkpoint().await?;
            self.apply(&self.differences(sync.before, sync.after).await?).await?;
            self.show_as_merge(&sync).await?;
            sync.applied = true;
            disk::save(&self.sync_file("sync.json"), &sync)?;
        }
        if sync.conflicts.is_empty() {
            return self.conclude(&sync, sync.merged, step.operation, &step.author).await;
        }
        Ok(Synced { head: sync.head, conflicts: listed(&sync.conflicts) })
    }

    pub(super) async fn continue_sync(&self, step: &ContinueSync) -> Result<Synced, Failure> {
        let _lock = self.worktree.lock().await?;
        if let Some(ended) = self.ended_by(step.operation)? {
            return Ok(ended);
        }
        let sync = self.require_sync()?;
        let now = self.worktree.snapshot(&[]).await?.tree;
        let marked = self.still_marked(&sync, now).await?;
        if !marked.is_empty() {
            let message = format!("conflict markers remain in {}", listed(marked.iter().take(20)).join(", "));
            return Err(Failure::new(Code::MergeConflict, message)
                .hint("Have the agent resolve them with rivets_send_message, or run abort-sync."));
        }
        // The turn that resolved the conflicts fetched only what the old commit needs.
        self.worktree.want_extras()?;
        let mut resolved = self.differences(sync.merged, now).await?;
        resolved.retain(|change| sync.to_commit.contains(&change.path));
        let index = self.worktree.empty_index()?;
        self.worktree.git("read-tree").index(&index).arg(sync.merged.as_str()).run().await?;
        set_entries(self.worktree.git("update-index").index(&index), new_sides(&resolved)).await?;
        let tree = self.worktree.git("write-tree").index(&index).sha().await?;
        self.conclude(&sync, tree, step.operation, &step.author).await
    }

    pub(super) async fn abort_sync(&self, step: &AbortSync) -> Result<Synced, Failure> {
        let _lock = self.worktree.lock().await?;
        if let Some(ended) = self.ended_by(step.operation)? {
            return Ok(ended);
        }
        let sync = self.require_sync()?;
        // What was done since the sync began is undone too, so it is kept here.
        let now = self.worktree.checkpoint().await?;
        self.set_submodules_aside(&self.differences(now, sync.before).await?)?;
        // The sync's own changes go first. They may include the ignore rules, and under the other branch's rules
        // a file that was always ignored would pass for a new one.
        self.apply(&self.differences(sync.after, sync.before).await?).await?;
        self.set_ref(&self.worktree.branch_ref(), sync.head).await?;
        let mut rest = self.differences(self.worktree.snapshot(&[]).await?.tree, sync.before).await?;
        let is_rule = |change: &trees::Change| std::path::Path::new(&change.path).ends_with(".gitignore");
        if rest.iter().any(is_rule) {
            self.apply(&Vec::from_iter(rest.into_iter().filter(is_rule))).await?;
            rest = self.differences(self.worktree.snapshot(&[]).await?.tree, sync.before).await?;
        }
        self.apply(&rest).await?;
        let (saved, index) = (self.sync_file("sync-index"), self.worktree.git_dir().join("index"));
        if saved.symlink_metadata().is_ok() {
            fs::rename(&saved, &index).at(&index)?;
        }
        self.worktree.fill_lfs_files().await?;
        self.end_sync(step.operation, sync.head).await
    }

    /// `None` if the checkout already has all of that branch.
    async fn plan_sync(&self, step: &StartSync) -> Result<Option<Sync>, Failure> {
        self.require_at_rest()?;
        let remote = self.remote().await?;
        let theirs = match step.branch == self.checkout.branch {
            true => self.fetch(&remote, &step.branch).await?,
            false => Some(self.fetch_existing(&remote, &step.branch).await?),
        };
        let crate::worktree::Snapshot { head, tree: before, files } = self.worktree.snapshot(&[]).await?;
        let Some(theirs) = theirs else { return Ok(None) };
        if self.repository().is_ancestor(theirs, head).await? {
            return Ok(None);
        }
        // These names label the conflict markers, and the refs keep what an abort needs.
        let names = ["yours", "theirs"].map(|name| self.worktree.hidden_ref(name));
        self.set_ref(&names[1], self.with_landed(theirs, head, step).await?).await?;
        let merge_into = async |ours| {
            self.set_ref(&names[0], ours).await?;
            trees::merge(self.worktree.git("merge-tree"), &names[0], &names[1]).await
        };
        let commits = merge_into(head).await?;
        let (mut after, mut conflicts) = (commits.tree, commits.conflicts.clone());
        if !files.is_empty() {
            let all = merge_into(self.make_commit(before, &[head], "Uncommitted work", &step.author).await?)
                .await?;
            after = all.tree;
            conflicts.extend(all.conflicts);
        }
        if let Some(path) = obstacle(&self.worktree.path(), &self.differences(before, after).await?) {
            let message = format!("{} would overwrite the ignored file {path:?}", step.branch);
            return Err(Failure::new(Code::MergeConflict, message).hint("Have the agent move it."));
        }
        // git replaces an index and never edits it, so a hard link is a copy.
        let (index, saved) = (self.worktree.git_dir().join("index"), self.sync_file("sync-index"));
        disk::remove(&saved)?;
        if index.exists() {
            fs::hard_link(&index, &saved).at(&index)?;
        }
        let sync = Sync {
            operation: step.operation,
            branch: step.branch.clone(),
            head,
            theirs,
            before,
            after,
            merged: commits.tree,
            to_commit: commits.conflicts,
            stages: commits.stages,
            conflicts,
            applied: false,
        };
        disk::save(&self.sync_file("sync.json"), &sync).map(|()| Some(sync))
    }

    /// `theirs`, as if the task's last merge had kept its commits. Otherwise the task's later edits would conflict
    /// with its own squashed work, and what it has taken out since would come back.
    async fn with_landed(&self, theirs: Sha, head: Sha, step: &StartSync) -> Result<Sha, Failure> {
        let Some(landed) = step.landed else { return Ok(theirs) };
        // A commit that the clone lacks is in neither branch.
        let holds = async |tip, commit| self.repository().is_ancestor(commit, tip).await.unwrap_or(false);
        let is_news = holds(theirs, landed.commit).await && !holds(head, landed.commit).await;
        if !is_news || !holds(head, landed.head).await {
            return Ok(theirs);
        }
        self.make_commit(self.tree_of(theirs).await?, &[theirs, landed.head], "Merged work", &step.author)
            .await
    }

    async fn show_as_merge(&self, sync: &Sync) -> Result<(), Failure> {
        self.worktree.git("read-tree").args(["--reset", sync.merged.as_str()]).run().await?;
        if !sync.to_commit.is_empty() {
            let absent = format!("0 {}", "0".repeat(sync.head.as_str().len()));
            let update = || self.worktree.git("update-index");
            set_entries(update(), sync.to_commit.iter().map(|path| (&*absent, path))).await?;
            update().args(["-z", "--index-info"]).input(&*sync.stages).run().await?;
        }
        disk::write(&self.worktree.git_dir().join("MERGE_MSG"), self.merge_message(sync))?;
        disk::write(&self.worktree.git_dir().join("MERGE_HEAD"), format!("{}\n", sync.theirs))
    }

    /// Commits the merge with the content `tree`, unless the agent has done so.
    async fn conclude(
        &self,
        sync: &Sync,
        tree: Sha,
        operation: Digest,
        by: &Signature,
    ) -> Result<Synced, Failure> {
        let mut head = self.worktree.head().await?;
        if !self.repository().is_ancestor(sync.theirs, head).await? {
            if !sync.applied || head != sync.head || self.worktree.unfinished() != Some("merge") {
                return Err(
                    failed("the merge is no longer under way in the checkout").hint("Run abort-sync.")
                );
            }
            head = match self.repository().is_ancestor(sync.head, sync.theirs).await? {
                true => sync.theirs,
                false => self.make_commit(tree, &[head, sync.theirs], &self.merge_message(sync), by).await?,
            };
            self.move_branch(sync.head, head).await?;
        }
        self.worktree.git("read-tree").args(["--reset", head.as_str()]).run().await?;
        self.end_sync(operation, head).await
    }

    async fn end_sync(&self, operation: Digest, head: Sha) -> Result<Synced, Failure> {
        for name in ["MERGE_HEAD", "MERGE_MSG", "MERGE_MODE"] {
            disk::remove(&self.worktree.git_dir().join(name))?;
        }
        self.worktree.checkpoint().await?;
        disk::save(&self.sync_file("synced.json"), &(operation, head))?;
        self.ended_by(operation)?.ok_or_else(|| failed("the end of the sync was not stored"))
    }

    /// The result, if this operation has ended a sync.
    fn ended_by(&self, operation: Digest) -> Result<Option<Synced>, Failure> {
        let last = disk::load::<(Digest, Sha)>(&self.sync_file("synced.json"))?;
        let Some((_, head)) = last.filter(|&(by, _)| by == operation) else { return Ok(None) };
        disk::remove(&self.sync_file("sync.json"))?;
        disk::remove(&self.sync_file("sync-index"))?;
        Ok(Some(Synced { head, conflicts: vec![] }))
    }

    fn require_sync(&self) -> Result<Sync, Failure> {
        self.require_no_agent()?;
        self.open_sync()?.ok_or_else(|| Failure::invalid("no sync of this task is under way"))
    }

    /// The conflicted files that have more lines like a marker than the two sides had. Some files have such lines
    /// by right: a test of a merge tool, or a heading's underline.
    async fn still_marked(&self, sync: &Sync, now: Sha) -> Result<Vec<OsString>, Failure> {
        let mut excess = BTreeMap::<OsString, i64>::new();
        for some in Vec::from_iter(&sync.conflicts).chunks(100) {
            for (tree, weight) in [(now, 1), (sync.before, -1), (sync.theirs, -1)] {
                let grep =
                    self.repository().git("grep").args(["-c", "-z", "-I", "-E", MARKERS, tree.as_str()]);
                let output = grep.paths(some).output().await?;
                let listing = if output.code == Some(1) { vec![] } else { output.checked()?.stdout };
                // Each line is `TREE:PATH`, a NUL, and the count.
                let mut rest = &listing[..];
                while let Some(name) = git::fields(rest).next() {
                    let mut parts = rest[name.len() + 1..].splitn(2, |&byte| byte == b'\n');
                    let count =
                        String::from_utf8_lossy(parts.next().unwrap_or_default()).parse().unwrap_or(0);
                    *excess.entry(git::path(&name[tree.as_str().len() + 1..])).or_default() += weight * count;
                    rest = parts.next().unwrap_or_default();
                }
            }
            // Our own markers count whatever else the file holds.
            let labels = format!("^(<{{7,}}|>{{7,}}) {}", self.worktree.hidden_ref(""));
            let grep =
                self.repository().git("grep").args(["-l", "-z", "-E", &labels, now.as_str()]).paths(some);
            let output = grep.output().await?;
            let names = git::fields(&output.stdout).map(|name| git::path(&name[now.as_str().len() + 1..]));
            excess.extend(names.map(|name| (name, 1)));
        }
        Ok(excess.into_iter().filter(|&(_, lines)| lines > 0).map(|(path, _)| path).collect())
    }

    fn merge_message(&self, sync: &Sync) -> String {
        format!("Merge origin/{} into {}\n", sync.branch, self.checkout.branch)
    }

    fn sync_file(&self, name: &str) -> PathBuf {
        self.worktree.home.join(name)
    }
}
