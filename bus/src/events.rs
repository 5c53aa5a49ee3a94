//! The stream of events for users' own consumers.
//!
//! Each message names the one that must be before it. So a lost message or a second writer makes the rest of a
//! batch fail, and never leaves a gap or a repeat.

use std::time::Duration;

use async_nats::jetstream::{
    message::PublishMessage,
    stream::{self, LastRawMessageErrorKind},
};
use domain::{OrgId, Time, split_stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{Nats, Result, unavailable};

/// A message's JSON. It has no place for an event's free text.
#[derive(Serialize)]
pub struct Published<'a> {
    pub org: OrgId,
    #[serde(flatten)]
    pub mark: Mark,
    pub stream: &'a str,
    pub revision: u64,
    pub id: Uuid,
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub version: u32,
    pub time: Time,
    pub metadata: Option<&'a RawValue>,
    pub data: Option<&'a RawValue>,
}

/// A place in an organisation's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub epoch: u64,
    pub position: u64,
}

/// Good until it fails or [`Self::is_current`] denies it. Then it is to be opened again.
pub struct EventStream {
    nats: Nats,
    stream: stream::Stream,
    last_sequence: u64,
}

impl EventStream {
    pub async fn open(nats: &Nats) -> Result<Self> {
        let config = stream::Config {
            name: "RIVETD_EVENTS".into(),
            subjects: vec!["rivetd.events.>".into()],
            max_age: Duration::from_secs(7 * 24 * 3600),
            ..Default::default()
        };
        let stream = nats.stream(config).await?;
        Ok(Self { nats: nats.clone(), last_sequence: stream.cached_info().state.last_sequence, stream })
    }

    /// Tells this stream from one that was deleted before it.
    pub fn created(&self) -> i128 {
        self.stream.cached_info().created.unix_timestamp_nanos()
    }

    /// Whether it is still the same stream, and ends where this writer left it.
    pub async fn is_current(&self) -> Result<bool> {
        let now = Self::open(&self.nats).await?;
        Ok((now.created(), now.last_sequence) == (self.created(), self.last_sequence))
    }

    /// The organisation's last message that is still kept.
    pub async fn last(&self, org: OrgId) -> Result<Option<Mark>> {
        match self.stream.get_last_raw_message_by_subject(&format!("rivetd.events.{org}.>")).await {
            Ok(message) => Ok(serde_json::from_slice(&message.payload).ok()),
            Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
            Err(error) => Err(unavailable(error)),
        }
    }

    pub async fn publish(&mut self, events: Vec<Published<'_>>) -> Result<()> {
        self.nats.ensure_connected()?;
        let (mut acks, mut previous) = (vec![], None);
        for (event, last_sequence) in events.into_iter().zip(self.last_sequence..) {
            let id = format!("{}.{}.{}", event.org, event.mark.epoch, event.mark.position);
            let (category, kind) = (word(split_stream(event.stream).0), word(event.kind));
            let subject = format!("rivetd.events.{}.{category}.{kind}", event.org);
            let mut message = PublishMessage::build().message_id(&id).expected_last_sequence(last_sequence);
            if let Some(previous) = previous.replace(id) {
                message = message.expected_last_message_id(previous);
            }
            let message = message.payload(self.json(event).into());
            acks.push(self.nats.jetstream.send_publish(subject, message).await.map_err(unavailable)?);
        }
        for ack in acks {
            self.last_sequence = self.last_sequence.max(ack.await.map_err(unavailable)?.sequence);
        }
        Ok(())
    }

    /// Data that no message can hold is left out, so that it does not hold up all that follows.
    fn json(&self, event: Published) -> String {
        let json = |event: &Published| serde_json::to_string(event).expect("an event is plain data");
        let whole = json(&event);
        match whole.len() + 1024 <= self.nats.client.max_payload() {
            true => whole,
            false => json(&Published { data: None, ..event }),
        }
    }
}

/// An imported log may have names that a subject cannot.
fn word(name: &str) -> String {
    let word = name.replace(|char: char| !char.is_ascii_alphanumeric(), "_");
    if word.is_empty() { "_".into() } else { word }
}
