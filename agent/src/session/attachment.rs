//! A client's end of a session.

use std::collections::HashSet;
use std::io::{self, SeekFrom};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tokio::fs::File;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::{Entry, Found, Session, journal};
use crate::lines::{Line, Lines};
use crate::{Agent, AgentEvent, Error, Prompt, Request, Result, wire};

/// What a client that arrives in the middle of things is told, right after `ready`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename = "snapshot")]
pub struct Snapshot<T = Entry> {
    pub busy: bool,
    /// The latest events.
    pub tail: Vec<T>,
    pub pending: Vec<Prompt>,
    /// The live stream goes on after this.
    pub last_seq: u64,
    pub provider: String,
    pub model: Option<String>,
    pub cwd: PathBuf,
}

/// A session's events in order, and the way to send it requests.
pub struct Attachment {
    session: Session,
    last: u64,
    source: Source,
}

#[derive(Deserialize)]
struct Heard {
    /// Absent from what is meant for this client alone.
    seq: Option<u64>,
    #[serde(flatten)]
    event: AgentEvent,
}

enum Source {
    Live(Connection),
    /// A task, so that putting a dead session in order goes on when `next` is cancelled.
    Recovering(JoinHandle<Result<Source>>),
    Journal(Lines<File>),
    Ended,
}

impl Attachment {
    pub(super) async fn open(session: &Session, after: u64) -> Result<Self> {
        let source = match session.find(after).await? {
            Found::Live(mut connection) => {
                connection.resume(after).await;
                Source::Live(connection)
            }
            Found::Dead(_) => read_journal(session, after).await?,
            Found::Absent => Source::Ended,
        };
        Ok(Self { session: session.clone(), last: after, source })
    }

    /// Whether the session's process was there when last heard from.
    pub fn is_live(&self) -> bool {
        matches!(self.source, Source::Live(_))
    }

    /// A message is safe once its [`AgentEvent::MessageAccepted`] comes. If the stream ends first, start the
    /// session and send it again with the same id.
    pub async fn send(&mut self, request: Request) -> io::Result<()> {
        match &mut self.source {
            Source::Live(connection) => connection.send(&request).await,
            _ => Err(io::Error::new(io::ErrorKind::NotConnected, "the session is not running")),
        }
    }

    /// The next event, or `None` after the last one of a session that has ended. Cancel-safe.
    pub async fn next(&mut self) -> io::Result<Option<Entry>> {
        while let Some(Heard { seq, event }) = self.hear().await? {
            if let Some(seq) = seq {
                return Ok(Some(Entry { seq, event }));
            }
        }
        Ok(None)
    }

    async fn hear(&mut self) -> io::Result<Option<Heard>> {
        loop {
            let line = match &mut self.source {
                Source::Live(connection) => connection.line().await,
                Source::Journal(lines) => text(lines.next().await?),
                Source::Recovering(task) => {
                    let recovered = task.await;
                    self.source = Source::Ended;
                    self.source = recovered?.map_err(io::Error::other)?;
                    continue;
                }
                Source::Ended => return Ok(None),
            };
            match line.map(|line| serde_json::from_str::<Heard>(&line)) {
                Some(Ok(heard)) if heard.seq.is_none_or(|seq| seq > self.last) => {
                    self.last = heard.seq.unwrap_or(self.last);
                    return Ok(Some(heard));
                }
                // Seen before, or cut off by the session's death.
                Some(_) => {}
                None if self.is_live() => {
                    let (session, last) = (self.session.clone(), self.last);
                    self.source = Source::Recovering(tokio::spawn(async move {
                        match session.find(last).await? {
                            Found::Absent => Ok(Source::Ended),
                            _ => read_journal(&session, last).await,
                        }
                    }));
                }
                None => self.source = Source::Ended,
            }
        }
    }

