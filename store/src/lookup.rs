//! Point reads. SQLite answers them on the caller's thread. For PostgreSQL one thread gathers those
//! that wait into one query; it takes them before it asks, so no answer is stale.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::db::{Cell, Conn, Keys};
use crate::queue::Queue;
use crate::value::fit;
use crate::view::parse;
use crate::{Dialect, Error, Result, Shared, Store, Table, View};

const MAX_WAITING: usize = 16_384;
/// Every call begins with a point read, so this is how soon it fails while the database is silent.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) type Lookups = Queue<Asks>;

#[derive(Default)]
pub(crate) struct Asks {
    /// Sorted, so that the same tables make the same statement.
    docs: BTreeMap<&'static str, Vec<Ask<Found>>>,
    revisions: Vec<Ask<u64>>,
    count: usize,
}

/// A row's organisation and document.
type Found = Option<(String, String)>;

struct Ask<T> {
    org: Option<String>,
    key: String,
    reply: oneshot::Sender<Result<T>>,
}

/// One of the rows that were read together, if it exists.
#[derive(PartialEq)]
pub struct Doc(Option<String>);

impl Doc {
    pub fn parse<V: View>(&self) -> Result<Option<V>> {
        self.0.as_deref().map(parse).transpose()
    }
}

impl Store {
    /// Reads rows of several tables for about the price of one.
    pub async fn together<const N: usize>(
        &self,
        org: &str,
        keys: [(&'static Table, &str); N],
    ) -> Result<[Doc; N]> {
        self.shared.fitness.check()?;
        let (org, keys) = (fit(org), keys.map(|(table, key)| (table.name, fit(key))));
        let mut docs = [const { Doc(None) }; N];
        match self.dialect() {
            // Most of a statement's cost is in locking the file.
            Dialect::Sqlite => {
                let (mut sql, mut params) = (String::with_capacity(80 * N), Vec::with_capacity(2 * N));
                for (table, key) in &keys {
                    let start = if sql.is_empty() { "SELECT " } else { ", " };
                    sql.extend([start, "(SELECT doc FROM \"", table, "\" WHERE key = ? AND org = ?)"]);
                    params.extend([Cell::Text(key), Cell::Text(&org)]);
                }
                self.shared.db.lend(|conn| {
                    conn.each(&sql, &params, &mut |row| {
                        docs = std::array::from_fn(|at| Doc(row[at].present().map(|doc| doc.text().into())));
                        Ok(())
                    })
                })?;
            }
            Dialect::Postgres => {
                let asked = keys.iter().map(|(table, key)| {
                    self.ask(Some(&org), key, |asks| asks.docs.entry(table).or_default())
                });
                for (doc, found) in docs.iter_mut().zip(futures::future::try_join_all(asked).await?) {
                    doc.0 = found.map(|(_, doc)| doc);
                }
            }
        }
        Ok(docs)
    }

    /// The revision of a stream's last event, or 0.
    pub async fn revision(&self, org: &str, stream: &str) -> Result<u64> {
        self.shared.fitness.check()?;
        let (org, stream) = (fit(org), fit(stream));
        match self.dialect() {
            Dialect::Sqlite => self.shared.db.lend(|conn| Ok(conn.revisions(&[(&org, &stream)])?[0])),
            Dialect::Postgres => self.ask(Some(&org), &stream, |asks| &mut asks.revisions).await,
        }
    }

    pub(crate) async fn look_up<V: View>(&self, org: Option<&str>, key: &str) -> Result<Option<(String, V)>> {
        self.shared.fitness.check()?;
        let table = V::TABLE.name;
        let mut found = None;
        match self.dialect() {
            Dialect::Sqlite => self.shared.db.lend(|conn| {
                conn.docs(table, &[(org, key)], &mut |_, org, doc| found = Some((org.to_owned(), parse(doc))))
            })?,
            Dialect::Postgres => {
                let answer = self.ask(org, key, |asks| asks.docs.entry(table).or_default()).await?;
                found = answer.map(|(org, doc)| (org, parse(&doc)));
            }
        }
        found.map(|(org, row)| Ok((org, row?))).transpose()
    }

    async fn ask<T>(
        &self,
        org: Option<&str>,
        key: &str,
        list: impl FnOnce(&mut Asks) -> &mut Vec<Ask<T>>,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let ask = Ask { org: org.map(Into::into), key: key.into(), reply };
        self.shared.lookups.add(|asks| {
            if asks.count >= MAX_WAITING {
                return Err(Error::Unavailable("too many reads are waiting".into()));
            }
            asks.count += 1;
            list(asks).push(ask);
            Ok(())
        })?;
        let answer = tokio::time::timeout(PATIENCE, answer).await;
        answer
            .map_err(|_| Error::Unavailable("PostgreSQL does not answer".into()))?
            .map_err(|_| Error::closed())?
    }
}

pub(crate) fn run(shared: &Shared) {
    let mut conn = None;
    let take = |asks: &mut Asks| (asks.count > 0).then(|| std::mem::take(asks));
    while let Some(asks) = shared.lookups.next(Duration::MAX, take) {
        // Once the database is found to be away, the rest of the round does not wait for it again.
        let mut conn = shared.db.kept(&mut conn);
        if !asks.docs.is_empty() {
            let tables = Vec::from_iter(asks.docs.iter().map(|(table, asks)| (*table, asks.len())));
            answer(&mut conn, asks.docs.into_values().flatten().collect(), |conn, keys| {
                find(conn, &tables, keys)
            });
        }
        if !asks.revisions.is_empty() {
            answer(&mut conn, asks.revisions, |conn, keys| {
                conn.revisions(&keys.iter().map(|(org, key)| (org.unwrap_or(""), *key)).collect::<Vec<_>>())
            });
        }
    }
}

/// `tables` says how many of the keys belong to each. A key without an organisation gets the first that has it.
fn find(conn: &mut dyn Conn, tables: &[(&str, usize)], mut keys: &Keys) -> Result<Vec<Found>> {
    let tables = tables.iter().map(|&(table, count)| (table, keys.split_off(..count).unwrap_or_default()));
    let tables: Vec<_> = tables.collect();
    let mut docs: Vec<Vec<Found>> = tables.iter().map(|(_, keys)| vec![None; keys.len()]).collect();
    conn.docs_of(&tables, &mut |table, index, org, doc| {
        let found = &mut docs[table][index];
        if found.as_ref().is_none_or(|(first, _)| org < first.as_str()) {
            *found = Some((org.into(), doc.into()));
        }
    })?;
    Ok(docs.into_iter().flatten().collect())
}

fn answer<T>(
    conn: &mut Result<&mut dyn Conn>,
    asks: Vec<Ask<T>>,
    read: impl FnOnce(&mut dyn Conn, &Keys) -> Result<Vec<T>>,
) {
    let keys: Vec<_> = asks.iter().map(|ask| (ask.org.as_deref(), &*ask.key)).collect();
    match conn.as_mut().map_err(|error| error.clone()).and_then(|conn| read(*conn, &keys)) {
        Ok(answers) => {
            asks.into_iter().zip(answers).for_each(|(ask, answer)| drop(ask.reply.send(Ok(answer))))
        }
        Err(error) => {
            asks.into_iter().for_each(|ask| drop(ask.reply.send(Err(error.clone()))));
            if let Error::Unavailable(_) = error {
                *conn = Err(error);
            }
        }
    }
}
