//! A task with its repository: what it takes to reach its worker and its forge.

use domain::{
    Code, Digest, Failure, TaskId,
    bus::Request,
    checkout::Checkout,
    publish::{Progress, Publish, Step},
    pull_request::PullRequest,
    repo::{self, Repo},
    task::{Refusal, Task},
};
use integrations::forge::Forge;

use super::{connect, plain::Plain};
use crate::{Actor, Caller, Result, workers};

pub(super) struct Site {
    pub actor: Actor,
    pub id: TaskId,
    pub task: Task,
    pub repo: Repo,
}

impl Site {
    pub async fn load(actor: &Actor, id: TaskId) -> Result<Self> {
        Self::new(actor, id, actor.get(id).await?).await
    }

    pub async fn to_read(caller: &Caller, id: TaskId) -> Result<Self> {
        Self::new(caller, id, caller.task(id).await?).await
    }

    /// Fails unless the caller may set the task's worker to work, and there is a checkout.
    pub async fn to_change(caller: &Caller, id: TaskId) -> Result<Self> {
        let site = Self::to_read(caller, id).await?;
        site.task.checkout()?;
        workers::may_use_worker(caller, &site.task).await?;
        Ok(site)
    }

    async fn new(actor: &Actor, id: TaskId, task: Task) -> Result<Self> {
        Ok(Self { actor: actor.clone(), id, repo: actor.get(task.repo).await?, task })
    }

    pub fn base_branch(&self) -> &str {
        let branch = self.task.base_branch.as_ref().or(self.repo.settings.default_branch.as_ref());
        branch.map_or("", String::as_str)
    }

    /// One from before the repository moved to another forge is none: its number means something else there.
    pub async fn pull_request(&self) -> Result<Option<PullRequest>> {
        Ok(self.actor.find::<PullRequest>(self.id).await?.filter(|pull| pull.forge == self.repo.policy.forge))
    }

    pub async fn forge(&self) -> Result<Box<dyn Forge + '_>> {
        Ok(match self.repo.policy.forge {
            repo::Forge::Plain => Box::new(Plain(self)),
            forge => connect::hosted(&self.actor, forge, &self.repo.settings.source).await?.forge(),
        })
    }

    /// Has the worker take a step, however long that takes.
    pub async fn git<R: Request<Step>>(&self, base_branch: &str, step: R) -> Result<R::Reply> {
        self.job(Digest::of(uuid::Uuid::new_v4()), base_branch, step).await
    }

    /// The same, for a costly step: whoever asks for the same `job` again picks it up where it is.
    pub async fn job<R: Request<Step>>(&self, job: Digest, base_branch: &str, step: R) -> Result<R::Reply> {
        let Task { repo, ref branch, base, worker, .. } = self.task;
        let (branch, base_branch, base) =
            (branch.clone(), base_branch.into(), base.ok_or(Refusal::NoCheckout)?);
        let checkout = Checkout { task: self.id, repo, branch, base_branch, base };
        let request = Publish { job, checkout, step: step.into() };
        loop {
            if let Progress::Done(reply) = self.actor.ask(worker, request.clone()).await? {
                let unreadable = |error| {
                    Failure::new(Code::Internal, format!("the worker's reply is unreadable: {error}"))
                };
                return serde_json::from_value(reply).map_err(unreadable);
            }
        }
    }
}
