//! Feeding the search index from the log, and taking erased text out of it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;

use super::{POSITION_BITS, SPAN_BITS, Searchable, span_word, tag_word, words};
use crate::chain::Record;
use crate::db::{Action, Bulk, Cell, Conn, Mode, Type};
use crate::log::{self, Pager};
use crate::value::fit;
use crate::view::parse;
use crate::{Dialect, Error, Result, Shared, Store, View};

/// PostgreSQL's limit for one `tsvector` is 1 MiB, with up to four bytes more for each word.
const MAX_ENTRY_BYTES: usize = 900_000;
/// A text of this size cannot reach that, however its words repeat.
const MAX_REPEATING_BYTES: usize = 16 << 10;

/// The most that one transaction indexes.
#[derive(Clone, Copy)]
struct Pace {
    events: u64,
    bytes: usize,
}

/// On SQLite a command may have to wait for one step.
const BESIDE_COMMANDS: Pace = Pace { events: 512, bytes: 256 << 10 };
const IN_BULK: Pace = Pace { events: 16_384, bytes: 4 << 20 };

impl Store {
    /// Keeps the index near the end of the log, so that no search has much to catch up on. Ends at `close`.
    pub async fn follow_for_search(&self) {
        let mut notices = self.notices();
        while !self.shared.db.is_closed() {
            let updated = async {
                for head in self.heads().await? {
                    self.update_search(&head.org).await?;
                }
                Ok::<_, Error>(())
            };
            match updated.await {
                Ok(()) => tokio::select! {
                    Ok(_) | Err(RecvError::Lagged(_)) = notices.recv() => {}
                    () = self.shared.feed.closed() => return,
                },
                Err(error) => tracing::debug!(%error, "the search index is behind"),
            }
            // Gathering a second's events makes few, large steps.
            tokio::time::sleep(Duration::from_secs(1)).await;
            notices = notices.resubscribe();
        }
    }

    /// How many events, of all organisations, the index has yet to take in.
    pub async fn search_lag(&self) -> Result<u64> {
        let sql = "SELECT CAST(coalesce(sum(h.position - coalesce(i.position, 0)), 0) AS bigint)
                   FROM heads h LEFT JOIN store_indexed i ON i.org = h.org";
        self.pooled(move |conn| conn.number(sql, &[])).await
    }

    /// Builds the search index afresh. `progress` gets the events done and their total.
    /// Meanwhile a search waits for its organisation's part, and never sees half of it.
    pub async fn rebuild_search(&self, progress: impl Fn(u64, u64) + Send + Sync) -> Result<()> {
        self.long(|_, conn, _| conn.transaction(Mode::Exclusive, clear)).await?;
        let heads = self.heads().await?;
        let (mut done, total) = (0, heads.iter().map(|head| head.position).sum::<u64>());
        for head in heads {
            self.fill_search(&head.org, head.position, |reached| progress(total.min(done + reached), total))
                .await?;
            done += head.position;
        }
        Ok(())
    }

    /// Indexes up to where the log ends now, and gives that position, or 0 if there is no index to keep.
    pub(super) async fn update_search(&self, org: &str) -> Result<u64> {
        let mut goal = u64::MAX;
        loop {
            let _turn = self.shared.indexing.lock().await;
            let step = self.read_step(org, None, BESIDE_COMMANDS).await?;
            goal = goal.min(step.end);
            if self.take_step(org, step).await? >= goal {
                return Ok(goal);
            }
        }
    }

    /// The same in large steps, each read while the one before it is written.
    async fn fill_search(&self, org: &str, goal: u64, progress: impl Fn(u64)) -> Result<()> {
        let mut step = self.read_step(org, None, IN_BULK).await?;
        while step.end > 0 {
            let (_turn, expected) = (self.shared.indexing.lock().await, step.reached);
            let (reached, next) =
                tokio::try_join!(self.take_step(org, step), self.read_step(org, Some(expected), IN_BULK))?;
            progress(reached);
            if reached >= goal.min(next.end) {
                break;
            }
            step = if reached == expected { next } else { self.read_step(org, None, IN_BULK).await? };
        }
        Ok(())
    }