    /// Relays between the session and an [`Agent`]'s channels, until its input closes and its messages are answered.
    async fn relay(mut self, mut requests: mpsc::Receiver<Request>, events: mpsc::Sender<AgentEvent>) {
        let mut open = true;
        // Sent and not yet accepted; accepted since the first of those, and not yet answered.
        let (mut sent, mut unanswered) = (HashSet::new(), Vec::new());
        loop {
            tokio::select! {
                request = requests.recv(), if open => match request.filter(|request| *request != Request::Finish) {
                    Some(mut request) => {
                        if let Request::UserMessage { id, .. } = &mut request {
                            sent.insert(id.get_or_insert_with(wire::new_message_id).clone());
                        }
                        let _ = self.send(request).await;
                    }
                    None if sent.is_empty() && unanswered.is_empty() => return,
                    None => open = false,
                },
                heard = self.hear() => {
                    let Ok(Some(Heard { seq, event })) = heard else { return };
                    match &event {
                        // It was sent before, and starts no turn now.
                        AgentEvent::MessageAccepted { id, .. } if seq.is_none() => _ = sent.remove(id),
                        AgentEvent::MessageAccepted { id, .. } if sent.remove(id) || !unanswered.is_empty() => {
                            unanswered.push(id.clone());
                        }
                        AgentEvent::TurnOutcome(turn) => {
                            let last = unanswered.iter().position(|id| turn.last_message.as_ref() == Some(id));
                            unanswered.drain(..last.map_or(0, |last| last + 1));
                        }
                        _ => {}
                    }
                    let at_rest = event == AgentEvent::TurnEnded || seq.is_none();
                    let done = at_rest && !open && sent.is_empty() && unanswered.is_empty();
                    if events.send(event).await.is_err() || done {
                        return;
                    }
                }
            }
        }
    }
}

impl Session {
    /// Sends a running session a message, and returns once that is in its journal.
    pub async fn deliver(&self, text: &str) -> Result<()> {
        let id = wire::new_message_id();
        if let Some((_, mut agent)) = self.join().await? {
            let _ = agent.input.send(Request::UserMessage { text: text.into(), id: Some(id.clone()) }).await;
            while let Some(event) = agent.events.recv().await {
                if matches!(event, AgentEvent::MessageAccepted { id: accepted, .. } if accepted == id) {
                    return Ok(());
                }
            }
        }
        Err(Error::new("the session ended before it took the message"))
    }

    /// Puts a running session behind the same channels as an agent of this process. `None` if it does not run.
    /// The prompts that wait are its first events. Dropping the channels changes nothing for the session.
    pub async fn join(&self) -> Result<Option<(Snapshot, Agent)>> {
        let Some(stream) = self.connect().await else { return Ok(None) };
        let mut connection = Connection::new(stream);
        connection.greeting().await;
        let line = connection.line().await.ok_or_else(|| Error::new("the session has just ended"))?;
        let snapshot: Snapshot = serde_json::from_str(&line)?;
        let attachment =
            Attachment { session: self.clone(), last: snapshot.last_seq, source: Source::Live(connection) };
        let ((input, requests), (emit, events)) = (mpsc::channel(64), mpsc::channel(256));
        let pending = snapshot.pending.clone();
        tokio::spawn(async move {
            for prompt in pending {
                let _ = emit.send(AgentEvent::AskUser(prompt)).await;
            }
            attachment.relay(requests, emit).await
        });
        Ok(Some((snapshot, Agent { input, events })))
    }
}

async fn read_journal(session: &Session, after: u64) -> Result<Source> {
    let mut file = File::open(session.dir.join(journal::FILE)).await?;
    file.seek(SeekFrom::Start(journal::offset_after(&session.dir, after).await?)).await?;
    Ok(Source::Journal(Lines::with_limit(file, usize::MAX)))
}

/// A session's own lines have no limit, since it has already bounded what went into them.
fn text(line: Option<Line>) -> Option<String> {
    line.map(|line| if let Line::Text(text) = line { text } else { String::new() })
}

pub(super) struct Connection {
    lines: Lines<OwnedReadHalf>,
    writer: OwnedWriteHalf,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { lines: Lines::with_limit(reader, usize::MAX), writer }
    }

    /// Reads `ready`. A session that is just dying accepts a connection, but does not greet.
    pub async fn greeting(&mut self) -> bool {
        self.line().await.is_some()
    }

    pub async fn send(&mut self, request: &Request) -> io::Result<()> {
        if *request == Request::Finish {
            return self.writer.shutdown().await;
        }
        self.writer.write_all(&wire::line(request)).await
    }

    pub async fn shut_down(mut self) {
        let _ = self.send(&Request::Shutdown).await;
        while self.line().await.is_some() {}
    }

    /// Skips to where the stream goes on after `seq`, or to its end.
    async fn resume(&mut self, after: u64) {
        let _ = self.send(&Request::Resume { after }).await;
        while self.line().await.is_some_and(|line| !line.starts_with(r#"{"event":"resumed""#)) {}
    }

    /// A broken connection is the same as a closed one: either way the journal has the rest.
    async fn line(&mut self) -> Option<String> {
        text(self.lines.next().await.ok()?)
    }
}
