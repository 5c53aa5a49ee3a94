//! The git steps by which a task's work is published.
//!
//! Each step first looks whether it has already been done, since the server repeats one whose answer it missed.

mod candidate;
mod checks;
mod commit;
mod discard;
mod inspect;
mod jobs;
mod land;
mod push;
mod source;
mod sync;
mod trees;

use domain::{
    Code, Failure, Sha,
    bus::{GetRemote, Remote},
    checkout::Checkout,
    publish::{Signature, Step},
    task,
};
pub(crate) use jobs::Jobs;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    Worker,
    chat::Chat,
    disk,
    git::{Git, failed},
    repository::Repository,
    worker::reply,
    worktree::Worktree,
};

/// A list of paths in a reply ends at either limit.
const MAX_LISTED: usize = 200;
const MAX_LISTED_BYTES: usize = 20_000;

/// One step's view of a task.
struct Publisher {
    worker: Worker,
    checkout: Checkout,
    worktree: Worktree,
    /// Nobody waits for the result any more. Only a step that changes nothing heeds this.
    unwanted: CancellationToken,
}

impl Publisher {
    async fn run(&self, step: Step) -> Result<Value, Failure> {
        match step {
            Step::Ping(_) => Ok(Value::Null),
            Step::Inspect(step) => reply(self.inspect(&step).await),
            Step::Capture(step) => reply(self.capture(&step).await),
            Step::Commit(step) => reply(self.commit(&step).await),
            Step::Push(step) => reply(self.push(&step).await),
            Step::StartSync(step) => reply(self.start_sync(&step).await),
            Step::ContinueSync(step) => reply(self.continue_sync(&step).await),
            Step::AbortSync(step) => reply(self.abort_sync(&step).await),
            Step::Discard(step) => reply(self.discard(&step).await),
            Step::Locate(step) => reply(self.locate(&step).await),
            Step::Land(step) => reply(self.land(&step).await),
            Step::RunChecks(step) => reply(self.run_checks(&step).await),
            Step::WriteCandidate(step) => reply(self.write_candidate(&step).await),
        }
    }

    fn repository(&self) -> &Repository {
        &self.worktree.repository
    }

    async fn remote(&self) -> Result<Remote, Failure> {
        let patience = std::time::Duration::from_secs(60);
        self.worker.link.call_once(GetRemote { task: self.checkout.task }, patience).await
    }

    /// Where a branch of the remote is now, with its commits fetched.
    async fn fetch(&self, remote: &Remote, branch: &str) -> Result<Option<Sha>, Failure> {
        Ok(self.repository().fetch(remote, Some(branch)).await?.map(|tip| tip.commit))
    }

    async fn fetch_existing(&self, remote: &Remote, branch: &str) -> Result<Sha, Failure> {
        self.fetch(remote, branch).await?.ok_or_else(|| domain::publish::no_branch(branch))
    }

    /// To be asked with the worktree's lock held, which keeps a new run from starting.
    fn require_no_agent(&self) -> Result<(), Failure> {
        if Chat::all(&self.worker.config.dir, self.checkout.task).iter().any(Chat::is_active) {
            return Err(task::Refusal::Running.into());
        }
        // Its owner was killed.
        disk::remove(&self.worktree.git_dir().join("index.lock"))
    }

    /// Fails unless the checkout is on its branch, with nothing under way.
    fn require_at_rest(&self) -> Result<(), Failure> {
        self.require_no_agent()?;
        if self.open_sync()?.is_some() {
            let waiting = Failure::new(Code::OperationRunning, "a sync of this task is not finished");
            return Err(waiting.hint("Run continue-sync or abort-sync."));
        }
        let problem = match self.worktree.unfinished() {
            Some(operation) => format!("a git {operation} is unfinished in the checkout"),
            None if self.worktree.is_on_branch() => return Ok(()),
            None => format!("the checkout is not on the branch {}", self.worktree.branch),
        };
        Err(failed(problem).hint("Send the agent a message that asks it to put that right."))
    }

    /// Makes a commit that no ref holds yet. The same arguments give the same commit.
    async fn make_commit(
        &self,
        tree: Sha,
        parents: &[Sha],
        message: &str,
        by: &Signature,
    ) -> Result<Sha, Failure> {
        self.commit_tree(tree, parents, by).input(format!("{}\n", message.trim_end())).sha().await
    }

    fn commit_tree(&self, tree: Sha, parents: &[Sha], by: &Signature) -> Git {
        let name = by.email.split('@').next().filter(|name| name.contains(char::is_alphanumeric));
        let (name, date) = (name.unwrap_or("rivetd"), format!("@{} +0000", by.at.timestamp()));
        let git = self.repository().git("commit-tree").author(name, &by.email).env("GIT_AUTHOR_DATE", &date);
        let git = git.env("GIT_COMMITTER_NAME", name).env("GIT_COMMITTER_EMAIL", &by.email);
        let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
        git.env("GIT_COMMITTER_DATE", date).arg(tree.as_str()).args(parents)
    }

    async fn set_ref(&self, name: &str, commit: Sha) -> Result<(), Failure> {
        self.repository().git("update-ref").args([name, commit.as_str()]).run().await.map(drop)
    }

    /// Fails if the branch is not at `from`.
    async fn move_branch(&self, from: Sha, to: Sha) -> Result<(), Failure> {
        let update = self.repository().git("update-ref").arg(self.worktree.branch_ref());
        update.args([to.as_str(), from.as_str()]).run().await.map(drop)
    }

    async fn tree_of(&self, commit: Sha) -> Result<Sha, Failure> {
        self.repository().git("rev-parse").arg(format!("{commit}^{{tree}}")).sha().await
    }
}

fn head_moved(head: Sha) -> Failure {
    Failure::new(Code::StalePreparation, format!("HEAD has moved to {head} since the preparation"))
        .hint("Call rivets_prepare_pr again.")
}

/// The first of some paths, few enough for any message.
fn listed<'a>(paths: impl IntoIterator<Item = &'a std::ffi::OsString>) -> Vec<String> {
    let mut bytes = 0;
    let names = paths.into_iter().take(MAX_LISTED).take_while(|path| {
        bytes += path.len();
        bytes <= MAX_LISTED_BYTES
    });
    names.map(|path| path.to_string_lossy().into()).collect()
}