    async fn read_step(&self, org: &str, after: Option<u64>, pace: Pace) -> Result<Step> {
        let (shared, org) = (self.shared.clone(), org.to_owned());
        // GIN gains from large steps, and no command waits for it.
        let pace = if self.dialect() == Dialect::Sqlite { pace } else { IN_BULK };
        self.pooled(move |conn| Step::read(&shared, conn, &org, after, pace)).await
    }

    /// Gives the position that the index has reached.
    async fn take_step(&self, org: &str, step: Step) -> Result<u64> {
        let (Some(from), org) = (step.from, org.to_owned()) else { return Ok(step.reached) };
        self.pooled(move |conn| step.write(conn, &org, from)).await
    }
}

/// The live views of the organisation being indexed, for tags that an event does not carry itself.
pub struct Rows<'a> {
    conn: &'a mut dyn Conn,
    org: &'a str,
    seen: HashMap<(&'static str, String), Option<String>>,
    failure: Option<Error>,
}

impl Rows<'_> {
    /// If the read fails, so does the indexing, which is then tried again.
    pub fn get<V: View>(&mut self, key: &str) -> Option<V> {
        let doc = self.seen.entry((V::TABLE.name, key.into())).or_insert_with(|| {
            let mut found = None;
            let keys = [(Some(self.org), &*fit(key))];
            if let Err(error) =
                self.conn.docs(V::TABLE.name, &keys, &mut |_, _, doc| found = Some(doc.into()))
            {
                self.failure = Some(error);
            }
            found
        });
        parse(doc.as_deref()?).map_err(|error| self.failure = Some(error)).ok()
    }
}

/// How far an organisation's log has been indexed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Reach {
    /// An entry's id is this plus its position.
    pub base: u64,
    pub position: u64,
    version: u64,
}

pub(super) fn reach(conn: &mut dyn Conn, org: &str) -> Result<Option<Reach>> {
    let sql = "SELECT number, position, version FROM store_indexed WHERE org = ?";
    let decode = |row: &[Cell]| {
        Ok(Reach { base: row[0].count() << POSITION_BITS, position: row[1].count(), version: row[2].count() })
    };
    Ok(conn.all(sql, &[Cell::Text(org)], decode)?.pop())
}

/// The entries of some events, ready to be written.
#[derive(Default)]
struct Step {
    /// Where the index must be for them to fit. `None` if there is nothing to write.
    from: Option<Reach>,
    reached: u64,
    /// Of the log.
    end: u64,
    erasures: u64,
    entries: Vec<(u64, String)>,
}

impl Step {
    /// Begins `after` a position, or else where the index ends.
    fn read(shared: &Shared, conn: &mut dyn Conn, org: &str, after: Option<u64>, pace: Pace) -> Result<Step> {
        let version: u64 =
            shared.projectors.iter().map(|projector| u64::from(projector.search_version())).sum();
        let end = log::head(conn, org)?.position;
        let nothing = |reached, end| Step { reached, end, ..Step::default() };
        let from = match reach(conn, org)? {
            _ if end == 0 || version == 0 => return Ok(nothing(0, 0)),
            // A later release keeps the index now.
            Some(reach) if reach.version > version => return Ok(nothing(reach.position, reach.position)),
            Some(reach) if reach.version == version => {
                Reach { position: after.unwrap_or(reach.position), ..reach }
            }
            _ => {
                return conn
                    .transaction(Mode::Exclusive, |conn| start(conn, org, version))
                    .map(|()| nothing(0, end));
            }
        };
        if from.position >= end {
            return Ok(nothing(end, end));
        }

        let erasures = conn.number("SELECT erasures FROM store_state", &[])?;
        let mut step = Step { from: Some(from), reached: from.position, end, erasures, entries: vec![] };
        let feeders = shared.projectors.iter().filter(|projector| projector.search_version() > 0);
        let streams = feeders
            .map(|projector| projector.searchable_streams())
            .reduce(|a, b| if a == b { a } else { "" });
        let last = end.min(from.position + pace.events);
        let (dialect, mut pager) =
            (conn.dialect(), Pager::new(org, from.position).only(streams.unwrap_or(""), last).at_most(16));
        let (mut rows, mut bytes) = (Rows { conn, org, seen: HashMap::new(), failure: None }, 0);
        let mut page = Vec::new().into_iter();
        while bytes < pace.bytes {
            if page.len() == 0 && !pager.finished {
                page = pager.next(rows.conn)?.into_iter();
            }
            let Some(Record { event, .. }) = page.next() else {
                step.reached = last;
                break;
            };
            step.reached = event.position;
            let Some(text) = &event.text else { continue };
            let id = from.base + event.position;
            let found =
                shared.projectors.iter().find_map(|projector| projector.searchable(&event, &mut rows));
            step.entries.extend(found.map(|searchable| (id, entry(dialect, id, &searchable))));
            bytes += text.len();
        }
        rows.failure.map_or(Ok(step), Err)
    }

