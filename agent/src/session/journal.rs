//! A session's journal: its events, numbered, as the very lines that clients are sent.

use std::collections::{HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Record, private_file};
use crate::error::Doing;
use crate::process::Family;
use crate::{AgentEvent, Error, Outcome, Prompt, Result, TurnOutcome, Usage, wire};

pub const FILE: &str = "journal.jsonl";
/// Pieces of text that are ready together share a line, up to this size.
const MERGED_TEXT: usize = 32 << 10;
const DIED: &str = "the agent's session died in the middle of a turn";
const DISK_FULL: &str = "the agent's session ended in the middle of a turn, and no space is left on its disk";

/// An event and its place in the session. `seq` rises from 1, across restarts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub seq: u64,
    #[serde(flatten)]
    pub event: AgentEvent,
}

/// The journal, locked for writing.
pub struct Journal {
    dir: PathBuf,
    file: File,
    pub summary: Summary,
}

/// What the journal's lines add up to.
#[derive(Default)]
pub struct Summary {
    pub last_seq: u64,
    /// The length of its whole lines.
    pub bytes: u64,
    pub accepted: HashSet<String>,
    pub pending: Vec<Prompt>,
    /// By provider.
    pub resume: HashMap<String, Value>,
    /// The last accepted message, until an outcome covers it.
    unanswered: Option<String>,
    /// Between an outcome and its `turn_ended`.
    ending: bool,
}

impl Summary {
    pub fn is_busy(&self) -> bool {
        self.unanswered.is_some() || self.ending
    }

    fn apply(&mut self, event: &AgentEvent) {
        match event {
            AgentEvent::MessageAccepted { id, .. } => {
                self.accepted.insert(id.clone());
                self.unanswered = Some(id.clone());
            }
            AgentEvent::AskUser(prompt) => self.pending.push(prompt.clone()),
            AgentEvent::PromptClosed { key, .. } => self.pending.retain(|prompt| prompt.key != *key),
            AgentEvent::Resumable { provider, state } => {
                drop(self.resume.insert(provider.clone(), state.clone()))
            }
            AgentEvent::TurnOutcome(turn) => {
                self.unanswered.take_if(|id| turn.last_message.as_ref() == Some(id));
                self.ending = true;
            }
            AgentEvent::TurnEnded => self.ending = false,
            _ => {}
        }
    }

    /// The events that its last writer still owed.
    fn loose_ends(&self, cause: &str) -> Vec<AgentEvent> {
        let withdrawn = |p: &Prompt| AgentEvent::PromptClosed { id: p.id, key: p.key.clone(), allowed: None };
        let mut events: Vec<_> = self.pending.iter().map(withdrawn).collect();
        events.extend(self.ending.then_some(AgentEvent::TurnEnded));
        if self.unanswered.is_some() {
            let turn = TurnOutcome {
                outcome: Outcome::Error,
                message: cause.into(),
                usage: Usage::default(),
                last_message: self.unanswered.clone(),
            };
            events.extend([
                AgentEvent::Error { text: cause.into() },
                AgentEvent::TurnOutcome(turn),
                AgentEvent::TurnEnded,
            ]);
        }
        events
    }
}

impl Journal {
    /// Locks the journal, unless another process has, and clears up after a writer that died.
    pub async fn take(dir: &Path, seen: u64) -> Result<Option<Self>> {
        let path = dir.join(FILE);
        let file = private_file(&path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked.doing(|| format!("cannot lock {}", path.display()))?,
        }
        let mut journal = Self { dir: dir.into(), file, summary: Summary::default() };
        if let Some(mark) = Record::read(dir)?.and_then(|record| record.mark) {
            Family::end_orphans(mark).await;
            journal.mark_ended();
        }
        if journal.file.metadata()?.len() == 0 {
            return Ok(Some(journal));
        }
        let recover = move || {
            journal.load().doing(|| format!("cannot read {}", path.display()))?;
            let mut owed = journal.summary.loose_ends(journal.cause_of_death());
            if !owed.is_empty() {
                // A power cut can take lines that a client has already seen. Their numbers must not be used again.
                journal.summary.last_seq = journal.summary.last_seq.max(seen);
                journal.append(&mut owed)?;
            }
            Ok(Some(journal))
        };
        tokio::task::spawn_blocking(recover).await.map_err(Error::new)?
    }

    /// A session that ran out of space had nowhere to write that down.
    fn cause_of_death(&self) -> &'static str {
        match rustix::fs::fstatvfs(&self.file) {
            Ok(disk) if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 1 << 20 => {
                DISK_FULL
            }
            _ => DIED,
        }
    }

    /// Records that the session's processes are gone. If that fails, they are only looked for once more.
    pub fn mark_ended(&self) {
        if let Ok(Some(record)) = Record::read(&self.dir) {
            let _ = record.ended().write(&self.dir);
        }
    }

    /// Takes the events and writes them at once. What a later decision rests on is synced.
    pub fn append(&mut self, events: &mut Vec<AgentEvent>) -> Result<()> {
        use AgentEvent::*;

        events.dedup_by(|next, merged| match (next, merged) {
            (TextDelta { text: next }, TextDelta { text }) if text.len() + next.len() <= MERGED_TEXT => {
                text.push_str(next);
                true
            }
            _ => false,
        });
        let vital = events.iter().any(|e| matches!(e, MessageAccepted { .. } | Resumable { .. } | TurnEnded));
        let mut lines = Vec::new();
        for event in events.drain(..) {
            self.summary.apply(&event);
            self.summary.last_seq += 1;
            lines.extend(wire::line(&Entry { seq: self.summary.last_seq, event }));
        }
        let written =
            self.file.write_all(&lines).and_then(|()| if vital { self.file.sync_data() } else { Ok(()) });
        written.doing(|| format!("cannot write the journal in {}", self.dir.display()))?;
        self.summary.bytes += lines.len() as u64;
        Ok(())
    }

    /// Passes over damaged lines, and cuts off a last one that was never finished.
    fn load(&mut self) -> std::io::Result<()> {
        let summary = &mut self.summary;
        summary.bytes = scan(&self.file, |line| {
            if let Some((seq, rest)) = numbered(line) {
                summary.last_seq = summary.last_seq.max(seq);
                let bulk =
                    rest.starts_with(br#""event":"text_delta""#) || rest.starts_with(br#""event":"tool_"#);
                if !bulk && let Ok(entry) = serde_json::from_slice::<Entry>(line) {
                    summary.apply(&entry.event);
                }
            }
            true
        })?;
        if self.file.metadata()?.len() > summary.bytes {
            self.file.set_len(summary.bytes)?;
        }
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // Closing is not enough while a child that is about to `exec` shares the descriptor.
        let _ = self.file.unlock();
    }
}

