//! Sending commits to the remote. Nothing here can drop a commit that the remote has.

use std::path::Path;

use domain::{Code, Failure, Sha, bus::Remote, publish::Push};

use super::{Publisher, head_moved, trees::obstacle};
use crate::{
    git::{self, Git, failed},
    repository::tracking,
};

/// With the second setting, no hook is taken from the files that the push is about to write.
const UPDATE_THE_CHECKOUT: &str =
    "--receive-pack=git -c receive.denyCurrentBranch=updateInstead -c core.hooksPath=hooks receive-pack";

impl Publisher {
    pub(super) async fn push(&self, &Push { head }: &Push) -> Result<(), Failure> {
        let (remote, branch) = (self.remote().await?, &self.checkout.branch);
        let arrived = async || match self.fetch(&remote, branch).await? {
            Some(tip) => self.repository().is_ancestor(head, tip).await,
            None => Ok(false),
        };
        let now = self.worktree.head().await?;
        if now != head {
            // The agent may have gone on since a push whose answer was lost.
            return if arrived().await? { Ok(()) } else { Err(head_moved(now)) };
        }
        self.require_nothing_private(head).await?;
        self.push_lfs_files(&remote, head).await?;
        let push = self.push_command(&remote, branch, head).await?;
        let output =
            push.args(["--", &remote.source, &format!("{head}:refs/heads/{branch}")]).output().await?;
        match output.code {
            Some(0) => self.set_ref(&tracking(branch), head).await,
            _ if arrived().await == Ok(true) => Ok(()),
            _ if String::from_utf8_lossy(&output.stdout).contains("[rejected]") => {
                let message = format!("the remote's branch {branch} has commits that this task lacks");
                Err(Failure::new(Code::PushRejected, message).hint("Run sync-upstream, then push again."))
            }
            _ => Err(refusal(&output)),
        }
    }

    /// A push that is to move `branch` to `commit`. If the source is a checkout of that branch its files follow,
    /// provided that none of its user's work is in the way.
    pub(super) async fn push_command(
        &self,
        remote: &Remote,
        branch: &str,
        commit: Sha,
    ) -> Result<Git, Failure> {
        let options = ["--porcelain", "--progress", "--no-verify", "--no-follow-tags", "--no-signed"];
        let push = self.repository().git("push").remote(remote).args(options);
        let Some(folder) = checked_out(Path::new(&remote.source), branch).await? else { return Ok(push) };
        let (folder, tip) = (Path::new(&folder), self.fetch_existing(remote, branch).await?);
        let status = git::in_source(folder, "status").args(["--porcelain", "--untracked-files=no"]);
        let changed = !status.arg("--ignore-submodules").limit(1).run().await?.is_empty();
        let problem = match obstacle(folder, &self.differences(tip, commit).await?) {
            _ if changed => "uncommitted changes".into(),
            Some(path) => format!("an uncommitted file, {path:?}, that would be overwritten"),
            None => return Ok(push.arg(UPDATE_THE_CHECKOUT)),
        };
        Err(failed(format!("{branch} is checked out in {}, which has {problem}", folder.display())).hint(
            "Commit, stash or move that work, or switch that checkout to another branch. Then try again.",
        ))
    }

    /// An agent can commit an ignored file by force.
    async fn require_nothing_private(&self, head: Sha) -> Result<(), Failure> {
        let private = self.worktree.included()?;
        if private.is_empty() {
            return Ok(());
        }
        let options = ["--format=", "--name-only", "-z", "--no-renames", "--diff-merges=combined"];
        let log =
            self.repository().git("log").args(options).args([head.as_str(), "--not", "--remotes=origin"]);
        let names = log.run().await?;
        match git::fields(&names).map(git::path).find(|path| private.contains(path)) {
            Some(path) => {
                Err(failed(format!("a commit holds {path:?}, which .worktreeinclude copied and is private"))
                    .hint("Have the agent take it out of the branch's history."))
            }
            None => Ok(()),
        }
    }

    /// No pre-push hook runs to do this.
    async fn push_lfs_files(&self, remote: &Remote, head: Sha) -> Result<(), Failure> {
        if !self.holds_lfs_files() {
            return Ok(());
        }
        // The address is the base commit's, never one that an agent wrote.
        let blob = format!("--blob={}:.lfsconfig", self.checkout.base);
        let url = self.repository().git("config").args([&blob, "lfs.url"]).maybe().await?;
        let push = self.repository().git("lfs").remote(remote).env("GIT_LFS_FORCE_PROGRESS", "1");
        let push = url.into_iter().fold(push, |push, url| push.config("lfs.url", url));
        push.args(["push", "origin", head.as_str()]).run().await.map(drop)
    }
}

/// Why a push failed, in the remote's words.
pub fn refusal(output: &git::Output) -> Failure {
    let report = String::from_utf8_lossy(&output.stdout);
    let verdicts = report.lines().filter_map(|line| line.strip_prefix("!\t")?.split('\t').nth(1));
    failed(format!("git push failed: {}", Vec::from_iter(verdicts.chain([&*output.reason()])).join("\n")))
}

/// The folder in which a local source has `branch` checked out.
async fn checked_out(source: &Path, branch: &str) -> Result<Option<std::ffi::OsString>, Failure> {
    if !source.is_absolute() {
        return Ok(None);
    }
    let listing = git::in_source(source, "worktree").args(["list", "--porcelain", "-z"]).run().await?;
    let (wanted, mut folder) = (format!("branch refs/heads/{branch}"), None);
    for field in git::fields(&listing) {
        folder = field.strip_prefix(b"worktree ").or(folder);
        if field == wanted.as_bytes() {
            return Ok(folder.map(git::path));
        }
    }
    Ok(None)
}
