//! Choosing a worker and an agent for new work.

use domain::{Code, Failure, Name, Via, WorkerId, task::Task, worker::Worker};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::presence::{Presence, fleet, presence};
use crate::{Actor, Caller, OrFail, Result};

/// Queues are compared up to this length.
const LONG_QUEUE: usize = 500;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Routing {
    /// Run on this worker only.
    pub worker_id: Option<WorkerId>,
    /// Run on a worker that has this label.
    pub label: Option<Name>,
}

/// Without a `provider`, the chosen worker's default.
pub(crate) async fn place(
    caller: &Caller,
    routing: Routing,
    provider: Option<Name>,
) -> Result<(WorkerId, Name)> {
    let mut fleet = fleet(caller).await?;
    if let Some(wanted) = routing.worker_id {
        fleet.retain(|(id, ..)| *id == wanted);
        let (_, worker, _) =
            fleet.first().ok_or_else(|| Failure::not_found(format_args!("worker {wanted}")))?;
        usable(caller, wanted, worker)?;
    }
    fleet.retain(|(_, worker, _)| worker.usable_by(caller.user) && !worker.draining);
    fleet.retain(|(_, worker, _)| routing.label.is_none_or(|label| worker.labels.contains(&label)));
    // The command line works while the server is down: what it starts then waits in the queue. So does
    // what a webhook starts, since nobody is there to try again.
    if !matches!(caller.metadata.via, Via::Cli | Via::Webhook)
        || fleet.iter().any(|(.., presence)| presence.is_online())
    {
        fleet.retain(|(.., presence)| presence.is_online());
    }
    if fleet.is_empty() {
        let label = routing.label.map(|label| format!(" with the label {label}")).unwrap_or_default();
        let failure =
            Failure::new(Code::WorkerOffline, format!("no worker{label} that takes your tasks is online"));
        return Err(
            failure.hint("See the list of workers. `rivetd serve` runs one for its own organisation.")
        );
    }

    let mut fit: Vec<_> = fleet
        .iter()
        .filter_map(|(id, _, presence)| Some((*id, ready(presence, provider)?, presence)))
        .collect();
    if fit.len() > 1 {
        let loads =
            futures::future::try_join_all(fit.iter().map(|&(id, _, presence)| load(caller, id, presence)))
                .await?;
        fit = loads
            .into_iter()
            .zip(fit)
            .min_by_key(|&(load, _)| load)
            .map(|(_, least)| least)
            .into_iter()
            .collect();
    }
    let chosen = fit.first().map(|&(worker, provider, _)| (worker, provider));
    let wanted =
        provider.or_else(|| fleet.iter().find_map(|(.., presence)| presence.heartbeat.default_provider));
    chosen.ok_or_else(|| unavailable(wanted, fleet.iter().map(|(.., presence)| presence)))
}

/// Counted in the log, since a burst of tasks comes faster than heartbeats.
async fn load(actor: &Actor, worker: WorkerId, presence: &Presence) -> Result<usize> {
    let tasks = projections::tasks::load(&actor.app.store, actor.org, worker, LONG_QUEUE).await.or_fail()?;
    Ok(presence.load(tasks))
}

/// Whether the caller may set an agent to work in a task, with another provider if one is named.
pub(crate) async fn may_run(caller: &Caller, task: &Task, provider: Option<Name>) -> Result<()> {
    task.open_for_work()?;
    may_use_worker(caller, task).await?;
    if provider.is_some() {
        let presence = presence(caller, task.worker).await?;
        ready(&presence, provider).ok_or_else(|| unavailable(provider, [&presence]))?;
    }
    Ok(())
}

pub(crate) async fn may_use_worker(caller: &Caller, task: &Task) -> Result<()> {
    caller.repo(task.repo).await?;
    usable(caller, task.worker, &caller.get(task.worker).await?)
}

fn usable(caller: &Caller, id: WorkerId, worker: &Worker) -> Result<()> {
    match worker.usable_by(caller.user) {
        true => Ok(()),
        false if worker.revoked => Err(revoked(id)),
        false => Err(Failure::new(
            Code::Forbidden,
            format!("worker {id} runs agents only for the member who owns it"),
        )),
    }
}

pub(super) fn revoked(worker: WorkerId) -> Failure {
    Failure::new(Code::WorkerOffline, format!("worker {worker} has been revoked")).hint("Start a new task.")
}

/// No other agent stands in for a default that is not ready: the code would go to a model that nobody chose.
fn ready(presence: &Presence, wanted: Option<Name>) -> Option<Name> {
    let wanted = wanted.or(presence.heartbeat.default_provider);
    presence.heartbeat.providers.iter().copied().find(|&name| wanted.is_none_or(|wanted| wanted == name))
}

fn unavailable<'a>(wanted: Option<Name>, workers: impl IntoIterator<Item = &'a Presence>) -> Failure {
    let mut ready: Vec<_> =
        workers.into_iter().flat_map(|presence| &presence.heartbeat.providers).map(Name::as_str).collect();
    ready.sort();
    ready.dedup();
    let message = wanted.map_or("no agent is ready on the worker".into(), |name| {
        format!("the agent {name} is not ready on the worker")
    });
    Failure::new(Code::ProviderUnavailable, message).hint(match ready[..] {
        [] => "Install an agent on the worker and log it in; `rivetd doctor` there says how.".into(),
        _ => format!("These are ready: {}.", ready.join(", ")),
    })
}
