//! The event log and its views, on SQLite and PostgreSQL. It does not know what any event means.
//!
//! The logic is plain blocking code over [`db::Conn`], written once. Only `db/` knows the dialects.

mod appends;
mod backup;
mod chain;
mod changes;
mod db;
mod draft;
mod erase;
mod error;
mod event;
mod export;
mod import;
mod kurrent;
mod log;
mod lookup;
mod notes;
mod notices;
mod queue;
mod rebuild;
mod recent;
mod schema;
mod search;
mod value;
mod verify;
mod view;
mod writer;

pub use backup::Restored;
pub use changes::{Changes, Memory};
pub use db::{Dialect, Location};
pub use error::{Error, Result};
pub use event::{Event, Expected, Head, NewEvent, Notice, Priority, TEXT_ERASED, TEXT_OMITTED, Write};
pub use import::{Imported, verify_export};
pub use kurrent::KurrentDb;
pub use lookup::Doc;
pub use rebuild::Rebuilt;
pub use search::{Rows, Search, Searchable, excerpt};
pub use value::{Kind, Value};
pub use verify::{Checkpoint, Fault, Verdict};
pub use view::{Projector, Table, View};

use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;

/// A handle on one database. Clones share its connections and its writer.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    threads: Arc<Threads>,
}

/// What the handles and the store's own threads have in common.
struct Shared {
    db: db::Db,
    projectors: Vec<Arc<dyn Projector>>,
    appends: appends::Appends,
    lookups: lookup::Lookups,
    feed: notices::Feed,
    fitness: schema::Fitness,
    scrubbing: Mutex<()>,
    indexing: tokio::sync::Mutex<()>,
}

/// Ends the store's threads when the last handle goes.
struct Threads {
    shared: Arc<Shared>,
    running: Mutex<Vec<JoinHandle<()>>>,
}

impl Store {
    /// Creates or migrates the store, and rebuilds the views of each projector that has changed.
    pub async fn open(location: Location, projectors: Vec<Arc<dyn Projector>>) -> Result<Store> {
        let shared = Arc::new(Shared {
            db: db::Db::new(location)?,
            projectors,
            appends: appends::Appends::default(),
            lookups: lookup::Lookups::default(),
            feed: notices::Feed::default(),
            fitness: schema::Fitness::default(),
            scrubbing: Mutex::default(),
            indexing: tokio::sync::Mutex::default(),
        });
        let threads = Arc::new(Threads { shared: shared.clone(), running: Mutex::default() });
        let store = Store { shared, threads };
        store
            .long(|shared, conn, job| {
                schema::migrate(conn)?;
                rebuild::refresh(shared, conn, job)?;
                erase::warn_if_failed(erase::scrub(shared, conn));
                shared.feed.start_from(log::heads(conn)?);
                Ok(())
            })
            .await?;
        store.spawn("store-writer", writer::run)?;
        if store.dialect() == Dialect::Postgres {
            store.spawn("store-lookups", lookup::run)?;
        }
        Ok(store)
    }

    /// Which database this is, for the few raw queries that differ.
    pub fn dialect(&self) -> Dialect {
        self.shared.db.dialect()
    }

    /// Commits what is queued, then closes every connection. Later calls are [`Error::Unavailable`].
    pub async fn close(&self) {
        self.shared.stop();
        let running = std::mem::take(&mut *self.threads.running.lock());
        let shared = self.shared.clone();
        let _ = tokio::task::spawn_blocking(move || {
            running.into_iter().for_each(|thread| drop(thread.join()));
            shared.db.close();
        })
        .await;
    }

    fn spawn(&self, name: &str, run: fn(&Shared)) -> Result<()> {
        let shared = self.shared.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || run(&shared))?;
        self.threads.running.lock().push(thread);
        Ok(())
    }

    /// Runs work of any length on a thread and a connection of its own.
    async fn long<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared, &mut dyn db::Conn, &db::Job) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        db::Job::run(move |job| work(&shared, &mut *shared.db.connect(db::Role::Long)?, job)).await
    }
}

impl Shared {
    fn stop(&self) {
        self.appends.close();
        self.lookups.close();
        self.feed.close();
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

#[cfg(test)]
mod tests;
