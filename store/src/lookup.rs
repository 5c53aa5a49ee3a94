//! Point reads. SQLite answers them on the caller's thread. For PostgreSQL one thread gathers those
//! that wait into a query for each table; it takes them before it asks, so no answer is stale.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::db::Conn;
use crate::queue::Queue;
use crate::value::fit;
use crate::view::parse;
use crate::{Dialect, Error, Result, Shared, Store, View};

const MAX_WAITING: usize = 16_384;
/// Every call begins with a point read, so this is how soon it fails while the database is silent.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) type Lookups = Queue<Asks>;

#[derive(Default)]
pub(crate) struct Asks {
    docs: HashMap<&'static str, Vec<Ask<Found>>>,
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

impl Store {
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
        for (table, asks) in asks.docs {
            answer(&mut conn, asks, |conn, keys| {
                let mut docs: Vec<Found> = vec![None; keys.len()];
                conn.docs(table, keys, &mut |index, org, doc| {
                    if docs[index].as_ref().is_none_or(|(first, _)| org < first.as_str()) {
                        docs[index] = Some((org.into(), doc.into()));
                    }
                })?;
                Ok(docs)
            });
        }
        if !asks.revisions.is_empty() {
            answer(&mut conn, asks.revisions, |conn, keys| {
                conn.revisions(&keys.iter().map(|(org, key)| (org.unwrap_or(""), *key)).collect::<Vec<_>>())
            });
        }
    }
}

fn answer<T>(
    conn: &mut Result<&mut dyn Conn>,
    asks: Vec<Ask<T>>,
    read: impl FnOnce(&mut dyn Conn, &[(Option<&str>, &str)]) -> Result<Vec<T>>,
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
