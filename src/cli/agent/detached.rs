//! Starting, finding, joining and ending detached sessions.

use std::process::ExitCode;

use agent::session::Listed;
use agent::{Options, front};
use anyhow::{Context, ensure};
use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::json;

use super::foreground::read_message;
use super::{Choice, Place};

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
        let supervisor = session.start_supervised(&std::env::current_exe()?, &options, None).await?;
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
    let sessions: Vec<_> = here.iter().chain(elsewhere.iter().filter(|listed| listed.running)).collect();
    let written = |listed: &Listed| {
        listed.written.map(|time| DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Secs, true))
    };
    let values = sessions.iter().map(|listed| {
        let (record, running) = (&listed.record, listed.running);
        json!({
            "name": listed.name, "provider": record.provider, "model": record.model, "cwd": record.cwd,
            "written": written(listed), "running": running,
            "pid": record.pid.filter(|_| running), "socket": record.socket.as_ref().filter(|_| running),
        })
    });

    let mut rows = vec![["NAME", "PROVIDER", "MODEL", "WRITTEN", "STATE", "DIRECTORY"].map(String::from)];
    rows.extend(sessions.iter().map(|listed| {
        let record = &listed.record;
        [
            listed.name.clone(),
            record.provider.clone(),
            record.model.clone().unwrap_or("-".into()),
            written(listed).unwrap_or("-".into()),
            if listed.running { "running" } else { "stopped" }.into(),
            if record.cwd == place.cwd { ".".into() } else { record.cwd.display().to_string() },
        ]
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count() + 2).max().unwrap_or(0);
    let line = |row: &[String; 6]| {
        let cells: String =
            row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}", width(at))).collect();
        cells.trim_end().to_owned()
    };
    let table = rows.iter().map(line).collect::<Vec<_>>().join("\n");
    place.tell(
        values.collect(),
        if sessions.is_empty() { "No sessions. Start one with: rivetd agent detach NAME" } else { &table },
    )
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
