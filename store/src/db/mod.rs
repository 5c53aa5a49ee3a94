//! The two databases behind one blocking interface, and the threads on which it may be used.

mod cell;
mod postgres;
mod sqlite;

pub(crate) use cell::{Action, Bulk, Cell, Type};

pub(crate) use sqlite::create as create_file;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::log::Standing;
use crate::{Error, Result, Store};

const POOL_SIZE: usize = 8;
const POOL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Location {
    /// The database file.
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(String),
}

impl std::fmt::Debug for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Location::Sqlite(path) => write!(f, "SQLite at {}", path.display()),
            // The URL may hold a password.
            Location::Postgres(_) => f.write_str("PostgreSQL"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
}

pub(crate) type OnRow<'a> = &'a mut dyn FnMut(&[Cell]) -> Result<()>;

/// Keys of rows, each with its organisation unless any will do.
pub(crate) type Keys<'a> = [(Option<&'a str>, &'a str)];

/// One connection. SQL has `?` or `?1` placeholders.
pub(crate) trait Conn: Send {
    fn dialect(&self) -> Dialect;
    fn begin(&mut self, mode: Mode) -> Result<()>;
    /// Runs `COMMIT` or `ROLLBACK`.
    fn end(&mut self, sql: &str) -> Result<()>;
    fn script(&mut self, sql: &str) -> Result<()>;
    fn each(&mut self, sql: &str, params: &[Cell], on_row: OnRow) -> Result<()>;
    fn write(&mut self, bulks: &[Bulk]) -> Result<()>;
    /// Writes and commits, outside any transaction, if the store still stands there. Says whether it did.
    fn write_if(&mut self, _: &Standing, _: &[Bulk]) -> Result<bool> {
        Ok(false)
    }
    /// Calls `found` for each key that exists, with the index of its table and its own, its organisation and its document.
    fn docs_of(
        &mut self,
        tables: &[(&str, &Keys)],
        found: &mut dyn FnMut(usize, usize, &str, &str),
    ) -> Result<()>;
    /// The revision of each (organisation, stream).
    fn revisions(&mut self, streams: &[(&str, &str)]) -> Result<Vec<u64>>;
    /// The SQLite connection, for what only a file can do.
    fn sqlite(&mut self) -> Option<&mut rusqlite::Connection> {
        None
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    /// Sees one moment, and blocks nobody.
    Snapshot,
    /// May lock organisations' heads and append.
    Write,
    /// Keeps every writer out.
    Exclusive,
    /// Keeps other migrations out, before any table exists.
    Migrate,
}

/// What a connection is for, which sets its patience and its tuning.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Only the store's own statements, each of which follows an index.
    Hot,
    Pooled,
    Long,
}

impl dyn Conn + '_ {
    pub fn transaction<T>(&mut self, mode: Mode, work: impl FnOnce(&mut dyn Conn) -> Result<T>) -> Result<T> {
        let result = self.begin(mode).and_then(|()| guarded(|| work(self)));
        result
            .and_then(|value| self.end("COMMIT").map(|()| value))
            .inspect_err(|_| drop(self.end("ROLLBACK")))
    }

    /// Like [`Conn::docs_of`], for one table.
    pub fn docs(&mut self, table: &str, keys: &Keys, found: &mut dyn FnMut(usize, &str, &str)) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        self.docs_of(&[(table, keys)], &mut |_, index, org, doc| found(index, org, doc))
    }

    pub fn tables(&mut self) -> Result<Vec<String>> {
        let sql = match self.dialect() {
            Dialect::Sqlite => "SELECT name FROM sqlite_schema",
            Dialect::Postgres => "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()",
        };
        self.all(sql, &[], |row| Ok(row[0].text().into()))
    }

    pub fn has_table(&mut self, name: &str) -> Result<bool> {
        Ok(self.tables()?.iter().any(|table| table == name))
    }

    pub fn execute(&mut self, sql: &str, params: &[Cell]) -> Result<()> {
        self.each(sql, params, &mut |_| Ok(()))
    }

    pub fn all<T>(
        &mut self,
        sql: &str,
        params: &[Cell],
        mut decode: impl FnMut(&[Cell]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, params, &mut |row| decode(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// The number that a query gives, or 0 if it gives no row.
    pub fn number(&mut self, sql: &str, params: &[Cell]) -> Result<u64> {
        Ok(self.all(sql, params, |row| Ok(row[0].count()))?.pop().unwrap_or(0))
    }
}

/// A projector that panics fails its own work, and leaves the thread and the connection usable.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::Invalid("a projector panicked; this is a bug in rivetd".into())))
}

pub(crate) struct Db {
    target: Target,
    /// `None` once closed.
    idle: Mutex<Option<Vec<Box<dyn Conn>>>>,
    permits: Arc<Semaphore>,
}

enum Target {
    Sqlite(PathBuf),
    Postgres(Box<sqlx::postgres::PgConnectOptions>),
}

impl Db {
    /// Excludes other processes on the same SQLite store. Closing a handle on its own file would end SQLite's locks.
    pub fn lock_folder(&self) -> Result<Option<std::fs::File>> {
        let Target::Sqlite(file) = &self.target else { return Ok(None) };
        let folder = std::fs::File::open(file.with_file_name("."))?;
        folder.lock()?;
        Ok(Some(folder))
    }

    pub fn new(location: Location) -> Result<Db> {
        let target = match location {
            Location::Sqlite(path) => Target::Sqlite(sqlite::create(&path)?),
            Location::Postgres(url) => Target::Postgres(Box::new(postgres::options(&url)?)),
        };
        Ok(Db { target, idle: Mutex::new(Some(Vec::new())), permits: Arc::new(Semaphore::new(POOL_SIZE)) })
    }

    pub fn dialect(&self) -> Dialect {
        match self.target {
            Target::Sqlite(_) => Dialect::Sqlite,
            Target::Postgres(_) => Dialect::Postgres,
        }
    }

    pub fn connect(&self, role: Role) -> Result<Box<dyn Conn>> {
        if self.is_closed() {
            return Err(Error::closed());
        }
        Ok(match &self.target {
            Target::Sqlite(path) => Box::new(sqlite::Sqlite::open(path, role)?),
            Target::Postgres(options) => Box::new(postgres::Postgres::new(options, role)?),
        })
    }

    /// The connection that a thread keeps, made on first use.
    pub fn kept<'a>(&self, slot: &'a mut Option<Box<dyn Conn>>) -> Result<&'a mut dyn Conn> {
        let conn = slot.take().map_or_else(|| self.connect(Role::Hot), Ok)?;
        Ok(&mut **slot.insert(conn))
    }

    /// Lends a pooled connection on this very thread.
    pub fn lend<T>(&self, work: impl FnOnce(&mut dyn Conn) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().as_mut().ok_or_else(Error::closed)?.pop();
        let mut conn = idle.map_or_else(|| self.connect(Role::Pooled), Ok)?;
        let result = work(&mut *conn);
        if let Some(idle) = &mut *self.idle.lock() {
            idle.push(conn);
        }
        result
    }

    pub fn is_closed(&self) -> bool {
        self.permits.is_closed()
    }

    pub fn close(&self) {
        self.permits.close();
        let idle = self.idle.lock().take();
        drop(idle);
    }
}

