//! Full-text search, on FTS5 or on a GIN index of `tsvector`s. The index follows behind the log, so that it
//! costs appends nothing, and a search first brings it up to date.
//!
//! An entry's id is its organisation's number and then its event's position, so newest first is the
//! index's own order. Filters are words too, which lets the engine intersect them with the query.

mod index;
mod words;

pub use index::Rows;
pub(crate) use index::forget;
pub use words::excerpt;

use sha2::{Digest, Sha256};

use crate::db::{Cell, Conn, Mode};
use crate::value::fit;
use crate::{Dialect, Error, Event, Result, Store, log};

const POSITION_BITS: u32 = 40;
/// GIN gives its matches in no order, so PostgreSQL is asked for one span of ids at a time, newest first.
const SPAN_BITS: u32 = 15;
const MAX_QUERY_WORDS: usize = 256;
const MAX_HITS: usize = 1000;

/// What a projector wants found of an event that has text.
pub struct Searchable {
    pub text: String,
    /// What a search may filter by, such as the ids of a repository and a task.
    pub tags: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Any text. An entry matches if it has every word, whatever their case, accents and order.
    pub text: String,
    /// An entry needs one tag from each list, so an empty list matches nothing.
    pub tags: Vec<Vec<String>>,
    /// Only events before this position: the last hit's, for the next page.
    pub before: Option<u64>,
    /// At most 1,000.
    pub limit: usize,
}

impl Store {
    /// The matching events, newest first.
    pub async fn search(&self, org: &str, search: Search) -> Result<Vec<Event>> {
        let words = words::words(&search.text);
        if words.len() > MAX_QUERY_WORDS {
            return Err(Error::Invalid(format!(
                "a search may have at most {MAX_QUERY_WORDS} different words"
            )));
        }
        let words = words.into_iter().map(|word| vec![word.into_owned()]);
        let mut groups: Vec<Vec<String>> = words.collect();
        if groups.is_empty() || search.tags.iter().any(Vec::is_empty) {
            return Ok(Vec::new());
        }
        groups.extend(search.tags.iter().map(|tags| tags.iter().map(|tag| tag_word(tag)).collect()));

        loop {
            let (org, groups) = (fit(org).into_owned(), groups.clone());
            let goal = self.update_search(&org).await?;
            if goal == 0 {
                return Ok(Vec::new());
            }
            let read = move |conn: &mut dyn Conn| {
                // A rebuild may have emptied the index since.
                let reach = index::reach(conn, &org)?.filter(|reach| reach.position >= goal);
                let Some(reach) = reach else { return Ok(None) };
                let end = reach.position.min(search.before.unwrap_or(u64::MAX).saturating_sub(1));
                let ids = find(conn, &groups, reach.base, reach.base + end, search.limit.min(MAX_HITS))?;
                let positions: Vec<u64> = ids.iter().map(|id| id - reach.base).collect();
                log::events_at(conn, &org, &positions).map(Some)
            };
            if let Some(events) = self.pooled(|conn| conn.transaction(Mode::Snapshot, read)).await? {
                return Ok(events);
            }
        }
    }
}

/// The highest ids from `first` to `last` whose entries have a word of each group.
fn find(
    conn: &mut dyn Conn,
    groups: &[Vec<String>],
    first: u64,
    last: u64,
    limit: usize,
) -> Result<Vec<u64>> {
    let query = |quote: char, or: &str, and: &str| {
        let any = |group: &Vec<String>| {
            group.iter().map(|word| format!("{quote}{word}{quote}")).collect::<Vec<_>>()
        };
        groups.iter().map(|group| format!("({})", any(group).join(or))).collect::<Vec<_>>().join(and)
    };
    let id = |row: &[Cell]| Ok(row[0].count());
    if conn.dialect() == Dialect::Sqlite {
        let sql = "SELECT rowid FROM store_search WHERE store_search MATCH ? AND rowid BETWEEN ? AND ?
                   ORDER BY rowid DESC LIMIT ?";
        let params =
            [Cell::Text(&query('"', " OR ", " AND ")), first.into(), last.into(), (limit as u64).into()];
        return conn.all(sql, &params, id);
    }
    // With `+ 0`, these leave the planner only the GIN index, and one plan for all spans.
    conn.script("SET LOCAL enable_seqscan = off; SET LOCAL plan_cache_mode = force_generic_plan")?;
    let sql =
        "SELECT rowid FROM store_search WHERE array_to_tsvector(string_to_array(words, ' ')) @@ ?::tsquery
               AND rowid + 0 <= ? ORDER BY rowid + 0 DESC LIMIT ?";
    let (query, mut ids) = (query('\'', " | ", " & "), Vec::new());
    for span in (first >> SPAN_BITS..=last >> SPAN_BITS).rev() {
        if ids.len() < limit {
            let query = format!("{query} & '{}'", span_word(span));
            ids.extend(conn.all(
                sql,
                &[Cell::Text(&query), last.into(), ((limit - ids.len()) as u64).into()],
                id,
            )?);
        }
    }
    Ok(ids)
}

/// Neither sign is a letter, so no text can give one of these words.
fn tag_word(tag: &str) -> String {
    format!("§{}", hex::encode(&Sha256::digest(tag)[..10]))
}

fn span_word(span: u64) -> String {
    format!("¶{span}")
}
