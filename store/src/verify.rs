//! Checking a log against its hash chain, and against a checkpoint kept elsewhere.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};

use crate::chain::Record;
use crate::export::Entry;
use crate::log::{self, Tip};
use crate::{Error, Result, Store, TEXT_OMITTED};

/// A log's head at some moment. Kept elsewhere, it exposes a cut-off tail or a recomputed chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub format: u32,
    pub org: String,
    pub position: u64,
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub ok: bool,
    /// How many events were read.
    pub events: u64,
    /// The earliest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    pub position: u64,
    pub reason: String,
}

impl Store {
    pub async fn checkpoint(&self, org: &str) -> Result<Checkpoint> {
        let org = org.to_owned();
        let tip = known(self.brief(move |conn| log::head(conn, &org)).await?)?;
        Ok(Checkpoint { format: 1, org: tip.org, position: tip.position, hash: hex::encode(tip.hash) })
    }

    /// `progress` gets the events done and their total.
    pub async fn verify(
        &self,
        org: &str,
        checkpoint: Option<&Checkpoint>,
        progress: impl Fn(u64, u64) + Send + Sync + 'static,
    ) -> Result<Verdict> {
        self.verify_chain(org, checkpoint, true, progress).await
    }

    pub(crate) async fn verify_chain(
        &self,
        org: &str,
        checkpoint: Option<&Checkpoint>,
        read_events: bool,
        progress: impl Fn(u64, u64) + Send + 'static,
    ) -> Result<Verdict> {
        let mut verifier = Verifier::new(org, checkpoint)?;
        let org = org.to_owned();
        self.long(move |shared, conn, job| {
            let head = log::scan(conn, job, &org, |page, head| {
                for record in &page {
                    verifier.check(record);
                    let event = &record.event;
                    if read_events
                        && event.kind != TEXT_OMITTED
                        && let Some(why) =
                            shared.projectors.iter().find_map(|projector| projector.unreadable(event))
                    {
                        verifier.fault(event.position, format!("the event cannot be read: {why}"));
                    }
                }
                progress(verifier.events, head.position.max(verifier.events));
                Ok(())
            })?;
            verifier.ends_at(&head);
            Ok(verifier.finish())
        })
        .await
    }
}

fn known(tip: Tip) -> Result<Tip> {
    if tip.position == 0 {
        Err(Error::Invalid(format!("organisation {} has no events", tip.org)))
    } else {
        Ok(tip)
    }
}

impl Checkpoint {
    /// Reads a checkpoint file, also as an editor may have saved it.
    pub fn parse(text: &str) -> Result<Checkpoint> {
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| Error::Invalid(format!("this is not a checkpoint: {error}")))
    }
}

/// Takes a log's records in order, from the database or from an export.
pub(crate) struct Verifier {
    /// The last record seen.
    pub tip: Tip,
    checkpoint: Option<Checkpoint>,
    /// By a 128-bit hash of the stream's name, which keeps a million streams small.
    revisions: HashMap<[u64; 2], u64>,
    hashers: [RandomState; 2],
    /// For each stream, the first event whose missing text no erasure has accounted for yet.
    unaccounted: HashMap<[u64; 2], u64>,
    pub events: u64,
    pub first_fault: Option<Fault>,
}

impl Verifier {
    pub fn new(org: &str, checkpoint: Option<&Checkpoint>) -> Result<Verifier> {
        match checkpoint {
            Some(Checkpoint { format: format @ (0 | 2..), .. }) => Err(Error::Invalid(format!(
                "the checkpoint has format {format}, and this binary reads format 1"
            ))),
            Some(checkpoint) if checkpoint.org != org => Err(Error::Invalid(format!(
                "the checkpoint is of organisation {}, not {org}",
                checkpoint.org
            ))),
            _ => Ok(Verifier {
                tip: Tip::empty(org),
                checkpoint: checkpoint.cloned(),
                revisions: HashMap::new(),
                hashers: Default::default(),
                unaccounted: HashMap::new(),
                events: 0,
                first_fault: None,
            }),
        }
    }

    /// Goes on after a fault, because a later erasure may account for earlier missing text.
    pub fn check(&mut self, record: &Record) {
        let event = &record.event;
        let stream = self.key(&event.stream);
        let previous_revision = self.revisions.insert(stream, event.revision).unwrap_or(0);
        let position = self.next_position();
        let has_text = event.text.is_some() || record.salt.is_some();

        if event.position != position {
            self.fault(
                position,
                format!("the event is missing or out of order: {} is in its place", event.position),
            );
        } else if record.hash != record.hash_after(&self.tip.org, &self.tip.hash) {
            self.fault(position, "the event was changed or moved: it does not match its hash");
        } else if Some(event.revision) != previous_revision.checked_add(1) {
            self.fault(
                position,
                format!("revision {} of {} follows {previous_revision}", event.revision, event.stream),
            );
        } else if has_text && (record.digest.is_none() || record.digest != record.digest_of_text()) {
            self.fault(position, "the event's text was altered: it does not match its digest");
        } else if let Some(checkpoint) = &self.checkpoint
            && checkpoint.position == position
            && !checkpoint.hash.trim().eq_ignore_ascii_case(&hex::encode(record.hash))
        {
            self.fault(
                position,
                "the chain was recomputed at or before this event: it does not match the checkpoint",
            );
        }

        for erased in event.erases() {
            self.unaccounted.remove(&self.key(&erased));
        }
        if event.kind == TEXT_OMITTED {
            self.unaccounted.clear();
        }
        if !has_text && record.digest.is_some() {
            self.unaccounted.entry(stream).or_insert(event.position);
        }
        (self.tip.position, self.tip.hash) = (event.position, record.hash);
        self.events += 1;
    }

    pub fn check_entry(&mut self, entry: &Entry) {
        if entry.org != self.tip.org {
            self.fault(self.next_position(), format!("the event is of another organisation, {}", entry.org));
        }
        self.check(&entry.record);
    }

    /// A damaged export can claim any position.
    pub fn next_position(&self) -> u64 {
        self.tip.position.saturating_add(1)
    }

    pub fn lacks_text(&self) -> bool {
        !self.unaccounted.is_empty()
    }

    pub fn revision(&self, stream: &str) -> u64 {
        self.revisions.get(&self.key(stream)).copied().unwrap_or(0)
    }

    /// Compares the last record with the head that the log claims.
    pub fn ends_at(&mut self, head: &Tip) {
        let (last, claimed) = (self.tip.position, head.position);
        if last < claimed {
            self.fault(last + 1, format!("the event is missing: the log's head is at {claimed}"));
        } else if last > claimed {
            self.fault(claimed + 1, format!("the event was added: the log's head is at {claimed}"));
        } else if head.hash != self.tip.hash {
            self.fault(last, "the event does not match the hash of the log's head");
        }
    }

    pub fn finish(&mut self) -> Verdict {
        if let Some(reached) = self.checkpoint.as_ref().map(|checkpoint| checkpoint.position)
            && reached > self.tip.position
        {
            self.fault(self.next_position(), format!("the tail was cut off: the checkpoint is at {reached}"));
        }
        if let Some(&position) = self.unaccounted.values().min() {
            self.fault(position, "the event's text was removed, and no erasure accounts for it");
        }
        Verdict { ok: self.first_fault.is_none(), events: self.events, fault: self.first_fault.clone() }
    }

    pub fn fault(&mut self, position: u64, reason: impl Into<String>) {
        if self.first_fault.as_ref().is_none_or(|first| position < first.position) {
            self.first_fault = Some(Fault { position, reason: reason.into() });
        }
    }

    fn key(&self, stream: &str) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(stream))
    }
}
