//! `rivetd worker`

use anyhow::Result;
use commands::admin::{members, workers};
use domain::{Name, WorkerId, worker::Worker};
use serde_json::json;

use super::out::joined;
use crate::{cluster, context::Context};

/// The machines that run agents
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd worker list")]
pub enum Command {
    /// Register a worker, and show its token this once
    #[command(after_help = "Example:\n  rivetd worker register build-1 --label gpu")]
    Register {
        name: String,
        /// What `routing.label` can ask for; repeat it for more
        #[arg(long = "label", value_name = "LABEL")]
        labels: Vec<Name>,
        /// Only this member can run tasks on it
        #[arg(long, value_name = "EMAIL")]
        owner: Option<String>,
    },
    /// Run a registered worker on this machine, until it is stopped
    #[command(
        after_help = "Example:\n  RIVETD_WORKER_TOKEN=rvw_... rivetd worker run --nats-url tls://nats.example.com"
    )]
    Run(cluster::worker::Args),
    /// List the workers
    #[command(after_help = "Example:\n  rivetd worker list")]
    List,
    /// Replace a worker's labels
    #[command(after_help = "Example:\n  rivetd worker label build-1 gpu linux")]
    Label { worker: String, labels: Vec<Name> },
    /// Give a worker no new tasks, and let it finish those it has
    #[command(after_help = "Example:\n  rivetd worker drain build-1")]
    Drain { worker: String },
    /// Give a drained worker tasks again
    #[command(after_help = "Example:\n  rivetd worker resume build-1")]
    Resume { worker: String },
    /// Refuse a worker from its next call on, for good
    #[command(after_help = "Example:\n  rivetd worker revoke build-1")]
    Revoke { worker: String },
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    if let Command::Run(args) = command {
        return cluster::worker::run(args, context).await;
    }
    let caller = &context.operator(None).await?;
    let find = async |name: &str| workers::resolve(caller, name).await;
    let (id, worker): (WorkerId, Worker) = match command {
        Command::Register { name, labels, owner } => {
            let owner = match owner {
                Some(email) => Some(members::resolve(caller, &email).await?),
                None => None,
            };
            let made = workers::register(caller, &name, labels.into_iter().collect(), owner).await?;
            let text = || {
                format!(
                    "Registered {} ({}). Its token, shown this once:\n\n  {}\n\n\
                     Add this to authorization.users in the NATS server's configuration, and reload it:\n\n  {}\n\n\
                     Then, on the worker: RIVETD_WORKER_TOKEN=TOKEN rivetd worker run --nats-url URL",
                    made.name, made.worker_id, made.token, made.nats_user
                )
            };
            return context.out.show(&made, text);
        }
        Command::Run(_) => unreachable!("it opens no store"),
        Command::List => {
            let header = ["ID", "NAME", "STATE", "RUNS", "LABELS", "AGENTS"];
            return context.out.list(
                "workers",
                &commands::workers::list(caller).await?.workers,
                header,
                |worker| {
                    let state = [if worker.online { "online" } else { "offline" }].into_iter();
                    let state = joined(state.chain(worker.draining.then_some("draining")));
                    let (id, runs) =
                        (worker.worker_id.to_string(), format!("{}/{}", worker.runs, worker.max_runs));
                    [id, worker.name.clone(), state, runs, joined(&worker.labels), joined(&worker.providers)]
                },
            );
        }
        Command::Label { worker, labels } => {
            let id = find(&worker).await?;
            (id, workers::label(caller, id, labels.into_iter().collect()).await?)
        }
        Command::Drain { ref worker } | Command::Resume { ref worker } => {
            let id = find(worker).await?;
            (id, workers::drain(caller, id, matches!(command, Command::Drain { .. })).await?)
        }
        Command::Revoke { worker } => {
            let id = find(&worker).await?;
            (id, workers::revoke(caller, id).await?)
        }
    };
    let Worker { name, labels, draining, revoked, .. } = worker;
    let state = match (revoked, draining) {
        (true, _) => "is revoked",
        (_, true) => "takes no new tasks",
        _ => "takes tasks",
    };
    let view =
        json!({ "workerId": id, "name": name, "labels": labels, "draining": draining, "revoked": revoked });
    context.out.show(&view, || format!("{name} ({id}) {state}. Labels: [{}]", joined(&labels)))
}
