//! What a server does on NATS.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use bus::{Address, Nats};
use commands::{App, outbox::Outbox};
use domain::{Aggregate, OrgId, split_stream, task::Task, transcript::Transcript};
use futures::{FutureExt, StreamExt};
use tokio::{sync::broadcast::error::RecvError, task::JoinHandle};

use super::Links;

/// Between pokes, so that a flood of commits costs the other gateways a bounded number of looks.
const POKE_PAUSE: Duration = Duration::from_millis(10);

impl Links {
    /// Serves workers and publishes events until the server is stopping. With `embedded`, it also answers other
    /// gateways for that organisation's worker here.
    pub async fn join(
        self: &Arc<Self>,
        app: &App,
        embedded: Option<OrgId>,
        outbox: Arc<Outbox>,
    ) -> Result<Vec<JoinHandle<()>>> {
        let Some(nats) = self.nats().await?.cloned() else { return Ok(vec![]) };
        let (server, stop) = (app.clone(), &app.stopping);
        let serve = move |from, signed| async move { server.serve_remote(from, signed).await };
        let mut jobs = vec![nats.serve(stop.clone(), serve).await?.boxed()];

        if let Some(org) = embedded {
            let address = Address { org, worker: self.local.identity(org)? };
            if let Some(worker) = self.local.worker(org, address.worker)? {
                jobs.push(super::worker::answer(&nats, address, worker, stop.clone()).await?.boxed());
            }
        }

        let (links, app, pokes) = (self.clone(), app.clone(), nats.pokes().await?);
        let rest = async move {
            let look = pokes.for_each(|()| {
                app.store.poke();
                std::future::ready(())
            });
            let tell = async { tokio::join!(links.wakes.send(&nats), poke_others(&app, &nats), look) };
            tokio::join!(app.stopping.run_until_cancelled(tell), outbox.run(&app, &nats));
        };
        jobs.push(rest.boxed());
        Ok(jobs.into_iter().map(tokio::spawn).collect())
    }
}

/// Spares a call that waits on another gateway the time until that one next looks at the log by itself.
async fn poke_others(app: &App, nats: &Nats) {
    let mut notices = app.store.notices();
    let awaited = |stream: &str| [Task::CATEGORY, Transcript::CATEGORY].contains(&split_stream(stream).0);
    loop {
        match notices.recv().await {
            Err(RecvError::Closed) => return,
            Ok(news) if !news.iter().any(|notice| awaited(&notice.stream)) => {}
            _ => {
                // This poke covers all that is committed by now.
                notices = notices.resubscribe();
                nats.poke().await;
                tokio::time::sleep(POKE_PAUSE).await;
            }
        }
    }
}
