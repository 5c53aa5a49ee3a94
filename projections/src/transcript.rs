//! Finding entries in a task's transcript stream. The rows hold only `seq` numbers: the text stays in the log.

use std::ops::RangeInclusive;

use domain::{
    Aggregate, ChatId, MessageId, OrgId, TaskId,
    task::PromptId,
    transcript::{self, Transcript},
};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Result, Store, Table, View};

use crate::Projected;

pub(crate) const TABLES: &[&Table] = &[ChatEntries::TABLE, Parts::TABLE];

/// Which of a block of `seq` numbers are one conversation's, as first and last of each stretch.
#[derive(Default, Serialize, Deserialize)]
struct ChatEntries(Vec<(u64, u64)>);

const BLOCK: u64 = 256;

impl View for ChatEntries {
    const TABLE: &'static Table = &Table { name: "chat_entries", columns: &[], indexes: &[] };
}

fn block_key(chat: ChatId, seq: u64) -> String {
    format!("{chat}:{:017}", seq / BLOCK)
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

        let seq = stored.revision;
        changes.update(block_key(event.chat(), seq), move |row: &mut Option<ChatEntries>| {
            let stretches = &mut row.get_or_insert_default().0;
            match stretches.last_mut() {
                Some((_, last)) if *last + 1 == seq => *last = seq,
                _ => stretches.push((seq, seq)),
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
    // Every block has an entry, but those of the first may all lie before `after`.
    let params = vec![block_key(chat, after).into(), format!("{chat};").into(), (limit as u64 + 1).into()];
    let blocks =
        store.select::<ChatEntries>(org.as_str(), "AND key >= ? AND key < ? ORDER BY key LIMIT ?", params);
    let stretches = blocks.await?.into_iter().flat_map(|block| block.0);
    let seqs: Vec<u64> =
        stretches.flat_map(|(first, last)| first.max(after + 1)..=last).take(limit).collect();
    store.read_revisions(org.as_str(), &stream, &seqs).await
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
