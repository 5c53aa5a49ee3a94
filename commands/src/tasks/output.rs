//! Reading a transcript, and waiting for more of it.

use std::time::Duration;

use domain::{
    Aggregate, ChatId, Code, Failure, TaskId, Time,
    task::Status,
    transcript::{self, Kind, Transcript},
};
use projections::transcript::Said;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Actor, Caller, OrFail, Result, fit::BUDGET, input};

pub const MAX_WAIT: Duration = Duration::from_secs(50);

/// Entries are fetched this many at a time, so that large ones are not read only to be dropped.
const FETCH: usize = 128;

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Task(TaskId),
    Chat(ChatId),
}

#[derive(Clone, Copy, Debug)]
pub struct OutputQuery {
    pub source: Source,
    pub after_seq: u64,
    pub limit: Option<u64>,
    pub wait: Duration,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    pub worktree_id: TaskId,
    pub entries: Vec<Entry>,
    /// Pass it as `afterSeq` to get only what is new.
    pub last_seq: u64,
    /// More entries are there already.
    pub has_more: bool,
    /// Of the task, or of the conversation if you named one.
    pub status: Status,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub seq: u64,
    pub chat_id: ChatId,
    pub kind: Kind,
    pub text: String,
    #[serde(serialize_with = "quickly")]
    #[schemars(with = "Time")]
    pub at: Time,
}

/// The most that an entry takes in a list, besides its number, its conversation and its text.
const FRAME: &str = r#"{"seq":,"chatId":"","kind":"assistant","text":,"at":"+262142-01-01T00:00:00.000Z"},"#;

/// The same text as chrono's own way, which passes each character through two formatters.
fn quickly<S: serde::Serializer>(time: &Time, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
}

pub async fn output(caller: &Caller, query: OutputQuery) -> Result<Output> {
    let limit = input::limit(query.limit, 50, 500)?;
    // The log counts in signed 64-bit numbers.
    let after = query.after_seq.min(i64::MAX as u64 - 1);
    let (task, chat) = match query.source {
        Source::Task(task) => (task, None),
        Source::Chat(chat) => (caller.task_of(chat).await?.0, Some(chat)),
    };
    if query.wait.is_zero() {
        return page(caller, task, chat, after, limit).await;
    }

    let mut watch = caller.app.watch(task);
    let deadline = tokio::time::Instant::now() + query.wait.min(MAX_WAIT);
    loop {
        let page = page(caller, task, chat, after, limit).await?;
        if !page.entries.is_empty() || page.status.is_final() || page.status.needs_a_person() {
            return Ok(page);
        }
        let changed = tokio::time::timeout_at(deadline, watch.changed());
        if caller.app.stopping.run_until_cancelled(changed).await != Some(Ok(())) {
            return Ok(page);
        }
        caller.still_admitted().await?;
    }
}

async fn page(caller: &Caller, id: TaskId, chat: Option<ChatId>, after: u64, limit: usize) -> Result<Output> {
    // The status is read first, so that a final one never comes before the entries that led to it.
    let task = caller.task(id).await?;
    let status = chat.map_or_else(|| task.status(), |chat| task.chat_status(chat));
    let mut page = Output { worktree_id: id, entries: vec![], last_seq: after, has_more: false, status };
    let mut used = 0;
    loop {
        let likely_to_fit = ((BUDGET - used) * page.entries.len()).checked_div(used).unwrap_or(FETCH);
        let wanted = FETCH.min(likely_to_fit.min(limit - page.entries.len()) + 1);
        let events =
            projections::transcript::read(&caller.app.store, caller.org, id, chat, page.last_seq, wanted);
        let events = events.await.or_fail()?;
        for event in &events {
            let entry = Entry::new(event)?;
            // The log has the text as JSON, so there is no need to write it out in order to measure it.
            let text = event.text.as_deref().unwrap_or(r#""""#);
            let size = FRAME.len()
                + entry.seq.max(1).ilog10() as usize
                + 1
                + entry.chat_id.as_str().len()
                + text.len();
            debug_assert!(crate::fit::json_len(&entry) < size);
            used += size;
            if page.entries.len() == limit || used > BUDGET {
                return Ok(Output { has_more: true, ..page });
            }
            page.last_seq = entry.seq;
            page.entries.push(entry);
        }
        if events.len() < wanted {
            return Ok(page);
        }
    }
}

/// That of the transcript's latest entry.
pub async fn last_seq(caller: &Caller, id: TaskId) -> Result<u64> {
    caller.task(id).await?;
    Ok(caller.view::<projections::State<Transcript>>(id.as_str()).await?.map_or(0, |row| row.revision))
}

/// The whole text of a message or prompt.
pub(crate) async fn words(actor: &Actor, task: TaskId, said: Said) -> Result<String> {
    let store = &actor.app.store;
    let seqs = projections::transcript::find(store, actor.org, task, said).await.or_fail()?;
    let seqs: Vec<u64> = seqs.ok_or_else(|| Failure::not_found("that message"))?.collect();
    let events =
        store.read_revisions(actor.org.as_str(), &Transcript::stream(task), &seqs).await.or_fail()?;
    events.iter().map(|event| Ok(Entry::new(event)?.text)).collect()
}

impl Entry {
    pub fn new(stored: &store::Event) -> Result<Self> {
        let event: transcript::Event = projections::decode(stored).map_err(|error| {
            Failure::new(Code::Internal, format!("entry {} is damaged: {error}", stored.revision))
        })?;
        let chat_id = event.chat();
        let (kind, text) = event.into_entry();
        Ok(Self { seq: stored.revision, chat_id, kind, text, at: stored.time })
    }

    /// Whose text it is, and of which kind.
    pub fn voice(&self) -> (ChatId, Kind) {
        (self.chat_id, self.kind)
    }

    /// Its voice, if the next entry in that voice goes on with the same text, perhaps in the middle of a word.
    /// Answers are cut as they stream, and any other text where it has filled an entry.
    pub fn open_end(&self) -> Option<(ChatId, Kind)> {
        (self.kind == Kind::Assistant || self.text.len() + 4 > transcript::MAX_ENTRY).then(|| self.voice())
    }
}
