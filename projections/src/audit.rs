//! Finding events by task, member, token, type and time.
//!
//! A row marks which of a block of positions have one facet, so a group of commands changes only a few small
//! rows. Agents' output and a task's own streams need none: the log's index by stream finds them.

use std::ops::RangeInclusive;

use domain::{
    Aggregate, Digest, OrgId, TaskId, Time, TokenId, UserId,
    calls::{self, Calls},
    split_stream,
};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Kind, Result, Store, Table, Value, View};

pub(crate) const TABLES: &[&Table] = &[Block::TABLE, Hour::TABLE];

/// The types of event that are most of any log, and are listed only when asked for.
pub const OUTPUT: [&str; 2] = ["OutputRecorded", "MessageContinued"];

const BLOCK: u64 = 256;

/// Where to look for events.
#[derive(Clone, Debug)]
pub enum Source {
    Log,
    Stream(String),
    Facet(Facet),
}

/// Something that events other than output are marked with.
#[derive(Clone, Debug)]
pub enum Facet {
    Any,
    Kind(String),
    User(UserId),
    Token(TokenId),
    Refused,
    /// Its messages and forks.
    Task(TaskId),
    /// Traces of calls that named this task or conversation, or one of the others that share its rows. With rows
    /// for each, a client that reads 30,000 tasks a second would cause as many writes.
    Named(String),
}

