//! A gateway's questions to a worker.

use std::time::Duration;

use domain::checkout::CheckoutCall;
use futures::StreamExt;
use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{Address, Nats, Result, exchange::Route};

/// Short enough for `worker_offline` to reach a client within two seconds.
const SILENCE: Duration = Duration::from_millis(1500);

impl Nats {
    /// The outer error says that the worker cannot be reached. One that is at work may take as long as it needs.
    pub async fn ask(&self, worker: Address, call: CheckoutCall) -> Result<Result<Value>> {
        self.to_worker(worker, SILENCE).request(call).await
    }

    /// Listens as `worker` from now on. The future answers until `stop`, and then finishes what it has begun.
    pub async fn answer<Answer, Reply>(
        &self,
        worker: Address,
        stop: CancellationToken,
        answer: Answer,
    ) -> Result<impl Future<Output = ()> + use<Answer, Reply>>
    where
        Answer: FnOnce(CheckoutCall) -> Reply + Clone + Send + 'static,
        Reply: Future<Output = Result<Value>> + Send + 'static,
    {
        let (nats, mut knocks) = (self.clone(), self.subscribe(worker.subject("down") + ".open").await?);
        Ok(async move {
            let answering = TaskTracker::new();
            while let Some(knock) = stop.run_until_cancelled(knocks.next()).await.flatten() {
                let (route, answer) = (nats.to_gateways(worker), answer.clone());
                answering.spawn(async move { route.respond(&knock.payload, answer).await });
            }
            drop(knocks);
            answering.close();
            answering.wait().await;
        })
    }

    pub(crate) fn to_worker(&self, worker: Address, silence: Duration) -> Route {
        Route {
            nats: self.clone(),
            outgoing: worker.subject("down"),
            incoming: worker.subject("up"),
            silence,
        }
    }
}
