//! `rivetd worker run`: a worker on a machine of its own. It opens no store.

use std::{path::PathBuf, sync::Arc};

use agent_runner::{Uplink, Worker};
use anyhow::{Context as _, Result};
use async_trait::async_trait;
use bus::{Address, Nats, WorkerToken};
use domain::{Failure, bus::ServerCall};
use futures::StreamExt;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    context::Context,
    local::{lasting_id, worker_config},
    server::{GRACE, stop_signal},
};

const TOKEN: &str = "RIVETD_WORKER_TOKEN";

#[derive(clap::Args)]
pub struct Args {
    /// Read the token from this file, instead of from RIVETD_WORKER_TOKEN
    #[arg(long, env = "RIVETD_WORKER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let token: WorkerToken = match &args.token_file {
        Some(file) => {
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
        }
        None => std::env::var(TOKEN)
            .with_context(|| format!("set {TOKEN} to what `rivetd worker register` printed")),
    }?
    .parse()?;
    anyhow::ensure!(context.config.nats.url.is_some(), "name the NATS server with --nats-url");
    let (signalled, address) = (stop_signal()?, token.address);
    let nats = Nats::connect(&context.config.nats, Some(&token)).await?;

    context.secure_data()?;
    let mut config = worker_config(context, context.data.join("workers").join(address.worker.as_str()))?;
    config.private.extend(args.token_file);
    let home = lasting_id(&config.dir.join("home"), uuid::Uuid::new_v4)?;
    let (accepted, stop) = (CancellationToken::new(), CancellationToken::new());
    let uplink = Remote { uplink: bus::Uplink::new(&nats, token, home), accepted: accepted.clone() };
    let worker = Worker::new(config, Arc::new(uplink))?;

    let wakes = nats.wakes(address).await?.for_each(|task| {
        task.map_or_else(|| worker.resync(), |task| worker.wake(task));
        std::future::ready(())
    });
    let mut answering = None;
    let attend = async {
        // Until then it may be a second machine with this token, which must not answer for the first.
        accepted.cancelled().await;
        answering = Some(tokio::spawn(answer(&nats, address, worker.clone(), stop.clone()).await?));
        tracing::info!(worker = %address.worker, "the server has accepted this worker");
        context.out.show(&json!({ "workerId": address.worker }), String::new)?;
        std::future::pending::<Result<()>>().await
    };
    let until_signalled = async {
        signalled.await;
        tracing::info!("stopping; agents at work carry on, and their output is picked up at the next start");
        stop.cancel();
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        ended = worker.run(stop.clone()) => ended?,
        failed = attend => failed?,
        () = until_signalled => return Ok(()),
        () = wakes => anyhow::bail!("the connection to NATS was closed"),
    }
    _ = tokio::time::timeout(GRACE, futures::future::join_all(answering)).await;
    Ok(())
}

pub(super) async fn answer(
    nats: &Nats,
    address: Address,
    worker: Worker,
    stop: CancellationToken,
) -> Result<impl Future<Output = ()> + use<>, Failure> {
    nats.answer(address, stop, move |call| async move { worker.answer(call).await }).await
}

struct Remote {
    uplink: bus::Uplink,
    accepted: CancellationToken,
}

#[async_trait]
impl Uplink for Remote {
    async fn call(&self, call: ServerCall) -> Result<Value, Failure> {
        self.uplink.call(call).await.inspect(|_| self.accepted.cancel())
    }
}
