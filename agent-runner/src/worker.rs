//! What the rest of rivetd sees of a worker.

use std::{
    collections::BTreeSet,
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
};

use agent::{Confinement, Options};
use domain::{Code, Failure, Name, TaskId, checkout::CheckoutCall};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    Uplink,
    disk::{self, At, Lock},
    publish::Jobs,
    repository::Repository,
    slots::Slots,
    uplink::Link,
    worktree::Worktree,
};

/// Raised when a release lays out the worker's folder in a way that earlier ones would misread.
const FORMAT: u32 = 1;
/// Each question about a checkout starts processes, so more than this many wait.
const MAX_QUESTIONS: usize = 16;
/// One that has not had its turn by then is refused, well before its asker would give up.
const QUESTION_PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Clone)]
pub struct Config {
    /// The worker's own folder.
    pub dir: PathBuf,
    /// What agents must not reach, such as the server's data folder and configuration file.
    pub private: Vec<PathBuf>,
    /// The `rivetd` program, which hosts sessions.
    pub program: PathBuf,
    pub max_runs: usize,
    /// Whether to confine commands where that is possible.
    pub confine: bool,
    pub agents: agent::Settings,
}

#[derive(Clone)]
pub struct Worker(Arc<Shared>);

pub struct Shared {
    pub(crate) config: Config,
    pub(crate) link: Link,
    pub(crate) slots: Slots,
    /// The ready providers, once they are known.
    pub(crate) providers: watch::Sender<Option<Vec<Name>>>,
    pub(crate) woken: Mutex<BTreeSet<TaskId>>,
    pub(crate) bell: Notify,
    pub(crate) resync: Notify,
    /// Held while a full report is stored, so that floods of output take turns and leave room for the rest.
    pub(crate) bulk: Semaphore,
    questions: Semaphore,
    pub(crate) jobs: Jobs,
}

impl Deref for Worker {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Worker {
    /// Starts nothing.
    pub fn new(mut config: Config, uplink: Arc<dyn Uplink>) -> Result<Self, Failure> {
        if config.max_runs == 0 {
            return Err(Failure::invalid("max_runs must be at least 1"));
        }
        disk::make_dir(&config.dir)?;
        config.dir = config.dir.canonicalize().at(&config.dir)?;
        for path in &mut config.private {
            *path = std::path::absolute(&path).at(path)?;
        }
        if disk::load::<u32>(&config.dir.join("format"))?.is_some_and(|format| format > FORMAT) {
            let message = format!("{} was written by a newer release of rivetd", config.dir.display());
            return Err(Failure::new(Code::Internal, message).hint("Upgrade to use it."));
        }
        Ok(Self(Arc::new(Shared {
            link: Link::new(uplink),
            slots: Slots::new(config.max_runs),
            providers: watch::Sender::new(None),
            woken: Mutex::default(),
            bell: Notify::new(),
            resync: Notify::new(),
            bulk: Semaphore::new(1),
            questions: Semaphore::new(MAX_QUESTIONS),
            jobs: Jobs::new(config.max_runs),
            config,
        })))
    }

    /// Needs no [`Self::run`], and is safe beside another process that runs on the same folder.
    pub async fn answer(&self, call: CheckoutCall) -> Result<Value, Failure> {
        let dir = &self.config.dir;
        match call {
            CheckoutCall::DiffCheckpoint(request) => {
                let _turn = self.question_turn().await?;
                reply(self.diff_checkpoint(&request).await)
            }
            CheckoutCall::EraseTask(request) => reply(self.erase(&request).await),
            CheckoutCall::FreeCheckout(request) => reply(self.free_checkout(&request).await),
            CheckoutCall::MakeCheckout(request) => reply(self.make_checkout(&request).await),
            CheckoutCall::ListChanges(request) => {
                let _turn = self.question_turn().await?;
                reply(Worktree::open(dir, &request.checkout)?.changes(&request).await)
            }
            CheckoutCall::ReadFile(request) => {
                reply(Worktree::open(dir, &request.checkout)?.read_file(*request).await)
            }
            CheckoutCall::Publish(request) => reply(self.publish(*request).await),
        }
    }

    async fn question_turn(&self) -> Result<impl Drop, Failure> {
        let turn = tokio::time::timeout(QUESTION_PATIENCE, self.questions.acquire()).await;
        turn.ok().and_then(Result::ok).ok_or_else(|| {
            Failure::new(Code::Unavailable, "too many questions wait for this worker")
                .hint("Try again shortly.")
        })
    }

    /// The task's orders may have changed.
    pub fn wake(&self, task: TaskId) {
        self.woken.lock().insert(task);
        self.bell.notify_one();
    }

    /// Wake-ups may have been lost.
    pub fn resync(&self) {
        self.resync.notify_one();
    }

    /// Works until `stop`, and leaves agents running. A worker that is revoked meanwhile stops them, since nobody
    /// could see or cancel them any more, and fails with `unauthenticated`.
    pub async fn run(&self, stop: CancellationToken) -> Result<(), Failure> {
        let dir = &self.config.dir;
        let taken =
            || Failure::new(Code::Unavailable, format!("another worker is running in {}", dir.display()));
        let _lock = Lock::try_take(&dir.join("lock"))?.ok_or_else(taken)?;
        disk::make_dir(&dir.join("active"))?;
        if !dir.join("format").exists() {
            disk::save(&dir.join("format"), &FORMAT)?;
        }
        let stop = stop.child_token();
        let attend = async {
            let revoked = self.attend(&stop).await;
            stop.cancel();
            revoked
        };
        match tokio::join!(attend, self.dispatch(&stop)).0 {
            Some(revoked) => {
                if self.link.was_heard() {
                    self.stop_agents().await;
                }
                Err(revoked)
            }
            None => {
                self.say_goodbye().await;
                Ok(())
            }
        }
    }

    /// The agents that are installed and logged in, the default first.
    pub async fn ready_providers(&self) -> Vec<Name> {
        let known = self.providers.borrow().clone();
        if let Some(known) = known { known } else { self.detect().await }
    }

    /// How an agent is started in a checkout.
    pub(crate) fn options(
        &self,
        provider: Name,
        worktree: &Worktree,
        network: bool,
    ) -> Result<Options, Failure> {
        let options = Options::new(&self.config.agents, provider.as_str(), worktree.path());
        let mut options =
            options.map_err(|error| Failure::new(Code::ProviderUnavailable, error.to_string()))?;
        options.confinement =
            Some(self.confinement(&worktree.repository, &worktree.home.join("scratch"), network));
        Ok(options)
    }

    pub(crate) fn confinement(&self, repository: &Repository, scratch: &Path, network: bool) -> Confinement {
        let hidden = self.config.private.iter().chain([&self.config.dir]).cloned().collect();
        let mut confinement = Confinement::new(hidden, vec![repository.git_dir()], scratch.into());
        confinement.network = network;
        if self.config.confine { confinement } else { confinement.unenforced() }
    }
}

pub(crate) fn reply(result: Result<impl Serialize, Failure>) -> Result<Value, Failure> {
    serde_json::to_value(result?).map_err(internal)
}

pub(crate) fn internal(error: impl std::fmt::Display) -> Failure {
    Failure::new(Code::Internal, error.to_string())
}
