//! SQLite, through rusqlite: WAL, a sync on every commit, and one writer at a time across processes.

use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, params_from_iter};

use super::{Bulk, Cell, Conn, Dialect, Keys, Mode, OnRow, Role};
use crate::{Error, Result};

/// How many milliseconds to wait for another process's write.
const PATIENCE: i32 = 30_000;
const WAL_LIMIT: u64 = 64 << 20;

pub(super) struct Sqlite {
    conn: Connection,
    wal: PathBuf,
    commits: u32,
}

/// Makes the file if it is missing, for its owner alone. SQLite gives the WAL the same mode.
pub(crate) fn create(path: &Path) -> Result<PathBuf> {
    // Closing any descriptor of a file drops this process's locks on it, so nobody may open it meanwhile.
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock();
    let create = || {
        let path = std::path::absolute(path)?;
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
        match std::fs::File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => Err(error),
            _ => path.canonicalize(),
        }
    };
    create().map_err(|error| Error::Io(format!("cannot create {}: {error}", path.display())))
}

impl Sqlite {
    pub fn open(path: &Path, role: Role) -> Result<Sqlite> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut conn = Connection::open_with_flags(path, flags)?;
        conn.busy_handler(Some(wait::<PATIENCE>))?;
        conn.set_prepared_statement_cache_capacity(256);
        // Otherwise a statement is planned again for each value of its parameters.
        conn.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        let cache_kib = match role {
            Role::Hot => 8192,
            Role::Pooled => 1024,
            Role::Long => 16384,
        };
        conn.execute_batch(&format!(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -{cache_kib};
             PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = {}",
            WAL_LIMIT / 2
        ))?;
        let mut wal = path.as_os_str().to_owned();
        wal.push("-wal");
        let mut sqlite = Sqlite { conn, wal: wal.into(), commits: 0 };
        sqlite.use_wal()?;
        Ok(sqlite)
    }

    /// Two processes that switch to WAL together get "busy" at once, without the handler being asked.
    fn use_wal(&mut self) -> Result<()> {
        let mut tries = 0;
        loop {
            match self.script("PRAGMA journal_mode = WAL") {
                Err(Error::Unavailable(_)) if wait::<5000>(tries) => tries += 1,
                result => return result,
            }
        }
    }

    /// Readers that overlap without pause keep the WAL from starting over, so a long one waits for them.
    fn bound_wal(&mut self) -> Result<()> {
        if std::fs::metadata(&self.wal).is_ok_and(|file| file.len() > WAL_LIMIT) {
            self.conn.busy_handler(Some(wait::<20>))?;
            let result = self.script("PRAGMA wal_checkpoint(RESTART)");
            self.conn.busy_handler(Some(wait::<PATIENCE>))?;
            result?;
        }
        Ok(())
    }
}

/// SQLite's own handler backs off to 100 ms, at which a command would starve beside a busy server.
fn wait<const MILLIS: i32>(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < MILLIS
}

impl Conn for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn begin(&mut self, mode: Mode) -> Result<()> {
        let sql = if let Mode::Snapshot = mode { "BEGIN" } else { "BEGIN IMMEDIATE" };
        self.each(sql, &[], &mut |_| Ok(()))
    }

    fn end(&mut self, sql: &str) -> Result<()> {
        self.each(sql, &[], &mut |_| Ok(()))?;
        self.commits = self.commits.wrapping_add(1);
        if self.commits.is_multiple_of(32)
            && let Err(error) = self.bound_wal()
        {
            tracing::warn!(%error, "could not shorten the WAL");
        }
        Ok(())
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.conn.execute_batch(sql).map_err(Into::into)
    }

    fn each(&mut self, sql: &str, params: &[Cell], on_row: OnRow) -> Result<()> {
        let mut statement = self.conn.prepare_cached(sql)?;
        let width = statement.column_count();
        let mut rows = statement.query(params_from_iter(params))?;
        while let Some(row) = rows.next()? {
            let mut cells = Vec::with_capacity(width);
            for index in 0..width {
                cells.push(row.get_ref(index)?.into());
            }
            on_row(&cells)?;
        }
        Ok(())
    }

    fn write(&mut self, bulks: &[Bulk]) -> Result<()> {
        for bulk in bulks.iter().filter(|bulk| !bulk.cells.is_empty()) {
            let row = format!("VALUES ({})", vec!["?"; bulk.columns.len()].join(","));
            let mut statement = self.conn.prepare_cached(&bulk.sql(&row))?;
            for row in bulk.cells.chunks(bulk.columns.len()) {
                statement.execute(params_from_iter(row))?;
            }
        }
        Ok(())
    }

    fn docs_of(
        &mut self,
        tables: &[(&str, &Keys)],
        found: &mut dyn FnMut(usize, usize, &str, &str),
    ) -> Result<()> {
        for (number, (table, keys)) in tables.iter().enumerate() {
            let sql = format!(
                "SELECT org, doc FROM \"{table}\" WHERE key = ?1 AND org >= coalesce(?2, '') ORDER BY org LIMIT 1"
            );
            let mut statement = self.conn.prepare_cached(&sql)?;
            for (index, (org, key)) in keys.iter().enumerate() {
                if let Some(row) = statement.query((key, org))?.next()? {
                    let (owner, doc) =
                        (Cell::from(row.get_ref(0)?).text(), Cell::from(row.get_ref(1)?).text());
                    if org.is_none_or(|org| org == owner) {
                        found(number, index, owner, doc);
                    }
                }
            }
        }
        Ok(())
    }

    fn revisions(&mut self, streams: &[(&str, &str)]) -> Result<Vec<u64>> {
        let sql = "SELECT max(revision) FROM events WHERE org = ? AND stream = ?";
        let mut statement = self.conn.prepare_cached(sql)?;
        let mut revision =
            |stream| statement.query_row(stream, |row| Ok(Cell::from(row.get_ref(0)?).count()));
        streams.iter().map(|stream| Ok(revision(*stream)?)).collect()
    }

    fn sqlite(&mut self) -> Option<&mut Connection> {
        Some(&mut self.conn)
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let value = match *self {
            Cell::Null => ValueRef::Null,
            Cell::Int(int) => ValueRef::Integer(int),
            Cell::Real(real) => ValueRef::Real(real),
            Cell::Text(text) => ValueRef::Text(text.as_bytes()),
            Cell::Blob(blob) => ValueRef::Blob(blob),
        };
        value.to_sql(to)
    }
}

impl<'a> From<ValueRef<'a>> for Cell<'a> {
    fn from(value: ValueRef<'a>) -> Self {
        match value {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(int) => Cell::Int(int),
            ValueRef::Real(real) => Cell::Real(real),
            ValueRef::Text(bytes) => str::from_utf8(bytes).map_or(Cell::Blob(bytes), Cell::Text),
            ValueRef::Blob(blob) => Cell::Blob(blob),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Error {
        use ErrorCode::*;

        let message = error.to_string();
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked | DiskFull | SystemIoFailure | OutOfMemory | CannotOpen) => {
                Error::Unavailable(message)
            }
            Some(DatabaseCorrupt | NotADatabase) => Error::Corrupt(message),
            _ => Error::Database(message),
        }
    }
}
