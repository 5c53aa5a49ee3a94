//! The `events` and `heads` tables: their rows, and the ways to read them.

use chrono::DateTime;
use uuid::Uuid;

use crate::chain::{GENESIS, Hash, Record};
use crate::db::{Action, Bulk, Cell, Conn, Job, Mode, Type};
use crate::value::{distinct, fit, fit_owned};
use crate::{Error, Event, Head, Result, Store};

const EVENT: &str = "position, stream, revision, id, type, version, time, metadata, data, text";
/// Up to this many events are read without leaving the caller's thread.
const FEW: usize = 128;
const PAGE_EVENTS: usize = 4096;
const PAGE_BYTES: usize = 8 << 20;

impl Store {
    pub async fn read_stream(
        &self,
        org: &str,
        stream: &str,
        after_revision: u64,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let rest = "stream = ? AND revision > ? ORDER BY revision LIMIT ?";
        self.events(org, Some(stream), rest.into(), vec![after_revision, limit as u64], limit).await
    }

    /// Those of the named revisions that exist, each once, in rising order.
    pub async fn read_revisions(&self, org: &str, stream: &str, revisions: &[u64]) -> Result<Vec<Event>> {
        let revisions = distinct(revisions.iter().copied());
        let mut events = Vec::with_capacity(revisions.len());
        // PostgreSQL takes a stream for a short one, and would read all of it that the bounds let in.
        for chunk in revisions.chunk_by(|one, next| next - one <= 64).flat_map(|near| near.chunks(512)) {
            let (marks, mut numbers) = list(chunk.to_vec());
            numbers.extend([chunk[0], chunk[chunk.len() - 1]]);
            let rest = format!(
                "stream = ? AND revision IN ({marks}) AND revision BETWEEN ? AND ? ORDER BY revision"
            );
            events.extend(self.events(org, Some(stream), rest, numbers, chunk.len()).await?);
        }
        Ok(events)
    }

    /// The events at these positions, of which there may be a few thousand, in rising order.
    pub async fn read_positions(&self, org: &str, positions: &[u64]) -> Result<Vec<Event>> {
        let (marks, numbers) = list(positions.to_vec());
        self.events(org, None, format!("position IN ({marks}) ORDER BY position"), numbers, positions.len())
            .await
    }

    pub async fn read_log(&self, org: &str, after_position: u64, limit: usize) -> Result<Vec<Event>> {
        let rest = "position > ? ORDER BY position LIMIT ?";
        self.events(org, None, rest.into(), vec![after_position, limit as u64], limit).await
    }

    /// The end of each organisation's log, in the order of their names.
    pub async fn heads(&self) -> Result<Vec<Head>> {
        Ok(self.brief(heads).await?.into_iter().map(Head::from).collect())
    }

    async fn events(
        &self,
        org: &str,
        stream: Option<&str>,
        rest: String,
        numbers: Vec<u64>,
        most: usize,
    ) -> Result<Vec<Event>> {
        let names: Vec<String> = [org].into_iter().chain(stream).map(|name| fit_owned(name.into())).collect();
        let read = move |conn: &mut dyn Conn| {
            let params: Vec<_> = names
                .iter()
                .map(|name| Cell::Text(name))
                .chain(numbers.into_iter().map(Cell::from))
                .collect();
            conn.all(&format!("SELECT {EVENT} FROM events WHERE org = ? AND {rest}"), &params, |row| {
                Ok(event(row))
            })
        };
        if most <= FEW { self.brief(read).await } else { self.pooled(read).await }
    }
}

/// A row of `heads`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tip {
    pub org: String,
    pub position: u64,
    pub epoch: u64,
    pub hash: Hash,
}

/// The store's generation and some heads. While neither has moved, no row of those organisations has changed.
pub(crate) struct Standing {
    pub generation: u64,
    pub tips: Vec<Tip>,
}

impl Tip {
    pub fn empty(org: &str) -> Tip {
        Tip { org: org.into(), position: 0, epoch: 1, hash: GENESIS }
    }
}

impl From<Tip> for Head {
    fn from(tip: Tip) -> Head {
        Head { org: tip.org, position: tip.position, epoch: tip.epoch, hash: hex::encode(tip.hash) }
    }
}

