//! An agent that lives and dies with this command.

use std::io::{IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use agent::front::{self, Printer, Summary};
use agent::lines::MAX_LINE;
use agent::session::Snapshot;
use agent::{Agent, Outcome, Report, Request};
use anyhow::ensure;
use tokio::signal::unix::{SignalKind, signal};

use super::{Args, Place, misused};

pub async fn run(args: &Args, place: &Place) -> anyhow::Result<ExitCode> {
    if place.out.json && args.print.is_none() && !args.rpc {
        return misused("--json needs --print MESSAGE; for a stream of JSON lines, use --rpc");
    }
    let message = args.print.as_deref().map(read_message).transpose()?;
    let at_terminal = std::io::stdin().is_terminal();
    let conversing = at_terminal && message.is_none() && !args.rpc;
    // It may have been meant as a message.
    if let Some(name) =
        args.name.as_deref().filter(|name| name.contains(' ') && message.is_none() && !args.rpc)
        && place.session(name)?.record().is_none()
    {
        eprintln!("note: {name:?} names a new conversation; to send it as a message, use --print");
    }
    let (agent, model, joined) = open(args, place, at_terminal || args.rpc).await?;
    if joined.is_none() {
        shut_down_on(&agent, [SignalKind::terminate(), SignalKind::hangup()])?;
        shut_down_on(&agent, (!conversing).then(SignalKind::interrupt))?;
    }

    let fine = if let Some(message) = message {
        let printer = if place.out.json { Printer::aside() } else { Printer::answer() };
        let report = front::once(agent, &message, printer, at_terminal).await;
        if place.out.json {
            summarise(args, &place.cwd, model.as_deref(), &report)?;
        }
        matches!(report.outcome, Outcome::Done | Outcome::Limit)
    } else if args.rpc {
        front::rpc(agent).await.map(|()| true)?
    } else if conversing {
        front::terminal(agent, joined).await.map(|()| true)?
    } else {
        front::lines(agent).await?
    };
    Ok(if fine { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn summarise(args: &Args, cwd: &Path, model: Option<&str>, report: &Report) -> anyhow::Result<()> {
    let summary = Summary::new(args.name.as_deref().unwrap_or_default(), cwd, model, report);
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(&summary)?)?)
}

/// The agent and its model, and the snapshot if it is a session that already runs detached.
async fn open(
    args: &Args,
    place: &Place,
    attended: bool,
) -> anyhow::Result<(Agent, Option<String>, Option<Snapshot>)> {
    let session = args.name.as_deref().map(|name| place.session(name)).transpose()?;
    if let Some(session) = &session
        && let Some((snapshot, agent)) = session.join().await?
    {
        ensure!(
            !args.choice.is_given(),
            "this session runs detached: stop it first to change its model or permissions"
        );
        return Ok((agent, snapshot.model.clone(), Some(snapshot)));
    }
    let mut options = args.choice.options(place, session.as_ref())?;
    options.attended = attended;
    let model = options.model.clone();
    let agent = match session {
        Some(session) => session.hold(options).await?,
        None => Agent::spawn(options),
    };
    Ok((agent, model, None))
}

pub fn read_message(given: &str) -> anyhow::Result<String> {
    if given != "-" {
        return Ok(given.into());
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_LINE as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_LINE, "a message may be {} MiB long at most", MAX_LINE >> 20);
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

/// Dying on the spot would leave the turn's processes behind.
fn shut_down_on(agent: &Agent, kinds: impl IntoIterator<Item = SignalKind>) -> std::io::Result<()> {
    for kind in kinds {
        let (mut signal, input) = (signal(kind)?, agent.input.downgrade());
        tokio::spawn(async move {
            signal.recv().await;
            if let Some(input) = input.upgrade() {
                let _ = input.send(Request::Shutdown).await;
            }
        });
    }
    Ok(())
}
