//! The revisions and rows that the writer has lately read or written, which spare it most of its queries.
//!
//! Both change only with an append, which moves the organisation's head, or with a rebuild, which raises
//! the store's generation. So they count only if neither is found to have moved, under the head's lock.
//! Readers never see them.

use std::collections::HashMap;

use crate::Result;
use crate::chain::Record;
use crate::changes::Edits;
use crate::db::{Conn, Keys};
use crate::draft::Draft;
use crate::log::{Standing, Tip};

/// Past this it starts again, which costs one batch its queries.
const MAX_BYTES: usize = 2 << 20;
/// After so many batches in a row with no other process's between them, the next is likely to be one too.
const CALM: u32 = 4;

#[derive(Default)]
pub(crate) struct Recent {
    generation: u64,
    orgs: HashMap<String, Org>,
    bytes: usize,
}

#[derive(Default)]
struct Org {
    tip: Option<Tip>,
    batches: u32,
    revisions: HashMap<String, u64>,
    /// By table and key. `None` is a row known not to exist.
    docs: HashMap<String, HashMap<String, Option<String>>>,
}

impl Recent {
    /// Reads from here what it can, and the rest from `conn`. `tips` are the heads that are locked, or will be checked.
    /// If the batch is not committed, this whole value must be dropped.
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

    /// Takes in a draft that has been committed.
    pub fn keep(&mut self, draft: &Draft) {
        for tip in &draft.tips {
            let org = self.orgs.entry(tip.org.clone()).or_default();
            (org.tip, org.batches) = (Some(tip.clone()), org.batches.saturating_add(1));
        }
        for (org, Record { event, .. }) in draft.events() {
            self.keep_revision(org, &event.stream, event.revision);
        }
        for (table, org, key, doc) in draft.edits.iter().flat_map(Edits::docs) {
            self.keep_doc(table, org, key, doc);
        }
    }

    /// Where these organisations' heads were left, if nobody else has moved one lately.
    pub fn undisturbed(&self, orgs: &[&str]) -> Option<Standing> {
        let tip = |org: &&str| self.orgs.get(*org).filter(|org| org.batches >= CALM)?.tip.clone();
        let tips = orgs.iter().map(tip).collect::<Option<_>>()?;
        Some(Standing { generation: self.generation, tips })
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

impl Remembering<'_> {
    pub fn revisions(&mut self, streams: &[(&str, &str)]) -> Result<Vec<u64>> {
        let unknown = streams.iter().filter(|(org, stream)| self.recent.revision(org, stream).is_none());
        let unknown: Vec<_> = unknown.copied().collect();
        if !unknown.is_empty() {
            for ((org, stream), revision) in unknown.iter().zip(self.conn.revisions(&unknown)?) {
                self.recent.keep_revision(org, stream, revision);
            }
        }
        let known =
            |(org, stream): &(&str, &str)| self.recent.revision(org, stream).expect("its head was given");
        Ok(streams.iter().map(known).collect())
    }

    pub fn docs(&mut self, table: &str, keys: &Keys) -> Result<Vec<Option<String>>> {
        let (mut docs, mut unknown, mut indexes) = (vec![None; keys.len()], Vec::new(), Vec::new());
        for (index, &(org, key)) in keys.iter().enumerate() {
            let owner = org.unwrap_or("");
            match self.recent.doc(table, owner, key) {
                Some(doc) => docs[index].clone_from(doc),
                None => {
                    self.recent.keep_doc(table, owner, key, None);
                    unknown.push((org, key));
                    indexes.push(index);
                }
            }
        }
        self.conn.docs(table, &unknown, &mut |at, org, doc| {
            self.recent.keep_doc(table, org, unknown[at].1, Some(doc));
            docs[indexes[at]] = Some(doc.into());
        })?;
        Ok(docs)
    }
}
