//! `rivetd serve`: the gateway, the reactors and one worker, in one process.

mod connection;
mod http;
mod lock;
mod pace;
mod probes;
mod welcome;

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use commands::{
    DEFAULT_ADDRESS,
    admin::{organizations, repos, workers},
};
use domain::{OrgId, Via};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::repo,
    context::{Context, Opened},
};

/// How long a start waits for the worker to find its agents: longer than their probes can take, since until then
/// every new task would be refused.
const INTRODUCTION: Duration = Duration::from_secs(70);
/// How long a stop waits for calls in flight.
pub const GRACE: Duration = Duration::from_secs(10);

/// Run the server, with a worker inside it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd serve --repo ~/code/shop")]
pub struct Args {
    /// The address to listen on [default: 127.0.0.1:7420]
    #[arg(long, env = "RIVETD_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Add this repository, unless it is known already
    #[arg(long = "repo", value_name = "PATH_OR_URL")]
    repos: Vec<String>,
    /// Run no agents in this process
    #[arg(long)]
    no_worker: bool,
    /// Keep a live copy of every stream in KurrentDB
    #[arg(long, env = "RIVETD_KURRENTDB_URL", hide_env_values = true, value_name = "URL")]
    kurrentdb_url: Option<String>,
    /// Copy free text there too, where `audit erase` cannot reach it
    #[arg(long, env = "RIVETD_KURRENTDB_COPY_TEXT", value_parser = clap::builder::BoolishValueParser::new())]
    kurrentdb_copy_text: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut signalled = std::pin::pin!(stop_signal()?);
    // A start that rebuilds views takes a while, and can be cut off like a crash.
    let (_lock, Opened { ref app, .. }, parts) = tokio::select! {
        started = start(args, context) => started?,
        () = &mut signalled => return Ok(()),
    };
    signalled.await;
    tracing::info!("stopping; agents at work carry on, and their output is picked up at the next start");
    app.stopping.cancel();
    let _ = tokio::time::timeout(GRACE, futures::future::join_all(parts)).await;
    app.close().await;
    Ok(())
}

/// Gives the data directory's lock, and the tasks that end once the app is stopping.
async fn start(args: Args, context: &Context) -> Result<(impl Sized, Opened, Vec<JoinHandle<()>>)> {
    let (lock, instance) = lock::take(context, args.no_worker)?;
    let address =
        args.listen.as_deref().or(context.config.server.listen.as_deref()).unwrap_or(DEFAULT_ADDRESS);
    // Bound first, so that a client that comes early waits instead of being refused.
    let listener = TcpListener::bind(address.trim())
        .await
        .with_context(|| format!("cannot listen on {address} (choose another address with --listen)"))?;
    let kurrentdb = args.kurrentdb_url.as_ref().or(context.config.kurrentdb.url.as_ref());
    let kurrentdb =
        kurrentdb.filter(|url| !url.trim().is_empty()).map(|url| store::KurrentDb::new(url)).transpose()?;

    let opened = context.open_as(instance).await?;
    let app = &opened.app;
    app.settings.pull_requests.connections.clone().map_err(anyhow::Error::msg)?;
    app.settings.linear.check().map_err(anyhow::Error::msg)?;
    let org = match context.org {
        Some(_) => context.organization(app).await?,
        None => {
            // An older organisation may have been imported since, and must not take the worker away.
            let all = app.organization_ids().await?;
            *all.iter().find(|&&org| opened.bus.id_file(org).exists()).unwrap_or(&all[0])
        }
    };
    for source in &args.repos {
        let operator = organizations::operator(app, org, None).await?;
        if repos::with_source(&operator, source).await?.is_none() {
            repo::add_unless_known(&operator, source)
                .await
                .with_context(|| format!("cannot add {source}"))?;
        }
    }

    if let Some((store, kurrentdb)) = Some(app.store.clone()).zip(kurrentdb.clone()) {
        let with_text = args.kurrentdb_copy_text || context.config.kurrentdb.copy_text;
        tokio::spawn(async move { store.copy_to_kurrentdb(&kurrentdb, with_text).await });
    }
    let (nats, outbox) = (opened.links.nats().await?.cloned(), Arc::default());
    let on_nats = opened.links.join(app, (!args.no_worker).then_some(org), Arc::clone(&outbox)).await?;
    let probes = probes::Probes { app: app.clone(), nats, outbox, kurrentdb, gauges: Default::default() };
    let background = tokio::spawn(app.run());
    let worker = if args.no_worker { None } else { start_worker(&opened, org).await? };
    let bound = listener.local_addr()?;
    let serving = tokio::spawn(http::serve(
        listener,
        app.clone(),
        probes.router(),
        http::hosts(&context.config.server, bound),
    ));
    welcome::announce(context, app, org, bound).await?;
    Ok((lock, opened, [serving, background].into_iter().chain(worker).chain(on_nats).collect()))
}

async fn start_worker(Opened { app, bus, .. }: &Opened, org: OrgId) -> Result<Option<JoinHandle<()>>> {
    let id = bus.identity(org)?;
    if workers::register_embedded(&app.actor(org, Via::Server), id).await?.revoked {
        let file = bus.id_file(org);
        tracing::warn!("the built-in worker is revoked; to register a new one, delete {}", file.display());
        return Ok(None);
    }
    let worker = bus.worker(org, id)?.context("the worker's id changed while it was starting")?;
    let (stop, ended) = (app.stopping.clone(), CancellationToken::new());
    let guard = ended.clone().drop_guard();
    let running = tokio::spawn(async move {
        let _guard = guard;
        if let Err(failure) = worker.run(stop).await {
            tracing::error!("the built-in worker stopped: {failure}");
        }
    });
    let _ = tokio::time::timeout(INTRODUCTION, ended.run_until_cancelled(bus.introduced.cancelled())).await;
    Ok(Some(running))
}

/// Resolves at the first SIGINT or SIGTERM from now on.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
