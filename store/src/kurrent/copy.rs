//! Following the log into KurrentDB.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use eventstore::{AppendToStreamOptions, Client, EventData, StreamState};
use futures::{StreamExt, TryStreamExt};

use super::{KurrentDb, MARKS, Mark, Point, last_event, last_mark, patiently, prefix};
use crate::chain::Record;
use crate::export::Line;
use crate::log::Pager;
use crate::{Error, Head, Result, Store};

const LEASE: &str = "kurrentdb-copy";
const LEASE_TTL: Duration = Duration::from_secs(15);
/// Between looks at the log, so that a mark covers many events.
const PAUSE: Duration = Duration::from_millis(200);
/// Streams are copied side by side within a page, so `$all` is out of order by less than this.
pub(super) const PAGE_EVENTS: usize = 1024;
/// Under the server's default limit for one append, which is 1 MiB.
const APPEND_BYTES: usize = 960 << 10;

impl Store {
    /// Keeps a copy of every stream until the store is closed. Appends never wait for it, and it resumes
    /// after an outage. Every process may run it: one at a time does the work.
    /// Text that has been copied is beyond the reach of an erasure.
    pub async fn copy_to_kurrentdb(&self, kurrentdb: &KurrentDb, with_text: bool) {
        let holder = uuid::Uuid::new_v4().to_string();
        let mut copier = Copier {
            store: self,
            kurrentdb,
            with_text,
            holder,
            renewed: None,
            client: None,
            orgs: HashMap::new(),
        };
        let follow = async {
            let mut failures = 0;
            loop {
                let pause = match copier.round().await {
                    Ok(pause) => {
                        if std::mem::take(&mut failures) > 0 {
                            tracing::info!("the KurrentDB copy has resumed");
                        }
                        pause
                    }
                    Err(error) => {
                        if failures % 64 == 0 {
                            tracing::warn!(%error, "the KurrentDB copy is falling behind");
                        }
                        copier.client = None;
                        failures += 1;
                        PAUSE * failures.min(25)
                    }
                };
                tokio::time::sleep(pause).await;
            }
        };
        tokio::select! {
            () = follow => {}
            () = self.shared.feed.closed() => {}
        }
    }
}

struct Copier<'a> {
    store: &'a Store,
    kurrentdb: &'a KurrentDb,
    with_text: bool,
    holder: String,
    renewed: Option<Instant>,
    client: Option<Client>,
    orgs: HashMap<String, Progress>,
}

#[derive(Default)]
struct Progress {
    mark: Mark,
    /// Of the last mark. Marks name it as expected, so a process that has lost the lease adds no stale one.
    revision: Option<u64>,
    /// The head being made for.
    goal: u64,
    /// At first, and after a failure: the mark must be read again.
    unsure: bool,
}