/// At least the seconds since 1970, so that restoring one backup twice gives two epochs even if the first
/// restored store has been lost.
pub(crate) fn next_epoch(epoch: u64) -> u64 {
    epoch.saturating_add(1).max(chrono::Utc::now().timestamp().try_into().unwrap_or(0))
}

fn tips(conn: &mut dyn Conn, rest: &str, params: &[Cell]) -> Result<Vec<Tip>> {
    conn.all(&format!("SELECT org, position, epoch, hash FROM heads WHERE {rest}"), params, |row| {
        Ok(Tip {
            org: row[0].text().into(),
            position: row[1].count(),
            epoch: row[2].count(),
            hash: row[3].array(),
        })
    })
}

pub(crate) fn heads(conn: &mut dyn Conn) -> Result<Vec<Tip>> {
    tips(conn, "position > 0 ORDER BY org", &[])
}

pub(crate) fn head(conn: &mut dyn Conn, org: &str) -> Result<Tip> {
    Ok(tips(conn, "org = ?", &[Cell::Text(&fit(org))])?.pop().unwrap_or_else(|| Tip::empty(org)))
}

/// Locks the heads of these organisations, which must be sorted and distinct.
pub(crate) fn lock_heads(conn: &mut dyn Conn, orgs: &[&str]) -> Result<Vec<Tip>> {
    let (marks, params) = list(orgs.iter().map(|org| Cell::Text(org)).collect());
    let rest = format!("org IN ({marks}) ORDER BY org {}", conn.dialect().for_update());
    let locked = tips(conn, &rest, &params)?;
    if locked.len() == orgs.len() { Ok(locked) } else { Err(Error::Corrupt("a row of heads is gone".into())) }
}

/// Gives an organisation an empty head if it has none. Outside any transaction, since making one while
/// holding another could deadlock.
pub(crate) fn make_head(conn: &mut dyn Conn, org: &str) -> Result<()> {
    let sql = "INSERT INTO heads (org, position, epoch, hash) VALUES (?, 0, 1, ?) ON CONFLICT DO NOTHING";
    conn.execute(sql, &[Cell::Text(org), Cell::Blob(&GENESIS)])
}

pub(crate) fn head_rows<'a>(tips: impl IntoIterator<Item = &'a Tip>) -> Bulk<'a> {
    let columns = [("org", Type::Text), ("position", Type::Int), ("epoch", Type::Int), ("hash", Type::Blob)];
    let mut bulk = Bulk::new("heads", &columns, Action::Upsert { keys: 1, set: 3 });
    for tip in tips {
        bulk.cells.extend([
            Cell::Text(&tip.org),
            tip.position.into(),
            tip.epoch.into(),
            Cell::Blob(&tip.hash),
        ]);
    }
    bulk
}

pub(crate) fn event_rows<'a>(records: impl IntoIterator<Item = (&'a str, &'a Record)>) -> Bulk<'a> {
    use Type::*;

    #[rustfmt::skip]
    let columns = [
        ("org", Text), ("position", Int), ("stream", Text), ("revision", Int), ("id", Blob), ("type", Text),
        ("version", Int), ("time", Int), ("metadata", Text), ("data", Text), ("text", Text), ("salt", Blob),
        ("digest", Blob), ("hash", Blob),
    ];
    let mut bulk = Bulk::new("events", &columns, Action::Insert);
    for (org, Record { event, salt, digest, hash }) in records {
        bulk.cells.extend([
            Cell::Text(org),
            event.position.into(),
            Cell::Text(&event.stream),
            event.revision.into(),
            Cell::Blob(event.id.as_bytes()),
            Cell::Text(&event.kind),
            Cell::Int(event.version.into()),
            Cell::Int(event.time.timestamp_millis()),
            Cell::Text(&event.metadata),
            Cell::Text(&event.data),
            event.text.as_deref().map_or(Cell::Null, Cell::Text),
            salt.as_ref().map_or(Cell::Null, |salt| Cell::Blob(salt)),
            digest.as_ref().map_or(Cell::Null, |digest| Cell::Blob(digest)),
            Cell::Blob(hash),
        ]);
    }
    bulk
}

