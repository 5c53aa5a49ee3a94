//! Registering workers and taking them out of service.

use std::collections::BTreeSet;

use bus::{Address, WorkerToken};
use domain::{
    Digest, Failure, Name, UserId, WorkerId,
    organization::Event::WorkersChanged,
    worker::{Event, Identity, Worker},
};
use serde::Serialize;

use super::{amend_roll, pick, same};
use crate::{Actor, Caller, Result, input, mint};

/// The only time that the token is seen.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Registered {
    pub worker_id: WorkerId,
    pub name: String,
    pub token: String,
    /// For `authorization.users` in the NATS server's configuration.
    pub nats_user: serde_json::Value,
}

async fn current(actor: &Actor) -> Result<Vec<(WorkerId, Worker)>> {
    let mut workers = actor.all::<Worker>().await?;
    workers.retain(|(_, worker)| !worker.revoked);
    Ok(workers)
}

/// By name or id.
pub async fn resolve(actor: &Actor, wanted: &str) -> Result<WorkerId> {
    Ok(pick("worker", wanted, current(actor).await?, |worker| &worker.name)?.0)
}

pub async fn register(
    caller: &Caller,
    name: &str,
    labels: BTreeSet<Name>,
    owner: Option<UserId>,
) -> Result<Registered> {
    caller.require_owner()?;
    let (worker_id, name) = (mint(), input::line("name", name)?);
    let token = WorkerToken::new(&super::secret("rvw_").0, Address { org: caller.org, worker: worker_id });
    let hash = Digest::of(token.reveal());
    let event =
        &Event::WorkerRegistered { owner, labels, text: Identity { name: name.clone(), hash: Some(hash) } };
    let wanted = &name;
    caller
        .transact(|tx| async move {
            amend_roll(caller, &tx, WorkersChanged { worker: worker_id }).await?;
            if current(caller).await?.iter().any(|(_, other)| same(&other.name, wanted)) {
                return Err(Failure::invalid(format!("there is already a worker called {wanted:?}")));
            }
            tx.create::<Worker>(worker_id).emit([event.clone()]);
            Ok(())
        })
        .await?;
    Ok(Registered { worker_id, name, token: token.reveal().into(), nats_user: token.nats_user() })
}

/// Registers the worker inside `serve` under the id that its directory bears, unless that is done.
pub async fn register_embedded(actor: &Actor, id: WorkerId) -> Result<Worker> {
    actor
        .transact(|tx| async move {
            let mut worker = tx.load::<Worker>(id).await?;
            if worker.state.is_none() {
                amend_roll(actor, &tx, WorkersChanged { worker: id }).await?;
                let others = current(actor).await?;
                let names =
                    (1..).map(|number| if number == 1 { "local".into() } else { format!("local-{number}") });
                let name =
                    names.into_iter().find(|name| others.iter().all(|(_, other)| !same(&other.name, name)));
                let text = Identity { name: name.unwrap_or_default(), hash: None };
                worker.emit([Event::WorkerRegistered { owner: None, labels: BTreeSet::new(), text }]);
            }
            worker.into_state()
        })
        .await
}

pub async fn label(caller: &Caller, id: WorkerId, labels: BTreeSet<Name>) -> Result<Worker> {
    amend(caller, id, |worker| worker.label(labels.clone())).await
}

pub async fn drain(caller: &Caller, id: WorkerId, draining: bool) -> Result<Worker> {
    amend(caller, id, |worker| worker.drain(draining)).await
}

pub async fn revoke(caller: &Caller, id: WorkerId) -> Result<Worker> {
    amend(caller, id, Worker::revoke).await
}

async fn amend(caller: &Caller, id: WorkerId, decide: impl Fn(&Worker) -> Option<Event>) -> Result<Worker> {
    caller.require_owner()?;
    caller.decide(id, |worker| Ok(decide(worker))).await
}
