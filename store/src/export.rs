//! An organisation's log as JSON Lines, with everything that its hashes cover.

use std::borrow::Cow;
use std::io::{BufWriter, Write};

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::chain::Record;
use crate::event::validate_name;
use crate::{Error, NewEvent, Result, Store, log};

impl Store {
    /// Writes one line for each event, and gives their number.
    pub async fn export(&self, org: &str, out: impl Write + Send + 'static) -> Result<u64> {
        self.export_with_progress(org, out, |_, _| ()).await
    }

    pub async fn export_with_progress(
        &self,
        org: &str,
        out: impl Write + Send + 'static,
        progress: impl Fn(u64, u64) + Send + Sync + 'static,
    ) -> Result<u64> {
        let org = org.to_owned();
        self.long(move |_, conn, job| {
            let (mut out, mut events) = (BufWriter::with_capacity(256 << 10, out), 0);
            log::scan(conn, job, &org, |page, head| {
                for record in &page {
                    let line = Line::of(&org, head.epoch, record)?;
                    serde_json::to_writer(&mut out, &line).map_err(std::io::Error::from)?;
                    out.write_all(b"\n")?;
                    events += 1;
                }
                progress(events, head.position.max(events));
                Ok(())
            })?;
            out.flush()?;
            Ok(events)
        })
        .await
    }
}

/// One event of an export. `metadata`, `data` and `text` are the stored bytes.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Line<'a> {
    /// The version of this line's form and of the hash.
    pub format: u32,
    #[serde(borrow)]
    pub org: Cow<'a, str>,
    /// Only on the first line, and outside the hash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
    pub position: u64,
    #[serde(borrow)]
    pub stream: Cow<'a, str>,
    pub revision: u64,
    pub id: Uuid,
    #[serde(borrow, rename = "type")]
    pub kind: Cow<'a, str>,
    pub version: u32,
    #[serde(serialize_with = "milliseconds")]
    pub time: DateTime<Utc>,
    #[serde(borrow)]
    pub metadata: &'a RawValue,
    /// Always there, except in KurrentDB, where it is the event's own data.
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    pub data: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub text: Option<&'a RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salt: Option<Hex<16>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Hex<32>>,
    pub hash: Hex<32>,
}

/// A line that has been read back.
pub(crate) struct Entry {
    pub org: String,
    pub epoch: Option<u64>,
    pub record: Record,
}

impl<'a> Line<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Line<'a>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        let line = serde_json::from_slice::<Line>(bytes);
        let format = line
            .as_ref()
            .map(|line| line.format)
            .or_else(|_| serde_json::from_slice(bytes).map(|line: Versioned| line.format));
        match format {
            Ok(format @ 2..) => {
                Err(Error::Invalid(format!("it has format {format}, which needs a newer rivetd")))
            }
            Ok(0) => Err(Error::Invalid("there is no format 0".into())),
            _ => line.map_err(|error| Error::Invalid(error.to_string())),
        }
    }

    pub fn into_entry(self) -> Result<Entry> {
        let event = NewEvent {
            id: self.id,
            kind: self.kind.into(),
            version: self.version,
            time: self.time,
            metadata: self.metadata.get().into(),
            data: self.data.map_or("", RawValue::get).into(),
            text: self.text.map(|text| text.get().into()),
        };
        event.validate()?;
        validate_name("a stream's name", &self.stream)?;
        let event = event.at(self.position, &self.stream, self.revision);
        if event.time != self.time {
            return Err(Error::Invalid("its time is finer than a millisecond".into()));
        }
        let (salt, digest) = (self.salt.map(|hex| hex.0), self.digest.map(|hex| hex.0));
        Ok(Entry {
            org: self.org.into(),
            epoch: self.epoch,
            record: Record { event, salt, digest, hash: self.hash.0 },
        })
    }

    pub fn of(org: &'a str, epoch: u64, record: &'a Record) -> Result<Line<'a>> {
        let event = &record.event;
        let raw = |json: &'a str| {
            serde_json::from_str(json)
                .map_err(|_| Error::Corrupt(format!("event {} is not JSON", event.position)))
        };
        Ok(Line {
            format: 1,
            org: org.into(),
            epoch: (event.position == 1).then_some(epoch),
            position: event.position,
            stream: Cow::Borrowed(&event.stream),
            revision: event.revision,
            id: event.id,
            kind: Cow::Borrowed(&event.kind),
            version: event.version,
            time: event.time,
            metadata: raw(&event.metadata)?,
            data: Some(raw(&event.data)?),
            text: event.text.as_deref().map(raw).transpose()?,
            salt: record.salt.map(Hex),
            digest: record.digest.map(Hex),
            hash: Hex(record.hash),
        })
    }
}

pub(crate) struct Hex<const N: usize>(pub [u8; N]);

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_str(&hex::encode(self.0))
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let mut bytes = [0; N];
        hex::decode_to_slice(<&str>::deserialize(deserializer)?, &mut bytes)
            .map_err(serde::de::Error::custom)?;
        Ok(Hex(bytes))
    }
}

fn milliseconds<S: Serializer>(time: &DateTime<Utc>, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
}

/// A text of `null` is still a text.
fn present<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> std::result::Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}
