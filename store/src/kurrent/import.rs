//! Rebuilding an organisation from its copy in KurrentDB.

use std::collections::{BTreeMap, BTreeSet};

use eventstore::{Client, ReadAllOptions, ReadStream, RecordedEvent, SubscriptionFilter};

use super::copy::PAGE_EVENTS;
use super::{KurrentDb, MARKS, Point, last_mark, patiently, prefix};
use crate::export::{Entry, Line};
use crate::import::Import;
use crate::{Checkpoint, Error, Imported, Result, Store};

impl KurrentDb {
    /// The ids of the organisations that it has a copy of.
    pub async fn orgs(&self) -> Result<Vec<String>> {
        let (client, mut orgs) = (self.client()?, BTreeSet::new());
        let mut marks = read_all(&client, MARKS).await?;
        while let Some(mark) = next(&mut marks).await? {
            orgs.extend(mark.stream_id().strip_prefix(MARKS).map(str::to_owned));
        }
        Ok(orgs.into_iter().collect())
    }
}

impl Store {
    /// Like [`Store::import`], from the last point at which the copy was whole.
    pub async fn import_from_kurrentdb(
        &self,
        kurrentdb: &KurrentDb,
        org: &str,
        checkpoint: Option<&Checkpoint>,
        progress: impl Fn(u64) + Send + 'static,
    ) -> Result<Imported> {
        let client = kurrentdb.client()?;
        let end = last_mark(&client, org).await?.and_then(|(mark, _)| mark.whole);
        let end =
            end.ok_or_else(|| Error::Invalid(format!("KurrentDB has no whole copy of organisation {org}")))?;
        let events = read_all(&client, &prefix(org, end.epoch)).await?;
        let mut reader = Reader { events, org: org.into(), end, position: 0, early: BTreeMap::new() };

        let import =
            Import { checkpoint: checkpoint.cloned(), may_lack_text: true, progress: Box::new(progress) };
        let runtime = tokio::runtime::Handle::current();
        let entries = std::iter::from_fn(move || runtime.block_on(reader.next()).transpose());
        self.long(move |shared, conn, job| import.run(shared, conn, job, entries)).await
    }
}

/// Puts the events of `$all` back in the order of their positions.
struct Reader {
    events: ReadStream,
    org: String,
    end: Point,
    position: u64,
    early: BTreeMap<u64, Entry>,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Entry>> {
        if self.position == self.end.position {
            return Ok(None);
        }
        self.position += 1;
        let position = self.position;
        let refuse = |why| Err(Error::Invalid(format!("nothing was imported: event {position} {why}")));
        loop {
            if let Some(entry) = self.early.remove(&position) {
                if position == self.end.position && hex::encode(entry.record.hash) != self.end.hash {
                    return refuse("does not match the copy's last mark");
                }
                return Ok(Some(entry));
            }
            let event =
                if self.early.len() <= 2 * PAGE_EVENTS { next(&mut self.events).await? } else { None };
            let Some(event) = event else { return refuse("is missing from KurrentDB") };
            let entry = entry(&event).map_err(|why| {
                Error::Invalid(format!(
                    "nothing was imported: {}@{}: {why}",
                    event.revision,
                    event.stream_id()
                ))
            })?;
            // One organisation's id may begin with another's prefix.
            if entry.org == self.org {
                self.early.insert(entry.record.event.position, entry);
            }
        }
    }
}

fn entry(event: &RecordedEvent) -> Result<Entry> {
    let mut line = Line::parse(&event.custom_metadata)?;
    line.data = serde_json::from_slice(&event.data).ok();
    if (line.id, &*line.kind, line.revision) != (event.id, &*event.event_type, event.revision + 1) {
        return Err(Error::Invalid("its id, type or revision is not the one in its metadata".into()));
    }
    line.into_entry()
}

async fn read_all(client: &Client, prefix: &str) -> Result<ReadStream> {
    let options = ReadAllOptions::default().filter(SubscriptionFilter::on_stream_name().add_prefix(prefix));
    patiently(client.read_all(&options)).await
}

async fn next(events: &mut ReadStream) -> Result<Option<RecordedEvent>> {
    Ok(patiently(events.next()).await?.and_then(|resolved| resolved.event))
}
