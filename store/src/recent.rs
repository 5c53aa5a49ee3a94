//! The revisions and rows that the writer has lately read or written, which spare it most of its queries.
//!
//! Both change only with an append, which moves the organisation's head, or with a rebuild, which raises
//! the store's generation. So they are trusted only under the head's lock, and if neither has moved.
//! Readers never see them.

use std::collections::HashMap;

use crate::db::{Bulk, Cell, Conn, Mode, OnRow};
use crate::log::Tip;
use crate::{Dialect, Result};

/// Past this it starts again, which costs one batch its queries.
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Recent {
    generation: u64,
    orgs: HashMap<String, Org>,
    bytes: usize,
}

#[derive(Default)]
struct Org {
    tip: Option<Tip>,
    revisions: HashMap<String, u64>,
    /// By table and key. `None` is a row known not to exist.
    docs: HashMap<String, HashMap<String, Option<String>>>,
}

impl Recent {
    /// A connection that answers from here where it can. `tips` are the heads that `conn` has just locked.
    /// If the transaction does not commit, this whole value must be dropped.
    pub fn over<'a>(&'a mut self, conn: &'a mut dyn Conn, generation: u64, tips: &[Tip]) -> Remembering<'a> {
        if self.generation != generation || self.bytes > MAX_BYTES {
            *self = Recent { generation, ..Recent::default() };
        }
        for tip in tips {
            if self.orgs.get(&tip.org).is_none_or(|org| org.tip.as_ref() != Some(tip)) {
                self.orgs.insert(tip.org.clone(), Org::default());
            }
        }
        Remembering { conn, recent: self }
    }

    /// Notes where the heads are after the transaction.
    pub fn holds_at(&mut self, tips: &[Tip]) {
        for tip in tips {
            self.orgs.entry(tip.org.clone()).or_default().tip = Some(tip.clone());
        }
    }

    fn doc(&self, table: &str, org: &str, key: &str) -> Option<&Option<String>> {
        self.orgs.get(org)?.docs.get(table)?.get(key)
    }

    fn keep_doc(&mut self, table: &str, org: &str, key: &str, doc: Option<&str>) {
        let Some(org) = self.orgs.get_mut(org) else { return };
        let weight = |doc: Option<&str>| 100 + key.len() + doc.map_or(0, str::len);
        let before = org.docs.entry(table.into()).or_default().insert(key.into(), doc.map(Into::into));
        self.bytes = self.bytes + weight(doc) - before.map_or(0, |before| weight(before.as_deref()));
    }

    fn revision(&self, org: &str, stream: &str) -> Option<u64> {
        self.orgs.get(org)?.revisions.get(stream).copied()
    }

    fn keep_revision(&mut self, org: &str, stream: &str, revision: u64) {
        if self.orgs.get_mut(org).is_some_and(|org| org.revisions.insert(stream.into(), revision).is_none()) {
            self.bytes += 100 + stream.len();
        }
    }
}

pub(crate) struct Remembering<'a> {
    conn: &'a mut dyn Conn,
    recent: &'a mut Recent,
}

impl Conn for Remembering<'_> {
    fn revisions(&mut self, streams: &[(&str, &str)]) -> Result<Vec<u64>> {
        let unknown = streams.iter().filter(|(org, stream)| self.recent.revision(org, stream).is_none());
        let unknown: Vec<_> = unknown.copied().collect();
        if !unknown.is_empty() {
            for ((org, stream), revision) in unknown.iter().zip(self.conn.revisions(&unknown)?) {
                self.recent.keep_revision(org, stream, revision);
            }
        }
        let known =
            |(org, stream): &(&str, &str)| self.recent.revision(org, stream).expect("its head is locked");
        Ok(streams.iter().map(known).collect())
    }

    fn docs(
        &mut self,
        table: &str,
        keys: &[(Option<&str>, &str)],
        found: &mut dyn FnMut(usize, &str, &str),
    ) -> Result<()> {
        let (mut unknown, mut indexes) = (Vec::new(), Vec::new());
        for (index, &(org, key)) in keys.iter().enumerate() {
            let owner = org.unwrap_or("");
            match self.recent.doc(table, owner, key) {
                Some(doc) => doc.iter().for_each(|doc| found(index, owner, doc)),
                None => {
                    self.recent.keep_doc(table, owner, key, None);
                    unknown.push((org, key));
                    indexes.push(index);
                }
            }
        }
        self.conn.docs(table, &unknown, &mut |at, org, doc| {
            self.recent.keep_doc(table, org, unknown[at].1, Some(doc));
            found(indexes[at], org, doc);
        })
    }

    fn write(&mut self, bulks: &[Bulk]) -> Result<()> {
        for bulk in bulks {
            let column = |name| bulk.columns.iter().position(|(column, _)| *column == name);
            let rows = bulk.cells.chunks(bulk.columns.len());
            match ["org", "key", "doc", "stream", "revision"].map(column) {
                // A deletion has no `doc`.
                [Some(org), Some(key), doc, ..] => rows.for_each(|row| {
                    let doc = doc.map(|doc| row[doc].text());
                    self.recent.keep_doc(bulk.table, row[org].text(), row[key].text(), doc);
                }),
                [Some(org), None, _, Some(stream), Some(revision)] => rows.for_each(|row| {
                    self.recent.keep_revision(row[org].text(), row[stream].text(), row[revision].count());
                }),
                _ => {}
            }
        }
        self.conn.write(bulks)
    }

    fn dialect(&self) -> Dialect {
        self.conn.dialect()
    }

    fn begin(&mut self, mode: Mode) -> Result<()> {
        self.conn.begin(mode)
    }

    fn end(&mut self, sql: &str) -> Result<()> {
        self.conn.end(sql)
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.conn.script(sql)
    }

    fn each(&mut self, sql: &str, params: &[Cell], on_row: OnRow) -> Result<()> {
        self.conn.each(sql, params, on_row)
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        self.conn.has_table(name)
    }
}
