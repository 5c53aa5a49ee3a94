//! What was said in a task, across its conversations.
//!
//! Each event is one entry, and its revision is the entry's `seq`. So the text is stored once, no rebuild can
//! renumber it, and decisions about the task never load it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, ChatId, MessageId, TaskId, Time, task::PromptId};

/// The most bytes in an entry of output. JSON can make text six times as long, and one entry must fit a result.
pub const MAX_ENTRY: usize = 8 * 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// The first or only part of a message to the agent.
    MessageSent {
        chat: ChatId,
        message: MessageId,
        #[serde(default)]
        text: String,
    },
    MessageContinued {
        chat: ChatId,
        message: MessageId,
        #[serde(default)]
        text: String,
    },
    OutputRecorded {
        chat: ChatId,
        kind: Kind,
        prompt: Option<PromptId>,
        /// On the last entry of a worker's report: how far into the session's journal the report reached.
        line: Option<u64>,
        #[serde(default)]
        text: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    User,
    Assistant,
    Tool,
    Prompt,
    Info,
    Error,
    Outcome,
}

/// How much of a conversation's output is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub reports: u64,
    /// The last line of the session's journal that is accounted for.
    pub line: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transcript {
    progress: BTreeMap<ChatId, Progress>,
    /// The conversation of the last entry, and how many in a row it has had.
    pub stretch: Option<(ChatId, u64)>,
}

impl Aggregate for Transcript {
    const CATEGORY: &'static str = "transcript";
    type Id = TaskId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self::default())
    }

    fn apply(&mut self, event: &Event, _: Time) {
        let before = self.stretch.filter(|(chat, _)| *chat == event.chat()).map_or(0, |(_, length)| length);
        self.stretch = Some((event.chat(), before + 1));
        if let &Event::OutputRecorded { chat, line: Some(line), .. } = event {
            let progress = self.progress.entry(chat).or_default();
            *progress = Progress { reports: progress.reports + 1, line };
        }
    }

    fn erased(self, _: TaskId) -> Option<Self> {
        Some(self)
    }
}

impl Transcript {
    pub fn progress(&self, chat: ChatId) -> Progress {
        self.progress.get(&chat).copied().unwrap_or_default()
    }
}

impl Event {
    pub fn message(chat: ChatId, message: MessageId, text: &str) -> impl Iterator<Item = Self> {
        parts(text).enumerate().map(move |(index, text)| match index {
            0 => Self::MessageSent { chat, message, text: text.into() },
            _ => Self::MessageContinued { chat, message, text: text.into() },
        })
    }

    /// A long text continues in further entries.
    pub fn output(
        chat: ChatId,
        kind: Kind,
        prompt: Option<PromptId>,
        text: &str,
    ) -> impl Iterator<Item = Self> {
        parts(text).map(move |text| Self::OutputRecorded {
            chat,
            kind,
            prompt,
            line: None,
            text: text.into(),
        })
    }

    pub fn chat(&self) -> ChatId {
        let (Self::MessageSent { chat, .. }
        | Self::MessageContinued { chat, .. }
        | Self::OutputRecorded { chat, .. }) = self;
        *chat
    }

    pub fn into_entry(self) -> (Kind, String) {
        match self {
            Self::MessageSent { text, .. } | Self::MessageContinued { text, .. } => (Kind::User, text),
            Self::OutputRecorded { kind, text, .. } => (kind, text),
        }
    }
}

fn parts(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let part;
        (part, text) = text.split_at(text.floor_char_boundary(MAX_ENTRY));
        (!part.is_empty()).then_some(part)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_split_between_characters_and_nothing_is_lost() {
        let text = format!("a{}", "\u{1f980}".repeat(MAX_ENTRY));
        let parts: Vec<_> = parts(&text).collect();
        assert_eq!(parts[0].len(), MAX_ENTRY - 3);
        assert!(parts.iter().all(|part| part.len() <= MAX_ENTRY));
        assert_eq!(parts.concat(), text);
    }
}
