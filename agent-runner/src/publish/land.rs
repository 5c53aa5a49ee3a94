//! Merging on the `plain` forge: the commit is made here, and pushed only if both branches are where they were.

use domain::{
    Code, Failure, Sha,
    bus::Remote,
    publish::{Land, Locate, Located, no_branch},
    pull_request::{Method, Refusal},
};

use super::{Publisher, listed, push::refusal};
use crate::{
    disk::Lock,
    git::{self, failed},
};

/// How often the merge is made anew because the base branch moved meanwhile.
const ATTEMPTS: usize = 5;

impl Publisher {
    pub(super) async fn locate(&self, step: &Locate) -> Result<Located, Failure> {
        let (base, head) = self.tips(&self.remote().await?).await?;
        let Some(base) = base else { return Ok(Located { head, has_base: false, landed: None }) };
        let mut landed = self.landed(step.head, base).await?;
        if let Some(head) = head.filter(|&head| landed.is_none() && head != step.head) {
            landed = self.landed(head, base).await?;
        }
        Ok(Located { head, has_base: true, landed })
    }

    pub(super) async fn land(&self, step: &Land) -> Result<Sha, Failure> {
        let (remote, head) = (self.remote().await?, step.head);
        let (base_branch, branch) = (&self.checkout.base_branch, &self.checkout.branch);
        // Our own merges would only make each other start again.
        let _lock = Lock::take(&self.repository().git_dir().with_file_name("merge-lock")).await?;
        let mut failed_at: Option<(Sha, Failure)> = None;
        for _ in 0..ATTEMPTS {
            let (base, tip) = self.tips(&remote).await.map_err(|failure| match failed_at {
                // The push may have arrived.
                Some(_) => Failure { code: Code::Unavailable, ..failure },
                None => failure,
            })?;
            let base = base.ok_or_else(|| no_branch(base_branch))?;
            if let Some((_, commit)) = self.landed(head, base).await? {
                return Ok(commit.unwrap_or(head));
            }
            match tip {
                Some(tip) if tip == head => {}
                Some(tip) => return Err(Refusal::HeadChanged(tip).into()),
                None => return Err(Failure::new(Code::HeadChanged, format!("the branch {branch} is gone"))),
            }
            if let Some((_, failure)) = failed_at.filter(|&(earlier, _)| earlier == base) {
                return Err(failure);
            }
            let commit = self.merge_commit(base, step).await?;
            // Noted first, since nothing else tells a squash or a rebase whose answer was lost.
            self.set_ref(&self.landing_ref(head), commit).await?;
            let refs = [(base_branch, base, commit), (branch, head, head)];
            let push = self.push_command(&remote, base_branch, commit).await?.arg("--atomic");
            let push =
                push.args(refs.map(|(name, old, _)| format!("--force-with-lease=refs/heads/{name}:{old}")));
            let push = push.args(["--", &remote.source]);
            match push.args(refs.map(|(name, _, new)| format!("{new}:refs/heads/{name}"))).output().await {
                Ok(output) if output.code == Some(0) => return Ok(commit),
                output => failed_at = Some((base, output.map_or_else(|failure| failure, |it| refusal(&it)))),
            }
        }
        Err(Failure::new(Code::Unavailable, format!("{base_branch} keeps moving")))
    }

    async fn tips(&self, remote: &Remote) -> Result<(Option<Sha>, Option<Sha>), Failure> {
        let (base_branch, branch) = (&self.checkout.base_branch, &self.checkout.branch);
        tokio::try_join!(self.fetch(remote, base_branch), self.fetch(remote, branch))
    }

    async fn landed(&self, head: Sha, base: Sha) -> Result<Option<(Sha, Option<Sha>)>, Failure> {
        if let Some(ours) = self.repository().resolve(&self.landing_ref(head)).await?
            && self.repository().is_ancestor(ours, base).await?
        {
            return Ok(Some((head, Some(ours))));
        }
        Ok(self.repository().is_ancestor(head, base).await?.then_some((head, None)))
    }

    fn landing_ref(&self, head: Sha) -> String {
        self.worktree.hidden_ref(&format!("landing-{head}"))
    }

    /// A descendant of `base` that holds the pull request.
    async fn merge_commit(&self, base: Sha, step: &Land) -> Result<Sha, Failure> {
        let tree = self.merged_tree(base, step.head).await?;
        match step.method {
            Method::Merge => self.make_commit(tree, &[base, step.head], &step.message, &step.author).await,
            Method::Squash => self.make_commit(tree, &[base], &step.message, &step.author).await,
            Method::Rebase => {
                let other_method = |failure: Failure| failure.hint("Use the method merge or squash.");
                let rebased = self.rebase(base, step).await.map_err(other_method)?;
                if self.tree_of(rebased).await? != tree {
                    let message = "a rebase would lose changes that were made in a merge commit";
                    return Err(other_method(Failure::new(Code::MergeConflict, message)));
                }
                Ok(rebased)
            }
        }
    }

    /// Replays the commits one by one, each with its own author and message.
    async fn rebase(&self, mut onto: Sha, step: &Land) -> Result<Sha, Failure> {
        let options = ["-z", "--reverse", "--topo-order", "--no-merges", "--date=raw"];
        let log = self.repository().git("log").args(options).arg("--format=%H%n%P%n%an%n%ae%n%ad%n%B");
        let log = log.arg(format!("{onto}..{}", step.head)).run().await?;
        for entry in git::fields(&log).map(String::from_utf8_lossy) {
            let [commit, parent, name, email, date, message] = Vec::from_iter(entry.splitn(6, '\n'))[..]
            else {
                return Err(failed("git log's output makes no sense"));
            };
            let commit: Sha = commit.parse()?;
            let parent: Sha = parent.parse().map_err(|_| failed(format!("{commit} has no parent")))?;
            if parent == onto {
                onto = commit;
                continue;
            }
            // Given the commit's own parent, our side makes that the base of the merge, as in a cherry-pick.
            let before = self.tree_of(onto).await?;
            let tree = self
                .merged_tree(self.make_commit(before, &[parent], "", &step.author).await?, commit)
                .await?;
            if tree != before {
                let replay = self.commit_tree(tree, &[onto], &step.author).author(name, email);
                onto = replay.env("GIT_AUTHOR_DATE", format!("@{date}")).input(message).sha().await?;
            }
        }
        Ok(onto)
    }

    async fn merged_tree(&self, ours: Sha, theirs: Sha) -> Result<Sha, Failure> {
        let merged = self.merge_commits(ours, theirs).await?;
        if merged.conflicts.is_empty() {
            return Ok(merged.tree);
        }
        Err(Refusal::conflicts(&listed(&merged.conflicts)).into())
    }
}