fn event(row: &[Cell]) -> Event {
    Event {
        position: row[0].count(),
        stream: row[1].text().into(),
        revision: row[2].count(),
        id: Uuid::from_bytes(row[3].array()),
        kind: row[4].text().into(),
        version: row[5].int().try_into().unwrap_or(u32::MAX),
        time: DateTime::from_timestamp_millis(row[6].int()).unwrap_or_default(),
        metadata: row[7].text().into(),
        data: row[8].text().into(),
        text: row[9].present().map(|text| text.text().into()),
    }
}

/// The events at these positions, newest first.
pub(crate) fn events_at(conn: &mut dyn Conn, org: &str, positions: &[u64]) -> Result<Vec<Event>> {
    let (marks, positions) = list(positions.iter().map(|position| Cell::from(*position)).collect());
    let sql =
        format!("SELECT {EVENT} FROM events WHERE org = ? AND position IN ({marks}) ORDER BY position DESC");
    conn.all(&sql, &[&[Cell::Text(org)], &positions[..]].concat(), |row| Ok(event(row)))
}

/// Placeholders for `IN`, and their values: padded, so that a few prepared statements serve every length.
fn list<T: Copy>(mut values: Vec<T>) -> (String, Vec<T>) {
    if let Some(&last) = values.last() {
        values.resize(values.len().next_power_of_two(), last);
    }
    (if values.is_empty() { "NULL".into() } else { vec!["?"; values.len()].join(",") }, values)
}

/// Reads one organisation's log in pages of bounded size.
pub(crate) struct Pager {
    org: String,
    after: i64,
    limit: usize,
    /// What the streams start with, and the last position.
    only: Option<(&'static str, u64)>,
    /// Whether the last page reached the end of the log.
    pub finished: bool,
}

impl Pager {
    pub fn new(org: &str, after: u64) -> Pager {
        // From the very start, a row planted before position 1 shows too.
        let after = if after == 0 { i64::MIN } else { Cell::from(after).int() };
        Pager { org: fit_owned(org.into()), after, limit: 256, only: None, finished: false }
    }

    /// Sets the size of the next page.
    pub fn at_most(self, limit: usize) -> Pager {
        Pager { limit, ..self }
    }

    /// Only the streams whose names start so, and up to a position.
    pub fn only(self, streams: &'static str, last: u64) -> Pager {
        Pager { only: Some((streams, last)), ..self }
    }

    pub fn next(&mut self, conn: &mut dyn Conn) -> Result<Vec<Record>> {
        let (mut params, mut only) = (vec![Cell::Text(&self.org), Cell::Int(self.after)], String::new());
        if let Some((streams, last)) = self.only {
            only = format!("AND position <= ? AND substr(stream, 1, {}) = ?", streams.chars().count());
            params.extend([last.into(), Cell::Text(streams)]);
        }
        params.push(Cell::Int(self.limit as i64));
        let sql = format!(
            "SELECT {EVENT}, salt, digest, hash FROM events WHERE org = ? AND position > ? {only} ORDER BY position LIMIT ?"
        );
        let (mut page, mut bytes) = (Vec::with_capacity(self.limit), 0);
        conn.each(&sql, &params, &mut |row| {
            if bytes < PAGE_BYTES {
                let (salt, digest) = (row[10].present().map(Cell::array), row[11].present().map(Cell::array));
                let record = Record { event: event(row), salt, digest, hash: row[12].array() };
                bytes += record.event.bytes();
                self.after = row[0].int();
                page.push(record);
            }
            Ok(())
        })?;
        self.finished = page.len() < self.limit && bytes < PAGE_BYTES;
        self.limit = (page.len() * 2).clamp(16, PAGE_EVENTS);
        Ok(page)
    }
}

/// Shows `visit` a whole log, and gives its head. No snapshot is held for long; the scan goes on until
/// one sees the end, so any erasure that it ran into is among the events that it shows.
pub(crate) fn scan(
    conn: &mut dyn Conn,
    job: &Job,
    org: &str,
    mut visit: impl FnMut(Vec<Record>, &Tip) -> Result<()>,
) -> Result<Tip> {
    let mut pager = Pager::new(org, 0);
    loop {
        job.check()?;
        let (tip, page) =
            conn.transaction(Mode::Snapshot, |conn| Ok((head(conn, org)?, pager.next(conn)?)))?;
        visit(page, &tip)?;
        if pager.finished {
            return Ok(tip);
        }
    }
}
