//! Between the server and a session: messages and answers go one way, and the journal the other.

use std::{collections::HashSet, time::Duration};

use agent::{AgentEvent, Prompt, PromptRef, Request, session::Entry};
use domain::{
    Digest, Failure, MessageId,
    bus::{End, GetMessage, Item, Started},
    task::{Outcome, PromptId},
    transcript::Kind,
};

use super::{Run, Upset, entries, reporter::PIECE};
use crate::worker::internal;

/// A finished agent stays this long for a follow-up. After that the next message resumes it from its journal.
const IDLE_EXIT: Duration = Duration::from_secs(120);
/// A session may exit just as a message reaches it.
const TRIES: usize = 3;
const SEND_PATIENCE: Duration = Duration::from_secs(20);
/// An agent can print far faster than the log stores, and a cancel must not wait for all of that. This is about a
/// million tokens, which only a runaway program gets ahead by.
const MAX_AFTER_CANCEL: usize = 4 << 20;
const MAX_PROMPT: usize = 2 * PIECE;
const NICENESS: i32 = 10;

/// What one incarnation of the session has been given.
#[derive(Default)]
struct Given {
    message: Option<MessageId>,
    answers: HashSet<PromptId>,
}

/// Lowers a session's priority, so that busy agents cannot keep the server from hearing a cancel. It is only a wish.
fn give_way(pid: u32) {
    if let Some(process) = rustix::process::Pid::from_raw(pid as i32) {
        _ = rustix::process::setpriority_process(Some(process), NICENESS);
        // Linux may share the processors between sessions first, whatever their processes' priority.
        _ = std::fs::write(format!("/proc/{pid}/autogroup"), NICENESS.to_string());
    }
}

impl Run {
    pub(super) async fn converse(&mut self) -> Result<End, Upset> {
        for _ in 0..TRIES {
            if self.seen().chat().cancel {
                return Err(Upset::Cancelled);
            }
            self.start_session().await?;
            self.attach().await?;
            let mut given = Given { message: self.activity.accepted, ..Given::default() };
            self.follow_orders(&mut given).await?;
            self.worker.link.call(Started(self.fence)).await.map_err(Upset::Stale)?;
            while let Some(attachment) = &mut self.attachment {
                tokio::select! {
                    biased;
                    Ok(()) = self.orders.changed() => self.follow_orders(&mut given).await?,
                    entry = attachment.next(), if !self.reporter.is_pressing() => match entry.map_err(internal)? {
                        Some(entry) => if let Some(end) = self.take(entry).await.map_err(Upset::Stale)? {
                            return Ok(end);
                        },
                        None => self.attachment = None,
                    },
                    () = self.reporter.due() => self.reporter.flush().await.map_err(Upset::Stale)?,
                }
            }
        }
        let log = self.chat.session().log();
        Err(internal(format!("the agent's session keeps ending before its turn; see {}", log.display()))
            .into())
    }

    /// Ends the session and all that the run started, and reports what the agent had said. If its turn had already
    /// ended well, that outcome stands.
    pub(super) async fn halt(&mut self, mut end: End) -> Result<End, Failure> {
        self.family.end_all().await;
        if self.attachment.is_none() && self.activity.sent.is_some() {
            _ = self.attach().await;
        }
        self.send(Request::Cancel).await;
        let chat = self.chat.clone();
        let limit = (end.outcome == Outcome::Cancelled).then(|| self.reporter.flushed() + MAX_AFTER_CANCEL);
        let drain = async {
            let mut first_left_out = None;
            while let Some(attachment) = &mut self.attachment {
                let Ok(Some(entry)) = attachment.next().await else { break };
                let seq = entry.seq;
                let is_outcome = matches!(entry.event, AgentEvent::TurnOutcome(_));
                if !is_outcome && limit.is_some_and(|limit| self.reporter.flushed() > limit) {
                    first_left_out.get_or_insert(seq);
                    continue;
                }
                let Some(turn) = self.take(entry).await? else { continue };
                (end.consumed, end.text.model) = (turn.consumed, turn.text.model);
                end.usage += turn.usage;
                if turn.consumed == self.activity.sent {
                    if matches!(turn.outcome, Outcome::Done | Outcome::Limit) {
                        (end.outcome, end.text.reason) = (turn.outcome, turn.text.reason);
                    }
                    break;
                }
                self.reporter.advance(seq, 0);
            }
            if let Some(seq) = first_left_out {
                let note = format!(
                    "The agent was far ahead of the transcript when it was cancelled. The rest of its output is \
                     only in its session's journal on the worker, from line {seq}."
                );
                self.reporter.output(Kind::Info, &note);
            }
            // A session waits for its readers before it exits.
            self.attachment = None;
            Ok(())
        };
        let (stopped, drained) = tokio::join!(chat.stop(), drain);
        if let Err(failure) = stopped {
            self.reporter.output(Kind::Error, &format!("The agent could not be stopped: {failure}"));
        }
        drained.map(|()| end)
    }

    pub(super) fn start_session(&self) -> impl Future<Output = Result<(), Failure>> + use<> {
        let (seen, worker, session) = (self.seen(), self.worker.clone(), self.chat.session());
        let options = worker.options(seen.chat().provider, &self.worktree, seen.orders.repo.network);
        async move {
            let mut options = options?;
            options.model = seen.chat().model.clone().or(options.model);
            if session.start(&worker.config.program, &options, Some(IDLE_EXIT)).await.map_err(internal)? {
                session.record().and_then(|record| record.pid).into_iter().for_each(give_way);
            }
            Ok(())
        }
    }

