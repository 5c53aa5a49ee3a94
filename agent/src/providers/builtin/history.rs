//! The conversation as the model sees it, in no vendor's format, and its file.
//!
//! Invariant: every call is followed by its result before anything else is said. Models refuse any other order.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Doing;
use crate::wire::line;
use crate::{Error, Result};

pub const BYTES_PER_TOKEN: u64 = 4;
const FILE: &str = "history.jsonl";
const VERSION: u32 = 1;

/// The stored format: a header, then one of these a line. Add fields only with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    User {
        text: String,
    },
    Assistant {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        calls: Vec<Call>,
        /// Anthropic's signed reasoning blocks, which it wants back unchanged.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        thinking: Vec<Value>,
        /// The `reasoning_content` of chat completions, which DeepSeek and Kimi want back.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reasoning: Option<String>,
    },
    Result {
        id: String,
        ok: bool,
        text: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// An object or, if the model wrote something else, its text.
    pub input: Value,
    /// Its `extra_content`, in which Gemini signs its reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Value>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
}

#[derive(Default)]
pub struct History {
    messages: Vec<Message>,
    /// Ids of the calls that have no result yet.
    unanswered: Vec<String>,
    file: Option<(PathBuf, File)>,
}

impl History {
    /// Continues the conversation kept in `dir`. Without a directory it lives in memory.
    pub fn open(dir: Option<&Path>) -> Result<Self> {
        let Some(dir) = dir else { return Ok(Self::default()) };
        let path = dir.join(FILE);
        Self::load(dir, &path).doing(|| format!("cannot open {}", path.display()))
    }

    fn load(dir: &Path, path: &Path) -> Result<Self> {
        std::fs::create_dir_all(dir)?;
        let mut file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)?;
        let mut stored = Vec::new();
        file.read_to_end(&mut stored)?;
        // A crash in mid-write leaves a last line without its end.
        stored.truncate(memchr::memrchr(b'\n', &stored).map_or(0, |end| end + 1));
        let mut lines = stored.split_inclusive(|&byte| byte == b'\n');
        let header = lines.next().map(serde_json::from_slice::<Header>).transpose()?;
        if header.as_ref().is_some_and(|header| header.version > VERSION) {
            return Err(Error::new("a newer release wrote it"));
        }
        file.set_len(stored.len() as u64)?;
        if header.is_none() {
            file.write_all(&line(&Header { version: VERSION }))?;
        }
        let mut history = Self::default();
        lines
            .filter_map(|line| serde_json::from_slice(line).ok())
            .try_for_each(|message| history.push(message))?;
        history.file = Some((path.to_owned(), file));
        Ok(history)
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn push(&mut self, message: Message) -> Result<()> {
        match &message {
            Message::Result { id, .. } => match self.unanswered.iter().position(|open| open == id) {
                Some(index) => drop(self.unanswered.remove(index)),
                None => return Ok(()),
            },
            Message::Assistant { text, calls, .. } if text.trim().is_empty() && calls.is_empty() => {
                return Ok(());
            }
            Message::Assistant { calls, .. } => {
                self.close_calls()?;
                self.unanswered.extend(calls.iter().map(|call| call.id.clone()));
            }
            Message::User { .. } => self.close_calls()?,
        }
        if let Some((path, file)) = &mut self.file {
            file.write_all(&line(&message)).doing(|| format!("cannot write {}", path.display()))?;
        }
        self.messages.push(message);
        Ok(())
    }

    /// Ends a turn: answers the calls that it left open, and syncs the file.
    pub fn settle(&mut self) -> Result<()> {
        self.close_calls()?;
        Ok(self.file.as_ref().map_or(Ok(()), |(_, file)| file.sync_data())?)
    }

    /// Puts a compacted conversation in place of this one, in one step.
    pub fn replace(&mut self, messages: Vec<Message>) -> Result<()> {
        if let Some((path, file)) = &mut self.file {
            let mut draft = tempfile::Builder::new().append(true).tempfile_in(path.with_file_name(""))?;
            draft.write_all(&line(&Header { version: VERSION }))?;
            messages.iter().try_for_each(|message| draft.write_all(&line(message)))?;
            draft.as_file().sync_data()?;
            *file = draft.persist(path).map_err(Error::new)?;
        }
        self.messages = messages;
        Ok(())
    }

    /// Drops all that models said of their reasoning. Says whether there was any.
    pub fn forget_reasoning(&mut self) -> Result<bool> {
        let mut plain = self.messages.clone();
        for message in &mut plain {
            if let Message::Assistant { calls, thinking, reasoning, .. } = message {
                (*thinking, *reasoning) = Default::default();
                calls.iter_mut().for_each(|call| call.extra = None);
            }
        }
        if plain == self.messages { Ok(false) } else { self.replace(plain).map(|()| true) }
    }

    fn close_calls(&mut self) -> Result<()> {
        let text = "Interrupted. It may have run in part, or not at all.";
        let open = self.unanswered.clone();
        open.into_iter().try_for_each(|id| self.push(Message::Result { id, ok: false, text: text.into() }))
    }
}

impl Message {
    /// Never blank, which a model would refuse in this and every later request.
    pub fn user(text: String) -> Self {
        Self::User { text: if text.trim().is_empty() { "(an empty message)".into() } else { text } }
    }
}

/// A rough count of the tokens in some messages.
pub fn tokens(messages: &[Message]) -> u64 {
    let bytes = |message: &Message| match message {
        Message::User { text } | Message::Result { text, .. } => text.len(),
        Message::Assistant { text, calls, .. } => {
            text.len() + calls.iter().map(|call| call.input.to_string().len()).sum::<usize>()
        }
    };
    messages.iter().map(|message| (bytes(message) as u64).div_ceil(BYTES_PER_TOKEN)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"version":1}
{"role":"user","text":"café"}
{"role":"assistant","text":"","calls":[{"id":"a","name":"Bash","input":{"command":"ls"}}]}
{"role":"result","id":"a","ok":true,"text":"a.txt"}
{"role":"assistant","text":"Done."}
"#;

    #[test]
    fn a_file_cut_at_any_byte_opens_and_goes_on() {
        let dir = tempfile::tempdir().unwrap();
        for cut in 0..=STORED.len() {
            let kept = &STORED.as_bytes()[..cut];
            std::fs::write(dir.path().join(FILE), kept).unwrap();
            let mut history = History::open(Some(dir.path())).unwrap();
            history.push(Message::user("next".into())).unwrap();

            let whole = kept.iter().filter(|&&byte| byte == b'\n').count().saturating_sub(1);
            let interrupted = matches!(history.messages().get(2), Some(Message::Result { ok: false, .. }));
            assert_eq!(interrupted, whole == 2, "cut at {cut}");
            assert_eq!(history.messages().len(), whole + usize::from(interrupted) + 1, "cut at {cut}");
            assert_eq!(History::open(Some(dir.path())).unwrap().messages(), history.messages());
        }
    }

    #[test]
    fn a_newer_file_is_refused_and_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        let newer = "{\"version\":2}\nanything";
        std::fs::write(dir.path().join(FILE), newer).unwrap();
        assert!(History::open(Some(dir.path())).err().unwrap().to_string().contains("newer release"));
        assert_eq!(std::fs::read_to_string(dir.path().join(FILE)).unwrap(), newer);
    }
}
