//! Finding entries in a task's transcript stream. The rows hold only `seq` numbers: the text stays in the log.

use std::ops::RangeInclusive;

use domain::{
    Aggregate, ChatId, MessageId, OrgId, TaskId,
    task::PromptId,
    transcript::{self, Transcript},
};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Result, Store, Table, View};

use crate::{Projected, State};

pub(crate) const TABLES: &[&Table] = &[Stretch::TABLE, Parts::TABLE];

/// The first and last of some entries in a row that are one conversation's, keyed by that and the last. It is written
/// when another conversation speaks, so that an entry changes no row but the transcript's own.
#[derive(Serialize, Deserialize)]
struct Stretch(u64, u64);

impl View for Stretch {
    const TABLE: &'static Table = &Table { name: "chat_entries", columns: &[], indexes: &[] };
}

impl Stretch {
    fn key(chat: ChatId, last: u64) -> String {
        format!("{chat}:{last:019}")
    }

    /// The one that the transcript ends with.
    fn open(row: &State<Transcript>) -> Option<(ChatId, Self)> {
        let (chat, length) = row.state.as_ref()?.stretch?;
        Some((chat, Self(row.revision + 1 - length, row.revision)))
    }
}

/// The first and last entry of one message or prompt.
#[derive(Serialize, Deserialize)]
struct Parts(u64, u64);

impl View for Parts {
    const TABLE: &'static Table = &Table { name: "entry_parts", columns: &[], indexes: &[] };
}

/// Something whose words are in the transcript.
#[derive(Clone, Copy)]
pub enum Said {
    Message(MessageId),
    Prompt(ChatId, PromptId),
}

impl Said {
    fn key(self, task: &str) -> String {
        match self {
            Self::Message(message) => format!("{task}:{message}"),
            Self::Prompt(chat, prompt) => format!("{task}:{chat}:{prompt}"),
        }
    }
}

impl Projected for Transcript {
    const TABLE: &'static Table = &Table { name: "transcripts", columns: &[], indexes: &[] };

    fn project_more(task: &str, event: &transcript::Event, stored: &Event, changes: &mut Changes) {
        use transcript::Event::*;

        let (seq, speaker) = (stored.revision, event.chat());
        changes.update_and(task.to_owned(), move |row: &mut Option<State<Self>>, after| {
            if let Some((chat, ended)) = row.as_ref().and_then(Stretch::open).filter(|open| open.0 != speaker)
            {
                after.put(Stretch::key(chat, ended.1), ended);
            }
        });
        let said = match *event {
            MessageSent { message, .. } | MessageContinued { message, .. } => Said::Message(message),
            OutputRecorded { chat, prompt: Some(prompt), .. } => Said::Prompt(chat, prompt),
            OutputRecorded { .. } => return,
        };
        changes.update(said.key(task), move |row: &mut Option<Parts>| {
            *row = Some(Parts(
                row.as_ref().filter(|parts| parts.1 + 1 == seq).map_or(seq, |parts| parts.0),
                seq,
            ));
        });
    }
}

/// The next `limit` entries after `after`, of one conversation or of all.
pub async fn read(
    store: &Store,
    org: OrgId,
    task: TaskId,
    chat: Option<ChatId>,
    after: u64,
    limit: usize,
) -> Result<Vec<Event>> {
    let stream = Transcript::stream(task);
    let Some(chat) = chat else { return store.read_stream(org.as_str(), &stream, after, limit).await };
    let seqs: Vec<u64> =
        stretches(store, org, task, chat, after, limit).await?.flatten().take(limit).collect();
    store.read_revisions(org.as_str(), &stream, &seqs).await
}

/// The `seq` numbers of a conversation's entries after `after`, in at least `limit` stretches if it has so many.
pub async fn stretches(
    store: &Store,
    org: OrgId,
    task: TaskId,
    chat: ChatId,
    after: u64,
    limit: usize,
) -> Result<impl Iterator<Item = RangeInclusive<u64>> + use<>> {
    let mut stretches = vec![];
    // In this order, a stretch that ends meanwhile is found twice, and never missed.
    if let Some(row) = store.get::<State<Transcript>>(org.as_str(), task.as_str()).await? {
        let damaged = || store::Error::Corrupt(format!("an entry of {task} is unreadable"));
        let (speaker, open) = Stretch::open(&row).ok_or_else(damaged)?;
        if after + 1 < open.0 {
            let params = vec![Stretch::key(chat, after).into(), format!("{chat};").into(), limit.into()];
            stretches =
                store.select(org.as_str(), "AND key > ? AND key < ? ORDER BY key LIMIT ?", params).await?;
        }
        if speaker == chat
            && stretches.len() < limit
            && stretches.last().is_none_or(|Stretch(_, last)| *last < open.0)
        {
            stretches.push(open);
        }
    }
    Ok(stretches.into_iter().map(move |Stretch(first, last)| first.max(after + 1)..=last))
}

/// Where the words are, if they were ever said in this task.
pub async fn find(
    store: &Store,
    org: OrgId,
    task: TaskId,
    said: Said,
) -> Result<Option<RangeInclusive<u64>>> {
    Ok(store
        .get::<Parts>(org.as_str(), &said.key(task.as_str()))
        .await?
        .map(|Parts(first, last)| first..=last))
}
