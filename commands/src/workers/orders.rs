//! Answering a worker's calls, each of which may concern only its own tasks.

use domain::{
    Code, Failure, OrgId, TaskId, Via, WorkerId,
    bus::{ChatOrders, Orders, Remote, RepoOrders, ServerCall},
    repo::Repo,
    task::Task,
    transcript::Transcript,
    worker::Worker,
};
use projections::transcript::Said;
use serde_json::{Value, json};
use tracing::Instrument;

use super::{presence, reports};
use crate::{Actor, App, OrFail, Result, history, tasks};

/// The rest of a longer queue is listed once these are done.
const MAX_AGENDA: usize = 10_000;

impl App {
    /// The bus vouches for who is calling. Revocation is checked here, on every call.
    pub async fn serve_worker(&self, org: OrgId, worker: WorkerId, call: ServerCall) -> Result<Value> {
        let mut actor = self.actor(org, Via::Worker);
        actor.metadata.worker = Some(worker);
        if actor.find::<Worker>(worker).await?.is_none_or(|worker| worker.revoked) {
            return Err(Failure::new(
                Code::Unauthenticated,
                format!("worker {worker} is revoked or not registered"),
            ));
        }
        let span = tracing::info_span!("worker", %worker, correlation = %actor.metadata.correlation);
        self.answer_worker(&actor, worker, call).instrument(span).await
    }

    async fn answer_worker(&self, actor: &Actor, worker: WorkerId, call: ServerCall) -> Result<Value> {
        let org = actor.org;
        Ok(match call {
            ServerCall::Heartbeat(heartbeat) => json!(presence::record(actor, worker, *heartbeat).await?),
            ServerCall::GetAgenda(_) => {
                json!(projections::tasks::agenda(&self.store, org, worker, MAX_AGENDA).await.or_fail()?)
            }
            ServerCall::GetOrders(call) => json!(orders(actor, call.task).await?),
            ServerCall::GetMessage(call) => {
                let task = own_task(actor, call.task).await?;
                let text = tasks::words(actor, call.task, Said::Message(call.message)).await?;
                json!(history::with_recap(actor, call.task, &task, call.message, text).await?)
            }
            ServerCall::GetRemote(call) => json!(remote(actor, call.task).await?),
            ServerCall::Claim(call) => json!(reports::claim(actor, call.0).await?),
            ServerCall::Prepared(call) => json!(reports::prepared(actor, &call).await?),
            ServerCall::Started(call) => json!(reports::started(actor, call.0).await?),
            ServerCall::Report(report) => json!(reports::report(actor, &report).await?),
        })
    }
}

pub(super) fn own<'a>(actor: &Actor, id: TaskId, task: &'a Task) -> Result<&'a Task> {
    (actor.metadata.worker == Some(task.worker))
        .then_some(task)
        .ok_or_else(|| crate::actor::missing::<Task>(id))
}

async fn own_task(actor: &Actor, id: TaskId) -> Result<Task> {
    let task = actor.get(id).await?;
    own(actor, id, &task)?;
    Ok(task)
}

async fn orders(actor: &Actor, id: TaskId) -> Result<Orders> {
    let task = own_task(actor, id).await?;
    let repo: Repo = actor.get(task.repo).await?;
    let transcript: Transcript = actor.find(id).await?.unwrap_or_default();
    let queued = task.chats.iter().any(|chat| chat.due && chat.run.is_none());
    let held = queued && history::is_held(&actor.app, actor.org, id.as_str()).await?;
    let chats = task.chats.iter().map(|chat| ChatOrders {
        chat: chat.id,
        provider: chat.provider,
        model: chat.model.clone(),
        due: chat.due && task.open_for_work().is_ok() && (chat.run.is_some() || !held),
        run: chat.run.as_ref().map(|run| run.id),
        cancel: chat.run.as_ref().is_some_and(|run| run.cancelled.is_some()),
        messages: chat.inbox.clone(),
        prompts: chat
            .run
            .iter()
            .flat_map(|run| &run.prompts)
            .map(|prompt| (prompt.id, prompt.answer))
            .collect(),
        progress: transcript.progress(chat.id),
    });
    let settings = repo.settings;
    Ok(Orders {
        task: id,
        chats: chats.collect(),
        repo: RepoOrders { id: task.repo, setup: settings.setup, network: repo.policy.network },
        branch: task.branch,
        base_branch: task.base_branch.or(settings.default_branch.filter(|_| settings.branch_pinned)),
        base: task.base,
        // Putting it away would get in the way of erasing it, or take a checkpoint of nothing.
        archived: task.archived && !task.erased && !task.freed,
        origin: task.fork.map(|fork| fork.origin),
    })
}

async fn remote(actor: &Actor, id: TaskId) -> Result<Remote> {
    let repo: Repo = actor.get(own_task(actor, id).await?.repo).await?;
    crate::pull_requests::remote_of(actor, repo.policy.forge, &repo.settings.source).await
}
