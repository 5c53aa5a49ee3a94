//! Starting, finding, joining and ending detached sessions.

use std::path::PathBuf;
use std::process::ExitCode;

use agent::session::{Listed, Record};
use agent::{Options, front};
use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::json;

use super::foreground::read_message;
use super::{Choice, Place};
use crate::cli::out;

/// Start a session in the background and return to the shell
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rivetd agent detach review --allow 'cargo test *' -p 'Review the last commit'"
)]
pub struct Detach {
    name: String,
    #[command(flatten)]
    choice: Choice,
    /// Send it this message; `-` reads the message from standard input
    #[arg(short = 'p', long, allow_hyphen_values = true)]
    message: Option<String>,
    /// Do not return, but start the session again if it dies, three times at most
    #[arg(long)]
    supervise: bool,
    /// Do nothing if it was ended with `stop`
    #[arg(long)]
    unless_stopped: bool,
}

impl Detach {
    pub async fn run(&self, place: &Place) -> anyhow::Result<ExitCode> {
        let name = &self.name;
        let session = place.session(name)?;
        if self.unless_stopped && session.was_stopped() {
            return place.tell(
                json!({"name": name, "started": false}),
                &format!("{name} was stopped, and stays so."),
            );
        }
        let message = self.message.as_deref().map(read_message).transpose()?;
        let options = self.choice.options(place, Some(&session))?;
        let supervisor = session.start_supervised(&std::env::current_exe()?, &options).await?;
        let started = supervisor.is_some();
        if let Some(message) = message {
            session.deliver(&message).await?;
        }

        let record = session.record().unwrap_or_default();
        let state = if started { "is running" } else { "was already running, and is unchanged" };
        place.tell(
            json!({"name": name, "started": started, "pid": record.pid, "socket": record.socket, "log": session.log()}),
            &format!("{name} {state}. Join it with: rivetd agent attach {}", shlex::try_quote(name)?),
        )?;
        if self.supervise {
            supervisor.context("only the process that starts a session can supervise it")?.run().await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn attach(place: &Place, name: &str, rpc: bool) -> anyhow::Result<ExitCode> {
    let session = place.session(name)?;
    let down = || {
        format!("no session called {name} runs in this directory: see `rivetd agent agents`, or `detach` it")
    };
    if rpc {
        front::relay(session.connect().await.with_context(down)?).await?;
    } else {
        let (snapshot, agent) = session.join().await?.with_context(down)?;
        front::terminal(agent, Some(snapshot)).await?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn list(place: &Place) -> anyhow::Result<ExitCode> {
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        place.roster.list().await.into_iter().partition(|s| s.record.cwd == place.cwd);
    let shown = here.into_iter().chain(elsewhere.into_iter().filter(|listed| listed.running));
    let header = ["NAME", "PROVIDER", "MODEL", "WRITTEN", "STATE", "DIRECTORY"];
    place.out.list("sessions", &shown.map(Row::from).collect::<Vec<_>>(), header, |row| {
        [
            row.name.clone(),
            row.provider.clone(),
            row.model.clone().unwrap_or("-".into()),
            row.written.map_or("-".into(), out::local),
            if row.running { "running" } else { "stopped" }.into(),
            if row.cwd == place.cwd { ".".into() } else { row.cwd.display().to_string() },
        ]
    })?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
struct Row {
    name: String,
    provider: String,
    model: Option<String>,
    cwd: PathBuf,
    written: Option<DateTime<Utc>>,
    running: bool,
    pid: Option<u32>,
    socket: Option<PathBuf>,
}

impl From<Listed> for Row {
    fn from(Listed { name, record, written, running, .. }: Listed) -> Self {
        let (pid, socket) = if running { (record.pid, record.socket) } else { (None, None) };
        let Record { provider, model, cwd, .. } = record;
        Self { name, provider, model, cwd, written: written.map(Into::into), running, pid, socket }
    }
}

/// Stops one session, or all of them.
pub async fn stop(place: &Place, name: Option<&str>) -> anyhow::Result<ExitCode> {
    let mut stopped = Vec::new();
    if let Some(name) = name {
        let session = place.session(name)?;
        ensure!(session.dir().is_dir(), "there is no session called {name} in this directory");
        stopped.extend(session.stop().await?.then(|| name.to_owned()));
    } else {
        // One that has just died is included, or its supervisor would bring it back.
        let mut sessions = place.roster.list().await;
        sessions.retain(|listed| listed.running || listed.record.socket.is_some());
        let results = futures::future::join_all(sessions.iter().map(|listed| listed.session.stop())).await;
        for (listed, ran) in sessions.into_iter().zip(results) {
            stopped.extend(ran?.then_some(listed.name));
        }
    }
    let text = if stopped.is_empty() {
        "Nothing was running.".into()
    } else {
        format!("Stopped {}.", stopped.join(", "))
    };
    place.tell(json!({"stopped": stopped}), &text)
}

pub async fn delete(place: &Place, name: &str) -> anyhow::Result<ExitCode> {
    let session = place.session(name)?;
    let record =
        session.record().with_context(|| format!("there is no session called {name} in this directory"))?;
    let mut options = Options::new(&place.settings, &record.provider, &place.cwd)?;
    options.inherit_env();
    session.delete(&options).await?;
    place.tell(json!({"deleted": name}), &format!("Deleted {name}."))
}
