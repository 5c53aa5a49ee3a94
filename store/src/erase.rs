//! Erasing text: from the tables in the transaction of the event that asks for it, and then from the files.

use std::time::{Duration, Instant};

use crate::db::{Cell, Conn};
use crate::value::fit;
use crate::{Dialect, Error, Event, Result, Shared, Store, search};

const OTHER_CHECKPOINT: Duration = Duration::from_secs(300);

impl Store {
    /// Removes what erased text has left in the database's files. An append that erases does this itself,
    /// and so does `open` after a crash; call it to be sure that it succeeded. It returns at once if
    /// nothing is left. On SQLite it rewrites the file, and appends wait meanwhile.
    pub async fn scrub(&self) -> Result<()> {
        self.long(|shared, conn, _| scrub(shared, conn)).await
    }
}

/// Carries out an erasure, if this event is one.
pub(crate) fn carry_out(conn: &mut dyn Conn, org: &str, event: &Event) -> Result<()> {
    // `+ 0` keeps the planner on the stream's index.
    let erased = "stream = ?1 AND org = ?2 AND position + 0 < ?3 AND text IS NOT NULL";
    for stream in event.erases() {
        let params = [Cell::Text(&fit(&stream)), Cell::Text(org), event.position.into()];
        if conn.number(&format!("SELECT 1 FROM events WHERE {erased} ORDER BY revision LIMIT 1"), &params)?
            == 0
        {
            continue;
        }
        // First, since this row's lock is what keeps the indexer from adding text that it read before.
        conn.execute("UPDATE store_state SET erasures = erasures + 1", &[])?;
        search::forget(conn, org, erased, &params)?;
        conn.execute(&format!("UPDATE events SET text = NULL, salt = NULL WHERE {erased}"), &params)?;
    }
    Ok(())
}

pub(crate) fn scrub(shared: &Shared, conn: &mut dyn Conn) -> Result<()> {
    let due = "SELECT erasures FROM store_state WHERE erasures > scrubbed";
    if conn.number(due, &[])? == 0 {
        return Ok(());
    }
    // A server hears of a command's erasure, and would rewrite the file a second time.
    let _alone = (shared.scrubbing.lock(), shared.db.lock_folder()?);
    let erasures = conn.number(due, &[])?;
    if erasures == 0 {
        return Ok(());
    }
    match conn.dialect() {
        // `secure_delete` is not enough: when SQLite moves rows between pages, it leaves copies in the gaps.
        Dialect::Sqlite => {
            conn.script("INSERT INTO store_search (store_search) VALUES ('optimize'); VACUUM")?;
            conn.sqlite().map(|conn| empty_wal(conn)).transpose()?;
        }
        Dialect::Postgres => {
            let views =
                conn.all("SELECT name FROM store_views", &[], |row| Ok(format!(", \"{}\"", row[0].text())))?;
            conn.script(&format!(
                "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) events, store_search{}",
                views.concat()
            ))?;
        }
    }
    conn.execute("UPDATE store_state SET scrubbed = ?1 WHERE scrubbed < ?1", &[erasures.into()])
}

/// After a rewrite the WAL is large, so any other writer checkpoints it. SQLite does not wait for that by itself.
pub(crate) fn empty_wal(conn: &rusqlite::Connection) -> Result<()> {
    let began = Instant::now();
    loop {
        let busy_and_pages = |row: &rusqlite::Row| Ok((row.get::<_, bool>(0)?, row.get::<_, i64>(1)?));
        match conn.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], busy_and_pages)? {
            (false, _) => return Ok(()),
            (true, -1) if began.elapsed() < OTHER_CHECKPOINT => std::thread::sleep(Duration::from_millis(20)),
            _ => return Err(Error::Unavailable("a long read keeps erased text in the WAL".into())),
        }
    }
}

/// For callers whose own work has succeeded, whatever becomes of the scrub.
pub(crate) fn warn_if_failed(scrubbed: Result<()>) {
    if let Err(error) = scrubbed {
        tracing::warn!(%error, "erased text may remain in the store's files until the next erasure or start");
    }
}