/// Where the first line after `seq` starts.
pub async fn offset_after(dir: &Path, seq: u64) -> std::io::Result<u64> {
    if seq == 0 {
        return Ok(0);
    }
    let file = File::open(dir.join(FILE))?;
    let search = move || scan(&file, |line| numbered(line).is_none_or(|(number, _)| number <= seq));
    tokio::task::spawn_blocking(search).await?
}

/// Visits whole lines for as long as `visit` agrees, and returns their length.
fn scan(file: &File, mut visit: impl FnMut(&[u8]) -> bool) -> std::io::Result<u64> {
    let mut reader = BufReader::with_capacity(64 << 10, file);
    let (mut line, mut length) = (Vec::new(), 0);
    while reader.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") && visit(&line) {
        length += line.len() as u64;
        line.clear();
    }
    Ok(length)
}

/// A line's `seq` and what follows it, without parsing the rest.
fn numbered(line: &[u8]) -> Option<(u64, &[u8])> {
    let line = line.strip_prefix(br#"{"seq":"#)?;
    let comma = line.iter().position(|&byte| byte == b',')?;
    Some((str::from_utf8(&line[..comma]).ok()?.parse().ok()?, &line[comma + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_turns() -> Vec<AgentEvent> {
        let turn = |id: &str| {
            let prompt = Prompt { id: 1, text: "é?".into(), key: id.into(), command: None };
            let (usage, last_message) = (Usage::default(), Some(id.into()));
            [
                AgentEvent::MessageAccepted { id: id.into(), text: "go".into() },
                AgentEvent::AskUser(prompt),
                AgentEvent::PromptClosed { id: 1, key: id.into(), allowed: Some(true) },
                AgentEvent::TextDelta { text: "naïve\n".into() },
                AgentEvent::TurnOutcome(TurnOutcome {
                    outcome: Outcome::Done,
                    message: "".into(),
                    usage,
                    last_message,
                }),
                AgentEvent::TurnEnded,
            ]
        };
        [turn("a"), turn("b")].concat()
    }

    fn entries(dir: &Path) -> Vec<Entry> {
        let text = std::fs::read_to_string(dir.join(FILE)).unwrap();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[tokio::test]
    async fn a_crash_at_any_byte_keeps_every_whole_line_and_closes_the_turn() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path();
        Journal::take(dir, 0).await.unwrap().unwrap().append(&mut two_turns()).unwrap();
        let (whole, all) = (std::fs::read(dir.join(FILE)).unwrap(), entries(dir));

        for cut in 0..=whole.len() {
            std::fs::write(dir.join(FILE), &whole[..cut]).unwrap();
            let journal = Journal::take(dir, 0).await.unwrap().unwrap();
            assert!(!journal.summary.is_busy() && journal.summary.pending.is_empty(), "cut at {cut}");

            let (kept, now) = (whole[..cut].iter().filter(|&&byte| byte == b'\n').count(), entries(dir));
            assert_eq!(now[..kept], all[..kept]);
            assert!(now.iter().map(|entry| entry.seq).eq(1..=now.len() as u64));
            let count = |is: fn(&AgentEvent) -> bool| now.iter().filter(|entry| is(&entry.event)).count();
            let messages = count(|event| matches!(event, AgentEvent::MessageAccepted { .. }));
            assert_eq!(count(|event| matches!(event, AgentEvent::TurnOutcome(_))), messages);
            assert_eq!(count(|event| matches!(event, AgentEvent::TurnEnded)), messages);
        }
    }

    #[tokio::test]
    async fn a_turn_is_closed_after_the_last_line_that_the_client_saw() {
        let temp = tempfile::tempdir().unwrap();
        Journal::take(temp.path(), 0).await.unwrap().unwrap().append(&mut two_turns()[..1].to_vec()).unwrap();
        Journal::take(temp.path(), 7).await.unwrap();
        assert_eq!(entries(temp.path()).iter().map(|entry| entry.seq).collect::<Vec<_>>(), [1, 8, 9, 10]);
    }

    #[tokio::test]
    async fn one_writer_at_a_time_and_none_on_a_newer_format() {
        let temp = tempfile::tempdir().unwrap();
        let first = Journal::take(temp.path(), 0).await.unwrap();
        assert!(Journal::take(temp.path(), 0).await.unwrap().is_none());
        drop(first);
        std::fs::write(temp.path().join("session.json"), r#"{"format":2}"#).unwrap();
        assert!(Journal::take(temp.path(), 0).await.err().unwrap().to_string().contains("newer release"));
    }
}
