//! Feeding the search index from the log, and taking erased text out of it.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;

use super::{POSITION_BITS, SPAN_BITS, Searchable, span_word, tag_word, words};
use crate::db::{Action, Bulk, Cell, Conn, Mode, Type};
use crate::log::{self, Pager};
use crate::value::fit;
use crate::view::parse;
use crate::{Dialect, Error, Result, Shared, Store, View};

/// PostgreSQL's limit for one `tsvector` is 1 MiB, with up to four bytes more for each word.
const MAX_ENTRY_BYTES: usize = 900_000;

impl Store {
    /// Keeps the index near the end of the log, so that no search has much to catch up on. Ends at `close`.
    pub async fn follow_for_search(&self) {
        let mut notices = self.notices();
        while !self.shared.db.is_closed() {
            let updated = async {
                for head in self.heads().await? {
                    self.update_search(&head.org, &|_| ()).await?;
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
            self.update_search(&head.org, &|reached| progress(total.min(done + reached), total)).await?;
            done += head.position;
        }
        Ok(())
    }

    /// Indexes up to where the log ends now, and gives that position, or 0 if there is no index to keep.
    pub(super) async fn update_search(&self, org: &str, progress: &(dyn Fn(u64) + Sync)) -> Result<u64> {
        let mut goal = u64::MAX;
        loop {
            let (shared, org) = (self.shared.clone(), org.to_owned());
            let turn = self.shared.indexing.lock().await;
            let (reached, end) = self.pooled(move |conn| step(&shared, conn, &org)).await?;
            drop(turn);
            progress(reached);
            goal = goal.min(end);
            if reached >= goal {
                return Ok(goal);
            }
        }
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

/// Indexes a few events. Gives the position reached, and the end of the log.
fn step(shared: &Shared, conn: &mut dyn Conn, org: &str) -> Result<(u64, u64)> {
    let version: u64 = shared.projectors.iter().map(|projector| u64::from(projector.search_version())).sum();
    let end = log::head(conn, org)?.position;
    let from = match reach(conn, org)? {
        _ if end == 0 || version == 0 => return Ok((0, 0)),
        // A later release keeps the index now.
        Some(reach) if reach.version > version => return Ok((reach.position, reach.position)),
        Some(reach) if reach.version == version => reach,
        _ => return conn.transaction(Mode::Exclusive, |conn| start(conn, org, version)).map(|()| (0, end)),
    };
    if from.position >= end {
        return Ok((end, end));
    }

    let erasures = conn.number("SELECT erasures FROM store_state", &[])?;
    let dialect = conn.dialect();
    // On SQLite a command may have to wait for one step. GIN gains from large ones.
    let events = if dialect == Dialect::Sqlite { 512 } else { 8192 };
    let page = Pager::new(org, from.position).at_most(events).next(conn)?;
    let reached = page.last().map_or(end, |record| record.event.position);
    let mut rows = Rows { conn, org, seen: HashMap::new(), failure: None };
    let mut entries = Vec::new();
    for event in page.iter().map(|record| &record.event).filter(|event| event.text.is_some()) {
        let id = from.base + event.position;
        let found = shared.projectors.iter().find_map(|projector| projector.searchable(event, &mut rows));
        entries.extend(found.map(|searchable| (id, entry(dialect, id, &searchable))));
    }
    rows.failure.map_or(Ok(()), Err)?;

    let reached = conn.transaction(Mode::Write, |conn| {
        // Another process may have taken this step, or erased some of the text, since it was read.
        let now = conn.number(&format!("SELECT erasures FROM store_state {}", dialect.for_update()), &[])?;
        if now != erasures || reach(conn, org)? != Some(from) {
            return Ok(from.position);
        }
        let mut bulk =
            Bulk::new("store_search", &[("rowid", Type::Int), ("words", Type::Text)], Action::Insert);
        bulk.cells.extend(entries.iter().flat_map(|(id, words)| [(*id).into(), Cell::Text(words)]));
        conn.write(&[bulk])?;
        conn.execute(
            "UPDATE store_indexed SET position = ? WHERE org = ?",
            &[reached.into(), Cell::Text(org)],
        )?;
        Ok(reached)
    })?;
    if dialect == Dialect::Postgres && !entries.is_empty() {
        // Otherwise a search would read the new entries one by one, once for each span.
        conn.execute("SELECT gin_clean_pending_list('store_search_words')", &[])?;
    }
    Ok((reached, end))
}

fn entry(dialect: Dialect, id: u64, searchable: &Searchable) -> String {
    let span = (dialect == Dialect::Postgres).then(|| span_word(id >> SPAN_BITS));
    let tags = searchable.tags.iter().map(|tag| tag_word(tag)).chain(span);
    let mut bytes = 0;
    let words = words::words(&searchable.text).into_iter().take_while(|word| {
        bytes += word.len() + 4;
        bytes <= MAX_ENTRY_BYTES
    });
    tags.chain(words).collect::<Vec<_>>().join(" ")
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
            "INSERT INTO store_search (store_search) VALUES ('delete-all'); DELETE FROM store_indexed"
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