impl Store {
    /// Runs work that may take a while, on a blocking thread.
    pub(crate) async fn pooled<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Conn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.shared.fitness.check()?;
        let shared = self.shared.clone();
        let permit = tokio::time::timeout(POOL_PATIENCE, shared.db.permits.clone().acquire_owned())
            .await
            .map_err(|_| Error::Unavailable("every connection is busy".into()))?
            .map_err(|_| Error::closed())?;
        Job::run(move |_| {
            let _permit = permit;
            shared.db.lend(work)
        })
        .await
    }

    /// Runs a read of a few rows: on SQLite at once, since a change of thread would cost more.
    pub(crate) async fn brief<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Conn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        match self.dialect() {
            Dialect::Sqlite => self.shared.fitness.check().and_then(|()| self.shared.db.lend(work)),
            Dialect::Postgres => self.pooled(work).await,
        }
    }
}

/// Work on a blocking thread, which can tell when nobody waits for it any more.
#[derive(Default)]
pub(crate) struct Job {
    abandoned: Arc<AtomicBool>,
}

impl Job {
    pub async fn run<T: Send + 'static>(work: impl FnOnce(&Job) -> Result<T> + Send + 'static) -> Result<T> {
        let waiter = Job::default();
        let job = Job { abandoned: waiter.abandoned.clone() };
        tokio::task::spawn_blocking(move || guarded(|| work(&job))).await.map_err(|_| Error::closed())?
    }

    pub fn check(&self) -> Result<()> {
        match self.abandoned.load(Ordering::Relaxed) {
            true => Err(Error::Unavailable("the work was interrupted".into())),
            false => Ok(()),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

impl Dialect {
    /// Milliseconds since 1970 by the database's clock, on which all processes agree.
    pub(crate) fn now(self) -> &'static str {
        match self {
            Dialect::Sqlite => "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
            Dialect::Postgres => "CAST(extract(epoch FROM statement_timestamp()) * 1000 AS BIGINT)",
        }
    }

    pub(crate) fn for_update(self) -> &'static str {
        match self {
            Dialect::Sqlite => "",
            Dialect::Postgres => "FOR UPDATE",
        }
    }

    /// FTS5 keeps no copy of what it is given. GIN needs one, of each entry's distinct words.
    fn search_table(self) -> &'static str {
        match self {
Dialect::Sqlite => "CREATE VIRTUAL TABLE store_search USING fts5 (
                    words, content = '', contentless_delete = 1, detail = none, tokenize = ascii
                )",
Dialect::Postgres => "CREATE TABLE store_search (rowid BIGINT PRIMARY KEY, words $text NOT NULL);
                 CREATE INDEX store_search_words ON store_search
                 USING gin (array_to_tsvector(string_to_array(words, ' '))) WITH (gin_pending_list_limit = 8192)",
}
    }

    /// Fills in the placeholders of a table's definition.
    pub(crate) fn ddl(self, sql: &str) -> String {
        let words = match self {
            Dialect::Sqlite => ["INTEGER", "TEXT", "BLOB", "", ""],
            // Spare room in a page lets an update leave the indexes alone.
            Dialect::Postgres => {
                ["BIGINT", "TEXT COLLATE \"C\"", "BYTEA", "WITH (fillfactor = 70)", "CASCADE"]
            }
        };
        let sql = sql.replace("$search", self.search_table());
        let placeholders = ["$int", "$text", "$blob", "$updated", "$cascade"];
        placeholders.iter().zip(words).fold(sql, |sql, (from, to)| sql.replace(from, to))
    }
}
