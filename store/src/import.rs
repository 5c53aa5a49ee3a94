//! Reading an export: to verify it with no database, or to take it into a store.

use std::io::{BufRead, BufReader, Read};

use chrono::Utc;
use serde::Serialize;
use uuid::Uuid;

use crate::chain::Record;
use crate::changes::Edits;
use crate::db::{Conn, Job, Mode};
use crate::event::{MAX_EVENT_BYTES, TEXT_OMITTED, validate_name};
use crate::export::{Entry, Line};
use crate::verify::Verifier;
use crate::{Changes, Checkpoint, Error, Fault, Head, NewEvent, Result, Shared, Store, Verdict, erase, log};

const MAX_LINE_BYTES: usize = MAX_EVENT_BYTES + (64 << 10);
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    pub head: Head,
    /// How many events the source had.
    pub events: u64,
    /// The source was a copy made without text, as a last event of type `TextOmitted` now records.
    pub text_omitted: bool,
}

/// Verifies an export with no database. It blocks. `progress` gets the events done.
pub fn verify_export(
    export: impl Read,
    checkpoint: Option<&Checkpoint>,
    progress: impl Fn(u64),
) -> Result<Verdict> {
    let mut verifier: Option<Verifier> = None;
    for entry in entries(export) {
        match (entry, &mut verifier) {
            (Ok(entry), Some(verifier)) => verifier.check_entry(&entry),
            (Ok(entry), None) => verifier.insert(Verifier::new(&entry.org, checkpoint)?).check_entry(&entry),
            (Err(Error::Invalid(why)), Some(verifier)) => verifier.fault(verifier.next_position(), why),
            (Err(Error::Invalid(reason)), None) => {
                return Ok(Verdict { ok: false, events: 0, fault: Some(Fault { position: 1, reason }) });
            }
            (Err(error), _) => return Err(error),
        }
        verifier.iter().filter(|verifier| verifier.events % 4096 == 0).for_each(|done| progress(done.events));
    }
    Ok(verifier.ok_or_else(empty)?.finish())
}

impl Store {
    /// Takes in an organisation that has no events here: all of it, verified and with its views, or nothing.
    /// `progress` gets the events done.
    pub async fn import(
        &self,
        export: impl Read + Send + 'static,
        checkpoint: Option<&Checkpoint>,
        progress: impl Fn(u64) + Send + 'static,
    ) -> Result<Imported> {
        let import =
            Import { checkpoint: checkpoint.cloned(), may_lack_text: false, progress: Box::new(progress) };
        self.long(move |shared, conn, job| import.run(shared, conn, job, entries(export))).await
    }
}

pub(crate) struct Import {
    pub checkpoint: Option<Checkpoint>,
    pub may_lack_text: bool,
    pub progress: Box<dyn Fn(u64) + Send>,
}

impl Import {
    pub fn run(
        &self,
        shared: &Shared,
        conn: &mut dyn Conn,
        job: &Job,
        mut entries: impl Iterator<Item = Result<Entry>>,
    ) -> Result<Imported> {
        let first = entries.next().ok_or_else(empty)??;
        let (org, epoch) = (first.org.clone(), first.epoch.unwrap_or(1));
        let mut verifier = Verifier::new(&org, self.checkpoint.as_ref())?;
        log::make_head(conn, &org)?;
        let imported = conn.transaction(Mode::Write, |conn| {
            shared.fitness.check_for_writing(shared, conn)?;
            if log::lock_heads(conn, &[&org])?[0].position > 0 {
                return Err(Error::Invalid(format!("organisation {org} is in this store already")));
            }
            let (mut batch, mut bytes) = (Vec::new(), 0);
            for entry in std::iter::once(Ok(first)).chain(entries) {
                let entry = entry?;
                job.check()?;
                verifier.check_entry(&entry);
                refuse(&verifier.first_fault)?;
                bytes += 256 + entry.record.event.bytes();
                batch.push(entry.record);
                if bytes >= BATCH_BYTES {
                    store(shared, conn, &org, &batch)?;
                    (self.progress)(verifier.events);
                    (batch, bytes) = (Vec::new(), 0);
                }
            }
            let events = verifier.events;
            let text_omitted = self.may_lack_text && verifier.lacks_text();
            if text_omitted {
                let omission = omission(&verifier);
                verifier.check(&omission);
                batch.push(omission);
            }
            refuse(&verifier.finish().fault)?;
            store(shared, conn, &org, &batch)?;
            verifier.tip.epoch = log::next_epoch(epoch);
            conn.write(&[log::head_rows([&verifier.tip])])?;
            (self.progress)(events);
            job.check()?;
            Ok(Imported { head: verifier.tip.clone().into(), events, text_omitted })
        })?;
        erase::warn_if_failed(erase::scrub(shared, conn));
        Ok(imported)
    }
}

fn store(shared: &Shared, conn: &mut dyn Conn, org: &str, records: &[Record]) -> Result<()> {
    let mut changes = Changes::default();
    records.iter().for_each(|record| changes.project(&shared.projectors, org, &record.event));
    let edits = changes.resolve(conn, "")?;
    let events = log::event_rows(records.iter().map(|record| (org, record)));
    conn.write(&std::iter::once(events).chain(edits.iter().flat_map(Edits::bulks)).collect::<Vec<_>>())?;
    // A copy may have been made before the text was erased.
    records.iter().try_for_each(|record| erase::carry_out(conn, org, &record.event))
}

fn omission(verifier: &Verifier) -> Record {
    let (tip, stream) = (&verifier.tip, "store-import");
    let event = NewEvent {
        id: Uuid::now_v7(),
        kind: TEXT_OMITTED.into(),
        version: 1,
        time: Utc::now(),
        metadata: "{}".into(),
        data: "{}".into(),
        text: None,
    };
    Record::seal(&tip.org, &tip.hash, event.at(tip.position + 1, stream, verifier.revision(stream) + 1))
}

fn refuse(fault: &Option<Fault>) -> Result<()> {
    let Some(Fault { position, reason }) = fault else { return Ok(()) };
    Err(Error::Invalid(format!("nothing was imported: at position {position}, {reason}")))
}

fn empty() -> Error {
    Error::Invalid("the export has no events".into())
}

/// The events of an export, which may have gained a BOM, CRLF or blank lines.
fn entries(export: impl Read) -> impl Iterator<Item = Result<Entry>> {
    let mut reader = Some(BufReader::with_capacity(256 << 10, export));
    let (mut bytes, mut number) = (Vec::new(), 0);
    let mut next = move || loop {
        let Some(source) = &mut reader else { return Ok(None) };
        bytes.clear();
        number += 1;
        match source.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)? {
            0 => return Ok(None),
            MAX_LINE_BYTES => {
                reader = None;
                return Err(Error::Invalid(format!("line {number} is longer than any event")));
            }
            _ => {}
        }
        let line = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if !line.is_empty() {
            let entry = Line::parse(line).and_then(Line::into_entry);
            let entry =
                entry.and_then(|entry| validate_name("an organisation's id", &entry.org).map(|()| entry));
            return entry.map(Some).map_err(|error| match error {
                Error::Invalid(why) => {
                    Error::Invalid(format!("line {number} is not an event of an export: {why}"))
                }
                other => other,
            });
        }
    };
    std::iter::from_fn(move || next().transpose())
}
