//! What goes into the log and what comes out.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{Error, Result};

/// The one event type that the store acts on. Its data has `streams`, a list of names: appending it
/// removes the text of every earlier event in those streams.
pub const TEXT_ERASED: &str = "TextErased";

/// Ends an import from a copy that was made without text, and accounts for all the text missing before it.
/// Only the store appends one, and projectors never see it.
pub const TEXT_OMITTED: &str = "TextOmitted";

const MAX_NAME_BYTES: usize = 512;
pub(crate) const MAX_EVENT_BYTES: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewEvent {
    pub id: Uuid,
    pub kind: String,
    pub version: u32,
    /// Kept to the millisecond.
    pub time: DateTime<Utc>,
    /// A JSON object on one line.
    pub metadata: String,
    /// A JSON object on one line.
    pub data: String,
    /// A JSON value on one line: the part that can be erased.
    pub text: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub position: u64,
    pub stream: String,
    pub revision: u64,
    pub id: Uuid,
    pub kind: String,
    pub version: u32,
    pub time: DateTime<Utc>,
    pub metadata: String,
    pub data: String,
    /// `None` once erased.
    pub text: Option<String>,
}

/// One stream's part of an append. With no events, it only asserts the revision.
#[derive(Clone, Debug)]
pub struct Write {
    pub stream: String,
    pub expected: Expected,
    pub events: Vec<NewEvent>,
}

/// Revisions count from 1, so `Exactly(0)` is a stream that does not exist yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    Any,
    Exactly(u64),
}

/// Commands go ahead of output, so that a flood of output cannot delay a cancel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Command,
    Output,
}

/// Where an organisation's log ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Head {
    pub org: String,
    pub position: u64,
    /// Starts at 1. A restore or an import raises it, since positions may then repeat.
    pub epoch: u64,
    /// The last event's hash, in hex.
    pub hash: String,
}

/// Word that an event has been committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub org: String,
    pub position: u64,
    pub stream: String,
    pub kind: String,
}

impl NewEvent {
    pub(crate) fn bytes(&self) -> usize {
        self.metadata.len() + self.data.len() + self.text.as_ref().map_or(0, String::len)
    }

    /// Refuses what a database or an export could not give back byte for byte.
    pub(crate) fn validate(&self) -> Result<()> {
        validate_name("an event type", &self.kind)?;
        let refuse = |why: &str| Err(Error::Invalid(format!("a {} event {why}", self.kind)));
        if self.bytes() > MAX_EVENT_BYTES {
            return refuse(&format!("is larger than {} MiB", MAX_EVENT_BYTES >> 20));
        }
        if ![&self.metadata, &self.data].iter().all(|json| json.starts_with('{') && is_json_line(json)) {
            return refuse("needs metadata and data that are JSON objects on one line");
        }
        if !self.text.as_deref().is_none_or(is_json_line) {
            return refuse("needs text that is a JSON value on one line");
        }
        if self.kind == TEXT_ERASED && serde_json::from_str::<Erasure>(&self.data).is_err() {
            return refuse("needs `streams`, a list of names, in its data");
        }
        Ok(())
    }

    pub(crate) fn at(self, position: u64, stream: &str, revision: u64) -> Event {
        Event {
            position,
            stream: stream.into(),
            revision,
            id: self.id,
            kind: self.kind,
            version: self.version,
            time: DateTime::from_timestamp_millis(self.time.timestamp_millis()).unwrap_or_default(),
            metadata: self.metadata,
            data: self.data,
            text: self.text,
        }
    }
}

impl Event {
    /// The streams whose earlier text this event erases.
    pub fn erases(&self) -> Vec<String> {
        if self.kind != TEXT_ERASED {
            return Vec::new();
        }
        serde_json::from_str::<Erasure>(&self.data).map(|erasure| erasure.streams).unwrap_or_default()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.metadata.len() + self.data.len() + self.text.as_ref().map_or(0, String::len)
    }
}

#[derive(Deserialize)]
struct Erasure {
    streams: Vec<String>,
}

pub(crate) fn validate_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains('\0') {
        return Err(Error::Invalid(format!("{what} must have 1 to {MAX_NAME_BYTES} bytes and no NUL")));
    }
    Ok(())
}

fn is_json_line(json: &str) -> bool {
    !json.contains('\n')
        && serde_json::from_str::<&RawValue>(json).is_ok_and(|raw| raw.get().len() == json.len())
}
