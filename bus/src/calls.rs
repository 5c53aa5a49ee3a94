//! A worker's calls to whichever gateway is there.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use domain::{Code, Failure, bus::ServerCall};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

use crate::{Address, Nats, Result, WorkerToken, exchange::Route, unavailable};

const SILENCE: Duration = Duration::from_secs(3);
/// A worker with a long queue makes this many calls at a time.
const CALLS_AT_ONCE: usize = 32;
/// A gateway ignores a worker's knocks beyond these, so that no worker can crowd out the others.
const KNOCKS_AT_ONCE: usize = 512;

/// A call, with the proof of who makes it.
#[derive(Serialize, Deserialize)]
pub struct Signed {
    pub token: String,
    /// Names the worker's folder, which tells two machines with one token apart.
    pub home: Uuid,
    pub call: ServerCall,
}

pub struct Uplink {
    route: Route,
    token: WorkerToken,
    home: Uuid,
    turns: Semaphore,
}

impl Uplink {
    pub fn new(nats: &Nats, token: WorkerToken, home: Uuid) -> Self {
        Self { route: nats.to_gateways(token.address), token, home, turns: Semaphore::new(CALLS_AT_ONCE) }
    }

    pub async fn call(&self, call: ServerCall) -> Result<Value> {
        let _turn = match call {
            ServerCall::Heartbeat(_) => None,
            _ => self.turns.acquire().await.ok(),
        };
        let signed = Signed { token: self.token.reveal().into(), home: self.home, call };
        self.route
            .request(signed)
            .await
            .map_err(|failure| Failure::new(Code::Unavailable, format!("no gateway answers ({failure})")))?
    }
}

impl Nats {
    /// Takes a share of the workers' calls from now on. The future serves them until `stop`, and then finishes
    /// what it has begun.
    pub async fn serve<Serve, Reply>(
        &self,
        stop: CancellationToken,
        serve: Serve,
    ) -> Result<impl Future<Output = ()> + use<Serve, Reply>>
    where
        Serve: FnOnce(Address, Signed) -> Reply + Clone + Send + 'static,
        Reply: Future<Output = Result<Value>> + Send + 'static,
    {
        let knocks = self.client.queue_subscribe("rivetd.up.*.*.open", "gateways".into()).await;
        let (nats, mut knocks) = (self.clone(), knocks.map_err(unavailable)?);
        Ok(async move {
            let (serving, mut busy) = (TaskTracker::new(), Busy::default());
            while let Some(knock) = stop.run_until_cancelled(knocks.next()).await.flatten() {
                let Some(worker) = Address::in_subject(&knock.subject) else { continue };
                let Some(share) = busy.enter(worker) else { continue };
                let (route, serve) = (nats.to_worker(worker, SILENCE), serve.clone());
                serving.spawn(async move {
                    route.respond(&knock.payload, move |signed| serve(worker, signed)).await;
                    drop(share);
                });
            }
            drop(knocks);
            serving.close();
            serving.wait().await;
        })
    }

    pub(crate) fn to_gateways(&self, worker: Address) -> Route {
        let (outgoing, incoming) = (worker.subject("up"), worker.subject("down"));
        Route { nats: self.clone(), outgoing, incoming, silence: SILENCE }
    }
}

/// Counts each worker's calls in hand.
#[derive(Default)]
struct Busy(HashMap<Address, Weak<()>>);

impl Busy {
    fn enter(&mut self, worker: Address) -> Option<Arc<()>> {
        self.0.retain(|_, calls| calls.strong_count() > 0);
        let calls = self.0.entry(worker).or_default();
        let share = calls.upgrade().unwrap_or_default();
        *calls = Arc::downgrade(&share);
        (calls.strong_count() <= KNOCKS_AT_ONCE).then_some(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_that_floods_is_held_back_alone_and_only_while_it_does() {
        let [loud, quiet] =
            ["a.b.org_1.worker_1", "a.b.org_1.worker_2"].map(|at| Address::in_subject(at).unwrap());
        let mut busy = Busy::default();
        let held: Vec<_> = (0..2 * KNOCKS_AT_ONCE).filter_map(|_| busy.enter(loud)).collect();
        assert_eq!(held.len(), KNOCKS_AT_ONCE);
        assert!(busy.enter(quiet).is_some());
        drop(held);
        assert!(busy.enter(loud).is_some());
    }
}
