//! What all streams have in common, and how their events are stored.

use std::fmt::{Debug, Display};

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{ChatId, TaskId, Time};

/// The state that one stream's events fold into.
pub trait Aggregate: Clone + Debug + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Streams are named `CATEGORY-ID`. It holds no hyphen.
    const CATEGORY: &'static str;
    type Id: Copy + Display + Send + Sync + 'static;
    /// The stored format: an enum of struct variants. Add variants freely, but never change one that has
    /// been released. All free text goes in a field named `text`, which is stored beside the hashed part and
    /// can be erased or left out of a copy, so it needs `#[serde(default)]`.
    type Event: Clone + Debug + Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static;

    /// The state before `first` is applied, or `None` if no stream begins with such an event.
    fn start(first: &Self::Event, at: Time) -> Option<Self>;

    fn apply(&mut self, event: &Self::Event, at: Time);

    /// Whether an intent still waits for its outcome, so that a reactor or a worker has something to do.
    fn unfinished(&self) -> bool {
        false
    }

    /// What is left of the state of a task's stream once the task is erased. It must not depend on any text, since
    /// a replay folds the events without theirs.
    fn erased(self, _task: TaskId) -> Option<Self> {
        None
    }

    /// The one conversation that an event concerns. Only a request about that one, or about none, can cause it.
    fn conversation(_event: &Self::Event) -> Option<ChatId> {
        None
    }

    fn evolve(state: &mut Option<Self>, event: &Self::Event, at: Time) {
        if state.is_none() {
            *state = Self::start(event, at);
        }
        if let Some(state) = state {
            state.apply(event, at);
        }
    }

    fn stream(id: Self::Id) -> String {
        format!("{}-{id}", Self::CATEGORY)
    }
}

/// A stream's category and id.
pub fn split_stream(stream: &str) -> (&str, &str) {
    stream.split_once('-').unwrap_or((stream, ""))
}

/// An event as it is stored: its type, the JSON that is hashed, and the JSON that can be erased.
#[derive(Debug, PartialEq)]
pub struct Encoded<S = String> {
    pub kind: S,
    pub version: u32,
    pub data: S,
    pub text: Option<S>,
}

const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
#[error("{kind} version {version} cannot be read: {reason}")]
pub struct Unreadable {
    kind: String,
    version: u32,
    reason: String,
}

impl Encoded {
    pub fn new(event: &impl Serialize) -> Self {
        let variant = match serde_json::to_value(event) {
            Ok(Value::Object(variant)) => variant.into_iter().next(),
            _ => None,
        };
        let Some((kind, Value::Object(mut data))) = variant else {
            unreachable!("every event is a struct variant, as the test of their schemas checks")
        };
        let text = data.shift_remove("text").filter(|text| !text.is_null()).map(|text| text.to_string());
        data.retain(|_, value| !value.is_null());
        Self { kind, version: VERSION, data: Value::Object(data).to_string(), text }
    }
}

impl<S: AsRef<str>> Encoded<S> {
    pub fn decode<E: DeserializeOwned>(&self) -> Result<E, Unreadable> {
        let (kind, data) = (self.kind.as_ref(), self.data.as_ref());
        let unreadable = |reason: String| Unreadable { kind: kind.into(), version: self.version, reason };
        if self.version != VERSION {
            return Err(unreadable("a newer release wrote it".into()));
        }
        // Spliced as text: going through a `Value` would triple the cost of a replay.
        let whole = match (&self.text, data.strip_suffix('}')) {
            (Some(text), Some(open)) => {
                let comma = if open == "{" { "" } else { "," };
                [r#"{""#, kind, r#"":"#, open, comma, r#""text":"#, text.as_ref(), "}}"].concat()
            }
            _ => [r#"{""#, kind, r#"":"#, data, "}"].concat(),
        };
        serde_json::from_str(&whole).map_err(|error| unreadable(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{testing::id, transcript::Event};

    fn message(text: &str) -> Event {
        Event::MessageSent { chat: id(1), message: id(2), text: text.into() }
    }

    #[test]
    fn free_text_is_kept_apart_and_comes_back() {
        let event = message("caf\u{e9} \"}\0");
        let stored = Encoded::new(&event);
        assert_eq!(stored.kind, "MessageSent");
        assert!(!stored.data.contains("caf"));
        assert_eq!(stored.decode::<Event>().unwrap(), event);
    }

    #[test]
    fn an_erased_event_still_reads() {
        let erased = Encoded { text: None, ..Encoded::new(&message("secret")) };
        assert_eq!(erased.decode::<Event>().unwrap(), message(""));
    }

    #[test]
    fn an_unknown_version_or_type_is_unreadable() {
        let newer = Encoded { version: 2, ..Encoded::new(&message("")) };
        assert!(newer.decode::<Event>().unwrap_err().to_string().contains("newer release"));
        let other = Encoded { kind: "MessageShouted".into(), ..Encoded::new(&message("")) };
        assert!(other.decode::<Event>().unwrap_err().to_string().contains("unknown variant"));
    }
}