impl Facet {
    fn key(&self, block: u64) -> String {
        match self {
            Self::Any => format!("any:{block:013}"),
            Self::Kind(kind) => format!("is_{}:{block:013}", kind.to_ascii_lowercase()),
            Self::User(user) => format!("{user}:{block:013}"),
            Self::Token(token) => format!("{token}:{block:013}"),
            Self::Refused => format!("refused:{block:013}"),
            Self::Task(task) => format!("{task}:{block:013}"),
            Self::Named(id) => {
                let digits = u16::from_str_radix(&Digest::of(id).as_str()[..3], 16).unwrap_or(0);
                format!("named_{}:{block:013}", digits % 1024)
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Block(u64, [u64; BLOCK as usize / 64]);

impl View for Block {
    const TABLE: &'static Table = &Table { name: "audit_blocks", columns: &[], indexes: &[] };
}

/// The first and last block with an event of one hour. Clocks jump, so the log is not sorted by time.
#[derive(Serialize, Deserialize)]
struct Hour(u64, u64);

impl View for Hour {
    const TABLE: &'static Table = &Table {
        name: "audit_hours",
        columns: &[("first_block", Kind::Int), ("last_block", Kind::Int)],
        indexes: &[],
    };

    fn columns(&self) -> Vec<Value> {
        vec![self.0.into(), self.1.into()]
    }
}

fn hour_key(time: Time) -> String {
    format!("{:010}", time.timestamp().max(0) / 3600)
}

pub(crate) fn project(event: &Event, changes: &mut Changes) {
    #[derive(Default, Deserialize)]
    struct Who {
        user: Option<UserId>,
        token: Option<TokenId>,
    }

    let Who { user, token } = serde_json::from_str(&event.metadata).unwrap_or_default();
    let mut facets = vec![Facet::Any, Facet::Kind(event.kind.clone())];
    facets.extend(user.map(Facet::User).into_iter().chain(token.map(Facet::Token)));
    let (category, id) = split_stream(&event.stream);
    if event.kind == "MessageSent" {
        facets.extend(id.parse().map(Facet::Task));
    } else if category == Calls::CATEGORY
        && let Ok(calls::Event::CallsTraced { calls }) = crate::decode(event)
    {
        facets.extend(calls.iter().any(|each| each.call.code.is_some()).then_some(Facet::Refused));
        let ids = calls
            .iter()
            .map(|each| [each.call.task.map(|id| id.to_string()), each.call.chat.map(|id| id.to_string())]);
        facets.extend(ids.flatten().flatten().map(Facet::Named));
    }
    facets.iter().for_each(|facet| mark(facet, event.position, changes));

    let block = event.position / BLOCK;
    changes.update(hour_key(event.time), move |row: &mut Option<Hour>| {
        row.get_or_insert(Hour(block, block)).1 = block;
    });
}

pub(crate) fn mark(facet: &Facet, position: u64, changes: &mut Changes) {
    let (block, bit) = (position / BLOCK, position % BLOCK);
    changes.update(facet.key(block), move |row: &mut Option<Block>| {
        row.get_or_insert(Block(block, Default::default())).1[bit as usize / 64] |= 1 << (bit % 64);
    });
}

/// Positions that take in every event of the period, output aside.
pub async fn during(
    store: &Store,
    org: OrgId,
    since: Option<Time>,
    until: Option<Time>,
) -> Result<RangeInclusive<u64>> {
    let sql =
        "SELECT min(first_block), max(last_block) FROM audit_hours WHERE org = ? AND key >= ? AND key <= ?";
    let [from, to] = [since.unwrap_or(Time::MIN_UTC), until.unwrap_or(Time::MAX_UTC)].map(hour_key);
    let rows = store.query(sql, vec![org.as_str().into(), from.into(), to.into()]).await?;
    let block = |column: usize| rows.first()?[column].as_int().map(|block| block as u64);
    let span = block(0).zip(block(1)).map(|(first, last)| (first * BLOCK, last * BLOCK + BLOCK - 1));
    let (first, last) = span.unwrap_or((1, 0));
    Ok(first..=last)
}

/// Reads the events of several sources as one sequence, a batch at a time.
pub struct Scan {
    pub org: OrgId,
    pub sources: Vec<Source>,
    /// The positions that are still to be read.
    pub window: RangeInclusive<u64>,
    pub newest_first: bool,
}

impl Scan {
    /// Empty at the end.
    pub async fn next(&mut self, store: &Store, limit: usize) -> Result<Vec<Event>> {
        if self.window.is_empty() {
            return Ok(vec![]);
        }
        let mut positions = vec![];
        for source in &self.sources {
            positions.extend(self.positions(store, source, limit).await?);
        }
        positions.sort_unstable();
        positions.dedup();
        if self.newest_first {
            positions.reverse();
        }
        let (mut first, mut last) = self.window.clone().into_inner();
        match positions.get(limit - 1) {
            Some(reached) if self.newest_first => last = reached - 1,
            Some(reached) => first = reached + 1,
            None => (first, last) = (1, 0),
        }
        self.window = first..=last;
        positions.truncate(limit);
        let mut events = store.read_positions(self.org.as_str(), &positions).await?;
        if self.newest_first {
            events.reverse();
        }
        Ok(events)
    }

    /// At least the source's next `limit`, if it has so many, in any order.
    async fn positions(&self, store: &Store, source: &Source, limit: usize) -> Result<Vec<u64>> {
        let (org, (first, last)) = (self.org, self.window.clone().into_inner());
        let order = if self.newest_first { "DESC" } else { "" };
        Ok(match source {
            Source::Log if self.newest_first => self.window.clone().rev().take(limit).collect(),
            Source::Log => self.window.clone().take(limit).collect(),
            Source::Stream(stream) => {
                let (edge, side) = if self.newest_first { (last, "<=") } else { (first - 1, ">") };
                let revision = last_of(store, org, stream, |event| event.position <= edge).await?;
                let sql = format!(
                    "SELECT position FROM events WHERE stream = ? AND org = ? AND revision {side} ?
                     ORDER BY revision {order} LIMIT ?"
                );
                let revision = revision.map_or(0, |event| event.revision);
                let params = vec![stream.into(), org.as_str().into(), revision.into(), limit.into()];
                let rows = store.query(&sql, params).await?;
                let positions = rows.iter().filter_map(|row| Some(row[0].as_int()? as u64));
                positions.filter(|position| self.window.contains(position)).collect()
            }
            Source::Facet(facet) => {
                // The first block may have nothing inside the window.
                let params =
                    vec![facet.key(first / BLOCK).into(), facet.key(last / BLOCK).into(), (limit + 1).into()];
                let rest = format!("AND key >= ? AND key <= ? ORDER BY key {order} LIMIT ?");
                let blocks = store.select::<Block>(org.as_str(), &rest, params).await?;
                let marked = blocks.into_iter().flat_map(|Block(block, bits)| {
                    let set = (0..BLOCK).filter(move |bit| bits[*bit as usize / 64] >> (bit % 64) & 1 == 1);
                    set.map(move |bit| block * BLOCK + bit)
                });
                marked
                    .filter(|position| self.window.contains(position))
                    .take(limit + BLOCK as usize)
                    .collect()
            }
        })
    }
}

/// The last of a stream's leading events for which `holds` is true, by bisection.
pub async fn last_of(
    store: &Store,
    org: OrgId,
    stream: &str,
    holds: impl Fn(&Event) -> bool,
) -> Result<Option<Event>> {
    let (mut low, mut high, mut found) = (1, store.revision(org.as_str(), stream).await?, None);
    // Usually it is all of the stream or none.
    let mut likely = [high, low].into_iter();
    while low <= high {
        let probe = likely.next().unwrap_or(low.midpoint(high));
        match store.read_revisions(org.as_str(), stream, &[probe]).await?.pop().filter(&holds) {
            Some(event) => (low, found) = (probe + 1, Some(event)),
            None => high = probe - 1,
        }
    }
    Ok(found)
}
