//! The in-process bus, to the worker that lives in the data directory.
//!
//! `serve` runs that worker. Any other command only asks it about checkouts, which needs no server.

use std::{
    collections::HashMap,
    fmt::Display,
    path::{Path, PathBuf},
    str::FromStr,
    sync::{Arc, OnceLock},
};

use agent_runner::{Uplink, Worker};
use anyhow::{Context as _, Result};
use async_trait::async_trait;
use commands::{
    App,
    workers::{Downlink, Wake, offline},
};
use domain::{Failure, OrgId, WorkerId, bus::ServerCall, checkout::CheckoutCall};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::context::{Context, private_dir};

pub struct LocalBus {
    /// Its `dir` holds a directory for each organisation's worker.
    config: agent_runner::Config,
    app: OnceLock<App>,
    workers: Mutex<HashMap<WorkerId, Worker>>,
    /// Cancelled once the worker has said which agents it has.
    pub introduced: CancellationToken,
}

/// The settings of a worker that keeps its files in `dir`.
pub fn worker_config(context: &Context, dir: PathBuf) -> Result<agent_runner::Config> {
    let mut private = vec![context.data.clone(), context.config_file.clone()];
    for file in context.config.linear.iter().flat_map(|entry| entry.files()) {
        private.push(std::path::absolute(file)?);
    }
    private.extend(crate::forges::secret_files(context));
    private.extend(context.database_files().into_iter().filter(|file| !file.starts_with(&context.data)));
    let nats = &context.config.nats;
    private.extend([&nats.key_file, &nats.credentials_file].into_iter().flatten().cloned());
    Ok(agent_runner::Config {
        dir,
        private,
        program: std::env::current_exe().context("cannot find the rivetd program itself")?,
        max_runs: context.config.worker.max_runs.get(),
        confine: context.config.worker.confine,
        agents: context.config.agents(),
    })
}

/// The id that a file holds, which is minted the first time.
pub fn lasting_id<Id: FromStr + Display>(file: &Path, mint: impl FnOnce() -> Id) -> Result<Id> {
    if let Some(dir) = file.parent().filter(|_| !file.exists()) {
        private_dir(dir)?;
        let mut new = tempfile::NamedTempFile::new_in(dir)?;
        std::io::Write::write_all(&mut new, mint().to_string().as_bytes())?;
        new.as_file().sync_all()?;
        new.persist(file)?;
    }
    let id = std::fs::read_to_string(file).ok().and_then(|text| text.parse().ok());
    id.with_context(|| format!("{} does not hold an id", file.display()))
}

impl LocalBus {
    pub fn new(context: &Context) -> Result<Self> {
        let config = worker_config(context, context.data.join("workers"))?;
        Ok(Self {
            config,
            app: OnceLock::new(),
            workers: Mutex::default(),
            introduced: CancellationToken::new(),
        })
    }

    pub fn connect(&self, app: &App) {
        self.app.get_or_init(|| app.clone());
    }

    pub fn id_file(&self, org: OrgId) -> PathBuf {
        self.config.dir.join(org.as_str()).join("id")
    }

    /// The id of the organisation's worker here, which is chosen the first time.
    pub fn identity(&self, org: OrgId) -> Result<WorkerId> {
        lasting_id(&self.id_file(org), commands::mint)
    }

    fn known_identity(&self, org: OrgId) -> Option<WorkerId> {
        std::fs::read_to_string(self.id_file(org)).ok()?.parse().ok()
    }

    /// The worker, if it is the one that lives here.
    pub fn worker(&self, org: OrgId, id: WorkerId) -> Result<Option<Worker>, Failure> {
        let mut workers = self.workers.lock();
        if !workers.contains_key(&id) && self.known_identity(org) == Some(id) {
            let app = self.app.get().expect("it is connected before any use case runs").clone();
            let config =
                agent_runner::Config { dir: self.config.dir.join(org.as_str()), ..self.config.clone() };
            let uplink = LocalUplink { app, org, id, introduced: self.introduced.clone() };
            workers.insert(id, Worker::new(config, Arc::new(uplink))?);
        }
        Ok(workers.get(&id).cloned())
    }
}

#[async_trait]
impl Downlink for LocalBus {
    async fn ask(&self, org: OrgId, worker: WorkerId, call: CheckoutCall) -> Result<Value, Failure> {
        self.worker(org, worker)?.ok_or_else(|| offline(worker))?.answer(call).await
    }

    async fn wake(&self, wake: Wake) {
        self.workers.lock().get(&wake.worker).inspect(|worker| worker.wake(wake.task));
    }

    async fn wake_all(&self) {
        self.workers.lock().values().for_each(Worker::resync);
    }
}

struct LocalUplink {
    app: App,
    org: OrgId,
    id: WorkerId,
    introduced: CancellationToken,
}

#[async_trait]
impl Uplink for LocalUplink {
    async fn call(&self, call: ServerCall) -> Result<Value, Failure> {
        let heartbeat = matches!(call, ServerCall::Heartbeat(_));
        let reply = self.app.serve_worker(self.org, self.id, call).await;
        // Also if it could not be stored: on a full disk, reads are still to be served.
        if heartbeat {
            self.introduced.cancel();
        }
        reply
    }
}