    fn write(&self, conn: &mut dyn Conn, org: &str, from: Reach) -> Result<u64> {
        let dialect = conn.dialect();
        let reached = conn.transaction(Mode::Write, |conn| {
            // Another process may have taken this step, or erased some of the text, since it was read.
            let now =
                conn.number(&format!("SELECT erasures FROM store_state {}", dialect.for_update()), &[])?;
            if now != self.erasures || reach(conn, org)? != Some(from) {
                return Ok(0);
            }
            let mut bulk =
                Bulk::new("store_search", &[("rowid", Type::Int), ("words", Type::Text)], Action::Insert);
            bulk.cells.extend(self.entries.iter().flat_map(|(id, words)| [(*id).into(), Cell::Text(words)]));
            conn.write(&[bulk])?;
            conn.execute(
                "UPDATE store_indexed SET position = ? WHERE org = ?",
                &[self.reached.into(), Cell::Text(org)],
            )?;
            Ok(self.reached)
        })?;
        if dialect == Dialect::Postgres && !self.entries.is_empty() {
            // Otherwise a search would read the new entries one by one, once for each span.
            conn.execute("SELECT gin_clean_pending_list('store_search_words')", &[])?;
        }
        Ok(reached)
    }
}

fn entry(dialect: Dialect, id: u64, Searchable { text, tags }: &Searchable) -> String {
    let span = (dialect == Dialect::Postgres).then(|| span_word(id >> SPAN_BITS));
    let mut entry = String::with_capacity(text.len().min(MAX_ENTRY_BYTES) + 64);
    tags.iter().map(|tag| tag_word(tag)).chain(span).for_each(|word| entry.extend([&word, " "]));
    let mut bytes = 0;
    let mut add = |word: Cow<str>| {
        bytes += word.len() + 4;
        if bytes <= MAX_ENTRY_BYTES {
            entry.extend([&word, " "]);
        }
    };
    // FTS5 drops repeats itself, for less than sorting them out would cost.
    match dialect == Dialect::Sqlite && text.len() <= MAX_REPEATING_BYTES {
        true => words::every_word(text).for_each(&mut add),
        false => words::words(text).into_iter().for_each(&mut add),
    }
    entry.pop();
    entry
}

/// Gives an organisation its number, after emptying an index that an earlier version made.
fn start(conn: &mut dyn Conn, org: &str, version: u64) -> Result<()> {
    if conn.number("SELECT count(*) FROM store_indexed WHERE version < ?", &[version.into()])? > 0 {
        clear(conn)?;
    }
    let sql = "INSERT INTO store_indexed (org, number, position, version)
               VALUES (?, (SELECT coalesce(max(number), 0) + 1 FROM store_indexed), 0, ?) ON CONFLICT DO NOTHING";
    conn.execute(sql, &[Cell::Text(org), version.into()])
}

fn clear(conn: &mut dyn Conn) -> Result<()> {
    conn.script(match conn.dialect() {
        Dialect::Sqlite => {
            // With these two, a step in bulk makes one segment, and segments are merged less often.
            "INSERT INTO store_search (store_search) VALUES ('delete-all'); DELETE FROM store_indexed;
             INSERT INTO store_search (store_search, rank) VALUES ('hashsize', 16777216), ('automerge', 8)"
        }
        Dialect::Postgres => "TRUNCATE store_indexed, store_search",
    })
}

/// Removes the entries of the events that a condition picks.
pub(crate) fn forget(conn: &mut dyn Conn, org: &str, condition: &str, params: &[Cell]) -> Result<()> {
    let Some(Reach { base, .. }) = reach(conn, org)? else { return Ok(()) };
    let ids = format!("SELECT position + ?{} FROM events WHERE {condition}", params.len() + 1);
    conn.execute(
        &format!("DELETE FROM store_search WHERE rowid IN ({ids})"),
        &[params, &[base.into()]].concat(),
    )
}
