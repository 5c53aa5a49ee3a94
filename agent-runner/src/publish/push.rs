//! Sending commits to the remote. Nothing here can drop a commit that the remote has.

use domain::{Code, Failure, Sha, bus::Remote, publish::Push};

use super::{Publisher, head_moved};
use crate::{
    git::{self, Git, failed},
    repository::tracking,
};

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

    /// A push that is to move `branch` to `commit`.
    pub(super) async fn push_command(
        &self,
        remote: &Remote,
        branch: &str,
        commit: Sha,
    ) -> Result<Git, Failure> {
        let options = ["--porcelain", "--progress", "--no-verify", "--no-follow-tags", "--no-signed"];
        let push = self.repository().git("push").remote(remote).args(options);
        Ok(push.args(self.receiver(remote, branch, commit).await?))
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
        if !self.worktree.holds_lfs_files() {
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
