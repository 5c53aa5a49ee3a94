//! Detached sessions: an agent in a process of its own, with a journal, behind a unix socket.
//!
//! The journal's lock says who may write, and the socket says who is alive. Whoever gets the lock of a session
//! that died ends its processes and closes its turn, so no reader ever finds a turn that runs for ever.

mod attachment;
mod host;
mod journal;
mod launch;
mod peer;
mod record;
mod roster;
mod socket;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::time::timeout;

pub use attachment::{Attachment, Snapshot};
pub use host::run_if_host;
pub use journal::Entry;
pub use launch::Supervisor;
pub use record::Record;
pub use roster::{Listed, Offspring, Roster};

use self::attachment::Connection;
use self::journal::Journal;
use self::launch::Launch;
use crate::error::Doing;
use crate::{Agent, Error, Options, Request, Result, providers};

/// How long a session may take to answer, or to let go of its journal.
const PATIENCE: Duration = Duration::from_secs(15);

/// Where a session lives, whether or not it runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    dir: PathBuf,
    socket: PathBuf,
}

enum Found {
    Live(Connection),
    /// Its journal, locked and put in order.
    Dead(Journal),
    Absent,
}

impl Session {
    /// The session whose journal, socket and log are in `dir`.
    pub fn at(dir: impl AsRef<Path>) -> Self {
        let dir = std::path::absolute(&dir).unwrap_or_else(|_| dir.as_ref().into());
        Self { socket: dir.join("session.sock"), dir }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn log(&self) -> PathBuf {
        self.socket.with_extension("log")
    }

    /// What the session last ran with. `None` if it never ran.
    pub fn record(&self) -> Option<Record> {
        Record::read(&self.dir).ok().flatten()
    }

    /// Starts the session's process, unless it runs, and returns once it listens. Says whether it was started.
    ///
    /// `program` must call [`run_if_host`] first in its `main`. The session continues the conversation in its
    /// journal, and exits after `idle_exit` without a turn.
    pub async fn start(
        &self,
        program: &Path,
        options: &Options,
        idle_exit: Option<Duration>,
    ) -> Result<bool> {
        let child = Launch::new(self, program, options, idle_exit).first().await?;
        Ok(child.map(|mut child| tokio::spawn(async move { child.wait().await })).is_some())
    }

    /// Like [`start`](Self::start), and returns what starts it again when it dies. `None` if it already ran.
    pub async fn start_supervised(&self, program: &Path, options: &Options) -> Result<Option<Supervisor>> {
        let launch = Launch::new(self, program, options, None);
        Ok(launch.first().await?.map(|child| Supervisor { launch, child }))
    }

    /// Runs the session in this process, with its journal but no socket, for as long as the agent lives.
    pub async fn hold(&self, options: Options) -> Result<Agent> {
        host::hold(self, options).await
    }

    /// Every event after `seq`, each once: the journal, then the live stream while the session runs.
    pub async fn attach(&self, after: u64) -> Result<Attachment> {
        Attachment::open(self, after).await
    }

    /// Whether a process answers its socket. A socket with nobody behind it is removed.
    pub async fn is_running(&self) -> bool {
        self.connect().await.is_some()
    }

    /// A raw connection, which starts with `ready` and the snapshot.
    pub async fn connect(&self) -> Option<UnixStream> {
        match socket::connect(&self.socket).await {
            Some(stream) => Some(stream),
            // It may have been started with another `XDG_RUNTIME_DIR`, as by cron.
            None => socket::connect(&self.record()?.socket.filter(|other| *other != self.socket)?).await,
        }
    }

    /// Asks for the running turn to end. Its outcome, in the stream, says when its processes are gone.
    pub async fn cancel(&self) -> Result<()> {
        match self.find(0).await {
            Ok(Found::Live(mut connection)) => drop(connection.send(&Request::Cancel).await),
            Ok(_) => {}
            // A session that hangs cannot be asked.
            Err(_) => drop(self.stop().await?),
        }
        Ok(())
    }

    /// Ends the session, and returns once it and its processes are gone. Says whether it ran.
    pub async fn stop(&self) -> Result<bool> {
        if self.dir.is_dir() {
            // A full disk must not keep a session from being stopped.
            let _ = private_file(&self.stop_marker());
        }
        let stream = self.connect().await;
        let ran = stream.is_some();
        if let Some(stream) = stream {
            let pid = socket::peer(&stream);
            if timeout(PATIENCE, Connection::new(stream).shut_down()).await.is_err()
                && let Some(pid) = pid
            {
                let _ = kill_process(pid, Signal::KILL);
            }
        }
        self.find(0).await?;
        Ok(ran)
    }

    /// Whether it was last ended by [`stop`](Self::stop), after which nothing starts it unasked.
    pub fn was_stopped(&self) -> bool {
        self.stop_marker().exists()
    }

    pub fn clear_stop(&self) {
        let _ = std::fs::remove_file(self.stop_marker());
    }

    /// Stops the session, and deletes its journal and log and the provider's own transcripts of it.
    pub async fn delete(&self, options: &Options) -> Result<()> {
        self.stop().await?;
        let journal = match self.find(0).await? {
            Found::Absent => return Ok(()),
            Found::Live(_) => {
                return Err(Error::new("the session was started again while it was being deleted"));
            }
            Found::Dead(journal) => journal,
        };
        if let Some(state) = journal.summary.resume.get(&options.provider) {
            // The checkout may be gone by now.
            let cwd = if options.cwd.is_dir() { &options.cwd } else { &self.dir }.clone();
            let options = Options { cwd, state_dir: Some(self.state_dir()), ..options.clone() };
            providers::of(options.kind).forget(&options, state).await?;
        }
        let _ = std::fs::remove_file(self.log());
        std::fs::remove_dir_all(&self.dir).doing(|| format!("cannot delete {}", self.dir.display()))
    }

    /// Connects to the session or takes its journal, waiting out one that is starting or ending.
    /// The lines that close a turn cut short are numbered after `seen`.
    async fn find(&self, seen: u64) -> Result<Found> {
        let started = Instant::now();
        loop {
            if let Some(stream) = self.connect().await {
                let mut connection = Connection::new(stream);
                let greeted = timeout(PATIENCE, connection.greeting()).await;
                if greeted.doing(|| format!("the session at {} does not answer", self.socket.display()))? {
                    return Ok(Found::Live(connection));
                }
            } else if !self.dir.is_dir() {
                return Ok(Found::Absent);
            } else if let Some(journal) = Journal::take(&self.dir, seen).await? {
                return Ok(Found::Dead(journal));
            }
            let holder = self.record().filter(|record| record.pid.is_some() && record.socket.is_none());
            if started.elapsed() > if holder.is_some() { PATIENCE / 10 } else { PATIENCE } {
                let pid = self.record().and_then(|record| record.pid);
                let user = pid.map_or("another process".into(), |pid| format!("process {pid}"));
                return Err(Error::new(format!("the session in {} is in use by {user}", self.dir.display())));
            }
            tokio::time::sleep(started.elapsed().min(Duration::from_millis(200)) / 4).await;
        }
    }

    fn state_dir(&self) -> PathBuf {
        self.dir.join("state")
    }

    fn stop_marker(&self) -> PathBuf {
        self.dir.join("stopped")
    }
}

/// Creates a directory, and those above it, for the owner alone.
pub(crate) fn private_dir(dir: &Path) -> Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    created.doing(|| format!("cannot create {}", dir.display()))
}

/// Opens a file, for the owner alone, to read and to append.
fn private_file(path: &Path) -> Result<std::fs::File> {
    use std::os::unix::fs::OpenOptionsExt;
    let opened = std::fs::File::options().read(true).append(true).create(true).mode(0o600).open(path);
    opened.doing(|| format!("cannot open {}", path.display()))
}
