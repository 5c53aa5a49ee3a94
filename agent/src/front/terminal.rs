//! A plain interactive terminal: the terminal's own line editing, and no screen control.

use std::io::{self, IsTerminal};

use tokio::signal::unix::{SignalKind, signal};

use super::{Printer, Typed};
use crate::lines::{Line, Lines};
use crate::session::Snapshot;
use crate::{Agent, AgentEvent, Prompt, PromptRef, Request};

pub(super) const CHOICES: &str = "Allow? [y]es, [n]o, [a]lways: ";

/// Talks to an agent of this process or, given its snapshot, to a detached session, which outlives this.
pub async fn terminal(mut agent: Agent, joined: Option<Snapshot>) -> io::Result<()> {
    let mut screen = Screen { printer: Printer::conversation(), busy: false, pending: Vec::new() };
    let detached = joined.is_some();
    if let Some(snapshot) = joined {
        screen.catch_up(snapshot);
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut input = Lines::new(tokio::io::stdin());
    let mut reading = true;
    screen.invite();
    loop {
        let typed = tokio::select! {
            event = agent.events.recv() => match event {
                Some(event) => {
                    screen.show(event);
                    continue;
                }
                None => {
                    screen.printer.note("[the session has ended]");
                    return Ok(());
                }
            },
            _ = interrupt.recv() => if screen.busy && reading { Typed::Cancel } else { Typed::Quit },
            line = input.next(), if reading => match (line?, screen.pending.first()) {
                (None, _) if detached && !io::stdin().is_terminal() => {
                    reading = false;
                    continue;
                }
                (None, _) => Typed::Quit,
                (Some(Line::Text(reply)), Some(prompt)) if !reply.starts_with('/') => match answer(prompt, &reply) {
                    Some(request) => {
                        let _ = agent.input.send(request).await;
                        continue;
                    }
                    None => Typed::Nothing,
                },
                (Some(line), _) => Typed::read(line, &mut screen.printer),
            },
        };
        match typed {
            Typed::Message(text) => drop(agent.input.send(text.into()).await),
            Typed::Cancel if screen.busy => drop(agent.input.send(Request::Cancel).await),
            Typed::Quit => break,
            Typed::Cancel | Typed::Nothing => screen.invite(),
        }
    }
    screen.printer.note("");
    if !detached {
        let _ = agent.input.send(Request::Cancel).await;
        agent.close().await;
    }
    Ok(())
}

pub(super) fn answer(prompt: &Prompt, reply: &str) -> Option<Request> {
    let (allow, always) = match reply.trim().to_lowercase().as_str() {
        "y" | "yes" => (true, false),
        "a" | "always" => (true, true),
        "n" | "no" => (false, false),
        _ => return None,
    };
    Some(Request::Permission { id: PromptRef::Key(prompt.key.clone()), allow, always })
}

struct Screen {
    printer: Printer,
    busy: bool,
    /// Only the first is shown, so that it is clear what an answer is for.
    pending: Vec<Prompt>,
}

impl Screen {
    fn catch_up(&mut self, snapshot: Snapshot) {
        for entry in &snapshot.tail {
            match &entry.event {
                AgentEvent::MessageAccepted { text, .. } => self.printer.note(&format!("> {text}")),
                AgentEvent::AskUser(_) => {}
                event => self.printer.event(event),
            }
        }
        (self.busy, self.pending) = (snapshot.busy, snapshot.pending);
    }

    fn show(&mut self, event: AgentEvent) {
        let before = (self.busy, self.pending.first().cloned());
        match event {
            AgentEvent::AskUser(prompt) if self.pending.contains(&prompt) => {}
            AgentEvent::AskUser(prompt) => self.pending.push(prompt),
            AgentEvent::PromptClosed { key, .. } => self.pending.retain(|prompt| prompt.key != key),
            AgentEvent::TurnStarted => self.busy = true,
            AgentEvent::TurnEnded => self.busy = false,
            event => self.printer.event(&event),
        }
        if before != (self.busy, self.pending.first().cloned()) {
            self.invite();
        }
    }

    fn invite(&mut self) {
        if let Some(prompt) = self.pending.first() {
            self.printer.event(&AgentEvent::AskUser(prompt.clone()));
            self.printer.invite(CHOICES);
        } else if !self.busy {
            self.printer.invite("> ");
        }
    }
}