impl Copier<'_> {
    /// Copies a page of each organisation. Gives the pause before the next round.
    async fn round(&mut self) -> Result<Duration> {
        if self.renewed.is_none_or(|at| at.elapsed() > LEASE_TTL / 3) {
            self.renewed = self.store.lease(LEASE, &self.holder, LEASE_TTL).await?.then(Instant::now);
            if self.renewed.is_none() {
                self.orgs.clear();
                self.kurrentdb.lag.store(0, Ordering::Relaxed);
                return Ok(LEASE_TTL / 10);
            }
        }
        let client = self.client.take().map_or_else(|| self.kurrentdb.client(), Ok)?;
        let (mut lag, mut outcome) = (0, Ok(()));
        for head in self.store.heads().await? {
            let mut progress =
                self.orgs.remove(&head.org).unwrap_or(Progress { unsure: true, ..Progress::default() });
            // One organisation's trouble does not hold up the others.
            if let Err(error) = self.advance(&client, &head, &mut progress).await {
                (progress.unsure, outcome) = (true, Err(error));
            }
            lag += head.position.saturating_sub(progress.mark.reached.position);
            self.orgs.insert(head.org, progress);
        }
        self.kurrentdb.lag.store(lag, Ordering::Relaxed);
        self.client = Some(client);
        outcome.map(|()| if lag > 0 { Duration::ZERO } else { PAUSE })
    }

    async fn advance(&self, client: &Client, head: &Head, progress: &mut Progress) -> Result<()> {
        if progress.unsure || progress.mark.reached.epoch != head.epoch {
            *progress = self.resume(client, head).await?;
        }
        let after = progress.mark.reached.position;
        if after >= head.position {
            return Ok(());
        }
        if after >= progress.goal {
            progress.goal = head.position;
        }
        let page = self.page(&head.org, after, PAGE_EVENTS.min((progress.goal - after) as usize)).await?;
        let last = page.last().ok_or_else(|| Error::Corrupt(format!("event {} is missing", after + 1)))?;
        let reached =
            Point { epoch: head.epoch, position: last.event.position, hash: hex::encode(last.hash) };

        let mut streams: BTreeMap<String, Vec<Record>> = BTreeMap::new();
        page.into_iter()
            .for_each(|record| streams.entry(record.event.stream.clone()).or_default().push(record));
        let appends = streams.into_values().map(|records| self.append(client, head, records));
        futures::stream::iter(appends).buffer_unordered(16).try_collect::<()>().await?;

        let whole = if reached.position == progress.goal {
            Some(reached.clone())
        } else {
            progress.mark.whole.clone()
        };
        let mark = Mark { reached, whole };
        let event = EventData::json("Copied", &mark).map_err(std::io::Error::from)?;
        let options = expecting(progress.revision);
        let written =
            patiently(client.append_to_stream(format!("{MARKS}{}", head.org), &options, event)).await?;
        (progress.mark, progress.revision) = (mark, Some(written.next_expected_version));
        Ok(())
    }

    /// Reads how far the copy is, and makes sure that it is a copy of this very log.
    async fn resume(&self, client: &Client, head: &Head) -> Result<Progress> {
        let (mut mark, revision) = match last_mark(client, &head.org).await? {
            Some((mark, revision)) => (mark, Some(revision)),
            None => (Mark::default(), None),
        };
        let Point { epoch, position, hash } = &mark.reached;
        if *epoch < head.epoch {
            mark.reached = Point { epoch: head.epoch, ..Point::default() };
        } else {
            let own = self.page(&head.org, position.saturating_sub(1), 1).await?;
            if *epoch > head.epoch || own.first().is_none_or(|record| hex::encode(record.hash) != *hash) {
                return Err(diverged(&head.org));
            }
        }
        Ok(Progress { mark, revision, goal: 0, unsure: false })
    }

    async fn page(&self, org: &str, after: u64, limit: usize) -> Result<Vec<Record>> {
        let mut pager = Pager::new(org, after).at_most(limit);
        self.store.pooled(move |conn| pager.next(conn)).await
    }

    /// Appends consecutive events of one stream, of which an earlier try may have left some there.
    async fn append(&self, client: &Client, head: &Head, mut records: Vec<Record>) -> Result<()> {
        let stream = format!("{}{}", prefix(&head.org, head.epoch), records[0].event.stream);
        for record in &mut records {
            let too_large = record.event.text.is_some() && weight(record) > APPEND_BYTES;
            if self.with_text && too_large {
                tracing::warn!(
                    record.event.position,
                    "an event's text is too large for KurrentDB, and is left out"
                );
            }
            if !self.with_text || too_large {
                (record.event.text, record.salt) = (None, None);
            }
        }
        let mut rest = &records[..];
        while let Some(first) = rest.first() {
            let mut bytes = 0;
            let fits = |record: &&Record| {
                bytes += weight(record);
                bytes <= APPEND_BYTES
            };
            let count = rest.iter().take_while(fits).count().max(1);
            let events =
                rest[..count].iter().map(|record| event_data(head, record)).collect::<Result<Vec<_>>>()?;
            // KurrentDB counts revisions from 0.
            let options = expecting(first.event.revision.checked_sub(2));
            let appended = patiently(async {
                match client.append_to_stream(&*stream, &options, events).await {
                    Err(eventstore::Error::WrongExpectedVersion { .. }) => Ok(false),
                    result => result.map(|_| true),
                }
            });
            let done = if appended.await? { count } else { present(client, &stream, rest).await? };
            rest = &rest[done..];
        }
        Ok(())
    }
}

/// How many of these records a stream has already. It is an error if it has none.
async fn present(client: &Client, stream: &str, records: &[Record]) -> Result<usize> {
    let lacking = || {
        Error::Invalid(format!("{stream} in KurrentDB has lost events; raising the epoch starts a new copy"))
    };
    let last = last_event(client, stream).await?.ok_or_else(lacking)?;
    let index = (last.revision + 1).checked_sub(records[0].event.revision).ok_or_else(lacking)? as usize;
    match records.get(index) {
        Some(record) if record.event.id != last.id => Err(diverged(stream)),
        _ => Ok(records.len().min(index + 1)),
    }
}

fn diverged(what: &str) -> Error {
    Error::Invalid(format!("KurrentDB has another history for {what}; raising the epoch starts a new copy"))
}

fn weight(record: &Record) -> usize {
    1024 + 2 * record.event.stream.len() + record.event.bytes()
}

/// The data is the event's own. The metadata is the rest of its line in an export.
fn event_data(head: &Head, record: &Record) -> Result<EventData> {
    let mut line = Line::of(&head.org, head.epoch, record)?;
    let event = EventData::json(&record.event.kind, &line.data.take())
        .and_then(|event| event.metadata_as_json(&line));
    Ok(event.map_err(std::io::Error::from)?.id(record.event.id))
}

fn expecting(revision: Option<u64>) -> AppendToStreamOptions {
    AppendToStreamOptions::default()
        .stream_state(revision.map_or(StreamState::NoStream, StreamState::StreamRevision))
}