    async fn attach(&mut self) -> Result<(), Failure> {
        let (after, _) = self.reporter.position();
        self.attachment = Some(self.chat.session().attach(after).await.map_err(internal)?);
        Ok(())
    }

    async fn follow_orders(&mut self, given: &mut Given) -> Result<(), Upset> {
        let seen = self.seen();
        let orders = seen.chat();
        if orders.cancel {
            return Err(Upset::Cancelled);
        }
        self.hold_slot();
        for (prompt, answer) in orders.prompts.iter().filter_map(|&(prompt, answer)| Some((prompt, answer?)))
        {
            if given.answers.insert(prompt) {
                if let Some(&command) = self.activity.asked.get(&prompt).filter(|_| answer.always) {
                    self.chat.set_standing_answer(command, answer.allow)?;
                }
                self.answer(prompt.as_str(), answer.allow).await;
            }
        }
        let last = orders.messages.iter().position(|&message| Some(message) == given.message);
        for &message in &orders.messages[last.map_or(0, |last| last + 1)..] {
            let text = self.worker.link.call(GetMessage { task: self.fence.task, message }).await?;
            (given.message, self.activity.sent) = (Some(message), orders.messages.last().copied());
            self.chat.mark_active(&self.activity)?;
            self.send(Request::UserMessage { text, id: Some(message.to_string()) }).await;
        }
        Ok(())
    }

    /// Accounts for one line of the journal. Returns the end of a turn that belongs to this run.
    async fn take(&mut self, Entry { seq, event }: Entry) -> Result<Option<End>, Failure> {
        match event {
            AgentEvent::TextDelta { text } => {
                let (mut rest, mut pieces, (_, stored)) = (&*text, 0, self.reporter.position());
                while !rest.is_empty() {
                    self.reporter.flush_if_full().await?;
                    let piece;
                    (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE));
                    pieces += 1;
                    if pieces > stored {
                        self.reporter.stream(Kind::Assistant, piece);
                        self.reporter.advance(seq - 1, pieces);
                    }
                }
            }
            AgentEvent::MessageAccepted { id, .. } => {
                if let Some(message) = id.parse().ok().filter(|id| self.seen().chat().messages.contains(id)) {
                    self.activity.accepted = Some(message);
                    // Without this, a successor only sends the message again.
                    _ = self.chat.mark_active(&self.activity);
                }
            }
            AgentEvent::AskUser(prompt) => self.ask(prompt).await?,
            AgentEvent::PromptClosed { key, allowed, .. } => {
                if let Ok(prompt) = key.parse() {
                    self.activity.asked.remove(&prompt);
                    _ = self.chat.mark_active(&self.activity);
                    self.reporter.push(Item::PromptClosed { prompt });
                    let fate =
                        allowed.map_or("Withdrawn", |allowed| if allowed { "Allowed" } else { "Denied" });
                    self.reporter.output(Kind::Info, &format!("{fate} (prompt {prompt})."));
                    self.hold_slot();
                }
            }
            AgentEvent::TurnOutcome(turn) => {
                let end = entries::end(turn);
                // Any other is the late end of a turn that was abandoned.
                if end.consumed.is_some_and(|last| self.seen().chat().messages.contains(&last)) {
                    self.reporter.end_at(seq);
                    return Ok(Some(end));
                }
            }
            event => {
                entries::of(&event).into_iter().for_each(|(kind, text)| self.reporter.output(kind, &text))
            }
        }
        self.reporter.advance(seq, 0);
        self.reporter.flush_if_full().await.map(|()| None)
    }

    async fn ask(&mut self, Prompt { text, key, command, .. }: Prompt) -> Result<(), Failure> {
        let command = Digest::of(command.as_ref().unwrap_or(&text));
        let (allow, why) = match (self.chat.standing_answer(command), key.parse()) {
            (Some(allow), _) => (allow, "Answered as before"),
            (None, Ok(prompt)) if text.len() <= MAX_PROMPT => {
                if text.len() > PIECE {
                    self.reporter.flush().await?;
                }
                self.activity.asked.insert(prompt, command);
                _ = self.chat.mark_active(&self.activity);
                self.reporter.push(Item::PromptOpened { prompt, text });
                self.hold_slot();
                return Ok(());
            }
            // Nobody should approve what they were shown only a part of.
            _ => (false, "Too long to show to a person"),
        };
        self.reporter.output(Kind::Info, &format!("{why}: {}", crate::text::condense(&text, 1000)));
        self.answer(&key, allow).await;
        Ok(())
    }

    /// A run that waits for a person holds no slot.
    fn hold_slot(&mut self) {
        self.slot.set(self.activity.asked.is_empty());
    }

    async fn answer(&mut self, key: &str, allow: bool) {
        self.send(Request::Permission { id: PromptRef::Key(key.into()), allow, always: false }).await;
    }

    /// If the session is gone, its stream ends too, and says what became of the turn.
    async fn send(&mut self, request: Request) {
        if let Some(attachment) = &mut self.attachment
            && tokio::time::timeout(SEND_PATIENCE, attachment.send(request)).await.is_err()
        {
            self.attachment = None;
        }
    }
}
