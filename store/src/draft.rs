//! What a batch of appends would write, given where the heads are.

use std::collections::HashMap;

use crate::appends::Append;
use crate::chain::Record;
use crate::changes::Edits;
use crate::db::Bulk;
use crate::log::{self, Tip};
use crate::recent::Remembering;
use crate::value::distinct;
use crate::{Changes, Error, Expected, Result, Shared, Write};

type Revisions<'a> = HashMap<(&'a str, &'a str), u64>;

pub(crate) struct Draft {
    /// The heads afterwards.
    pub tips: Vec<Tip>,
    /// Each with the index of its organisation's tip.
    pub records: Vec<(usize, Record)>,
    /// One for each append.
    pub results: Vec<Result<u64>>,
    pub edits: Vec<Edits>,
}

impl Draft {
    /// `tips` are those of the batch's [`organizations`].
    pub fn new(
        shared: &Shared,
        conn: &mut Remembering,
        mut tips: Vec<Tip>,
        batch: &[Append],
    ) -> Result<Draft> {
        let streams =
            distinct(batch.iter().flat_map(|a| a.writes.iter().map(|write| (&*a.org, &*write.stream))));
        let mut revisions: Revisions = streams.iter().copied().zip(conn.revisions(&streams)?).collect();

        let (mut records, mut results, mut changes) = (Vec::new(), Vec::new(), Changes::default());
        for Append { org, writes, .. } in batch {
            let index = tips.partition_point(|tip| tip.org < *org);
            let tip = &mut tips[index];
            results.push(admit(org, writes, &mut revisions).map(|starts| {
                for (write, start) in writes.iter().zip(starts) {
                    for (event, revision) in write.events.iter().zip(start + 1..) {
                        let event = event.clone().at(tip.position + 1, &write.stream, revision);
                        let record = Record::seal(org, &tip.hash, event);
                        (tip.position, tip.hash) = (record.event.position, record.hash);
                        changes.project(&shared.projectors, org, &record.event);
                        records.push((index, record));
                    }
                }
                tip.position
            }));
        }
        let edits = changes.finish("", |table, keys| conn.docs(table, keys))?;
        Ok(Draft { tips, records, results, edits })
    }

    pub fn events(&self) -> impl Iterator<Item = (&str, &Record)> {
        self.records.iter().map(|(index, record)| (&*self.tips[*index].org, record))
    }

    pub fn bulks(&self) -> Vec<Bulk<'_>> {
        let heads = self.tips.iter().filter(|_| !self.records.is_empty());
        let own = [log::event_rows(self.events()), log::head_rows(heads)];
        own.into_iter().chain(self.edits.iter().flat_map(Edits::bulks)).collect()
    }
}

/// Checks an append's expectations. If they hold, advances its streams and gives the revision before each write.
fn admit<'a>(org: &'a str, writes: &'a [Write], revisions: &mut Revisions<'a>) -> Result<Vec<u64>> {
    let key = |write: &'a Write| (org, &*write.stream);
    let mut starts = Vec::with_capacity(writes.len());
    for write in writes {
        let current = revisions[&key(write)];
        if write.expected != Expected::Any && write.expected != Expected::Exactly(current) {
            revisions.extend(writes.iter().map(key).zip(starts).rev());
            return Err(Error::Conflict { stream: write.stream.clone(), current: revisions[&key(write)] });
        }
        starts.push(current);
        revisions.insert(key(write), current + write.events.len() as u64);
    }
    Ok(starts)
}

/// Sorted, which is the order in which heads are locked.
pub(crate) fn organizations(batch: &[Append]) -> Vec<&str> {
    distinct(batch.iter().map(|append| &*append.org))
}
