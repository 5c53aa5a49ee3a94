//! The session's own process: it journals its agent's events, and serves clients from the journal.

use std::collections::HashSet;
use std::io::Read;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::journal::Journal;
use super::launch::{Greeting, HOST_ARGUMENT, Launch};
use super::socket::Lease;
use super::{Found, Record, Session, peer, private_dir};
use crate::error::Doing;
use crate::process::Family;
use crate::{Agent, AgentEvent, Error, Options, Request, Result, providers};

const BATCH: usize = 1024;
/// How long clients get to read the last lines.
const FAREWELL: Duration = Duration::from_secs(2);

/// Serves a session, if this process was started as one. Call it first in `main`, before any runtime exists.
pub fn run_if_host() -> Option<ExitCode> {
    std::env::args_os().skip(1).eq([HOST_ARGUMENT]).then(|| match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            Greeting::Failed(error.to_string()).send();
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    })
}

fn run() -> Result<()> {
    // Out of reach of the starter's terminal and process group.
    let _ = rustix::process::setsid();
    let mut orders = Vec::new();
    std::io::stdin().read_to_end(&mut orders)?;
    let launch = serde_json::from_slice(&orders).doing(|| "cannot read the session's orders".into())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(launch));
    runtime.shutdown_background();
    result
}

/// What the clients' tasks share.
pub struct Hub {
    pub session: Session,
    pub record: Record,
    pub input: mpsc::Sender<Request>,
    /// `None` once the session has ended.
    pub journal: Mutex<Option<Journal>>,
    /// Ids of the messages that are on their way to the journal.
    pub forwarded: Mutex<HashSet<String>>,
    /// The journal's length. Closes when the session ends.
    pub written: watch::Receiver<u64>,
}

async fn serve(Launch { session, options, idle_exit, .. }: Launch) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let Found::Dead(journal) = session.find(0).await? else {
        Greeting::AlreadyRunning.send();
        return Ok(());
    };
    let lease =
        Lease::bind(&session.socket).await.doing(|| format!("cannot bind {}", session.socket.display()))?;
    let (record, Agent { input, mut events }) = begin(&session, &journal, options, true)?;
    let (publish, written) = watch::channel(journal.summary.bytes);
    let journal = Mutex::new(Some(journal));
    let hub = Arc::new(Hub { session, record, input, journal, forwarded: Mutex::default(), written });
    Greeting::Listening.send();

    let mut peers = JoinSet::new();
    let mut batch = Vec::new();
    let mut idle_since = Some(Instant::now());
    let result = loop {
        let deadline = idle_since.zip(idle_exit).and_then(|(since, limit)| since.checked_add(limit));
        tokio::select! {
            count = events.recv_many(&mut batch, BATCH) => {
                let mut journal = hub.journal.lock();
                let Some(journal) = journal.as_mut().filter(|_| count > 0) else { break Ok(()) };
                if let Err(error) = journal.append(&mut batch) {
                    break Err(error);
                }
                hub.forwarded.lock().retain(|id| !journal.summary.accepted.contains(id));
                idle_since = (!journal.summary.is_busy()).then(Instant::now);
                publish.send_replace(journal.summary.bytes);
            }
            accepted = lease.listener.accept() => match accepted {
                Ok((stream, _)) => drop(peers.spawn(peer::serve(stream, hub.clone()))),
                // Out of descriptors, until a client leaves.
                Err(_) => sleep(Duration::from_millis(50)).await,
            },
            Some(_) = peers.join_next() => {}
            _ = terminate.recv() => hub.shut_down(),
            _ = interrupt.recv() => hub.shut_down(),
            () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                idle_since = None;
                // Straight into the queue, so that no message slips in between this check and the request.
                if hub.forwarded.lock().is_empty() {
                    let _ = hub.input.try_send(Request::Shutdown);
                }
            }
        }
    };

    hub.shut_down();
    while events.recv().await.is_some() {}
    drop(lease);
    hub.journal.lock().take().inspect(Journal::mark_ended);
    drop(publish);
    let _ = timeout(FAREWELL, async { while peers.join_next().await.is_some() {} }).await;
    result
}

impl Hub {
    fn shut_down(&self) {
        // In a task, since the agent may be waiting for its events to be taken.
        let input = self.input.clone();
        tokio::spawn(async move { input.send(Request::Shutdown).await });
    }
}

pub async fn hold(session: &Session, options: Options) -> Result<Agent> {
    private_dir(&session.dir)?;
    let Found::Dead(mut journal) = session.find(0).await? else {
        return Err(Error::new("this session runs detached: attach to it, or stop it first"));
    };
    let (_, Agent { input, events: mut source }) = begin(session, &journal, options, false)?;
    let (forward, events) = mpsc::channel(BATCH);
    tokio::spawn(async move {
        let mut batch = Vec::new();
        let mut recording = true;
        while source.recv_many(&mut batch, BATCH).await > 0 {
            if recording && let Err(error) = journal.append(&mut batch.clone()) {
                recording = false;
                batch.insert(0, AgentEvent::Error { text: format!("{error}; the rest is not recorded") });
            }
            for event in batch.drain(..) {
                let _ = forward.send(event).await;
            }
        }
        journal.mark_ended();
        drop(journal);
    });
    Ok(Agent { input, events })
}

/// Starts the agent where the journal left off.
fn begin(
    session: &Session,
    journal: &Journal,
    mut options: Options,
    listens: bool,
) -> Result<(Record, Agent)> {
    private_dir(&session.state_dir())?;
    options.state_dir = Some(session.state_dir());
    options.resume = journal.summary.resume.get(&options.provider).cloned().or(options.resume);
    let family = Family::new();
    let record = Record::running(&options, listens.then(|| session.socket.clone()), family.mark());
    record.write(&session.dir)?;
    Ok((record, Agent::in_family(providers::of(options.kind), options, family)))
}
