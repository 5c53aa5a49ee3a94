//! The store's own tables, their migrations, and which binaries may use them.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::db::{Cell, Conn, Mode};
use crate::{Error, Result, Shared, Store};

pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The store's format is the number of these that it has had. Add to the end, and never change one.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE store_state (
        format $int NOT NULL, oldest_release $text NOT NULL, generation $int NOT NULL,
        erasures $int NOT NULL, scrubbed $int NOT NULL
    );
    INSERT INTO store_state VALUES (0, '0.0.0', 0, 0, 0);
    CREATE TABLE heads (
        org $text NOT NULL PRIMARY KEY, position $int NOT NULL, epoch $int NOT NULL, hash $blob NOT NULL
    ) $updated;
    CREATE TABLE events (
        position $int NOT NULL, revision $int NOT NULL, version $int NOT NULL, time $int NOT NULL,
        org $text NOT NULL, stream $text NOT NULL, id $blob NOT NULL, type $text NOT NULL,
        hash $blob NOT NULL, digest $blob, salt $blob, metadata $text NOT NULL, data $text NOT NULL, text $text,
        PRIMARY KEY (org, position)
    );
    CREATE UNIQUE INDEX events_by_stream ON events (stream, org, revision);
    CREATE TABLE store_views (
        name $text NOT NULL PRIMARY KEY, projector $text NOT NULL, version $int NOT NULL, shape $text NOT NULL
    );
    CREATE TABLE store_notes (key $text NOT NULL PRIMARY KEY, value $blob NOT NULL, expires $int NOT NULL) $updated;
    CREATE TABLE store_leases (name $text NOT NULL PRIMARY KEY, holder $text NOT NULL, expires $int NOT NULL);
    CREATE TABLE store_indexed (
        org $text NOT NULL PRIMARY KEY, number $int NOT NULL UNIQUE, position $int NOT NULL, version $int NOT NULL
    );
    $search;
"];

pub(crate) fn migrate(conn: &mut dyn Conn) -> Result<()> {
    if format(conn)? == MIGRATIONS.len() {
        return Ok(());
    }
    conn.transaction(Mode::Migrate, |conn| {
        for migration in &MIGRATIONS[format(conn)?..] {
            conn.script(&conn.dialect().ddl(migration))?;
            conn.script("UPDATE store_state SET format = format + 1, generation = generation + 1")?;
        }
        Ok(())
    })
}

/// The store's format, or a refusal if this binary is too old for it.
pub(crate) fn format(conn: &mut dyn Conn) -> Result<usize> {
    if !conn.has_table("store_state")? {
        return Ok(0);
    }
    let format = conn.number("SELECT format FROM store_state", &[])? as usize;
    if format > MIGRATIONS.len() {
        return Err(Error::TooNew(format!(
            "its format is {format}, and {RELEASE} reads up to {}",
            MIGRATIONS.len()
        )));
    }
    let oldest = oldest_release(conn)?;
    if is_newer(&oldest, RELEASE) {
        return Err(Error::TooNew(format!("it asks for {oldest} or later, and this is {RELEASE}")));
    }
    Ok(format)
}

pub(crate) fn oldest_release(conn: &mut dyn Conn) -> Result<String> {
    let release =
        conn.all("SELECT oldest_release FROM store_state", &[], |row| Ok(row[0].text().to_owned()))?.pop();
    release.ok_or_else(|| Error::Corrupt("store_state is empty".into()))
}

pub(crate) fn is_newer(release: &str, than: &str) -> bool {
    let numbers = |release: &str| {
        release.split(['.', '-', '+']).take(3).map(|n| n.parse().ok()).collect::<Vec<Option<u64>>>()
    };
    numbers(release) > numbers(than)
}

/// Shuts out older binaries, and has every running process look at the store afresh.
pub(crate) fn announce(conn: &mut dyn Conn, release: &str) -> Result<()> {
    if is_newer(release, &oldest_release(conn)?) {
        conn.execute("UPDATE store_state SET oldest_release = ?", &[Cell::Text(release)])?;
    }
    conn.script("UPDATE store_state SET generation = generation + 1")
}

impl Store {
    /// From now on, binaries older than `release` (such as `1.4.0`) refuse this store. Running ones stop too.
    pub async fn require_release(&self, release: &str) -> Result<()> {
        let release = release.to_owned();
        if release.split('.').filter(|number| number.parse::<u64>().is_ok()).count() != 3 {
            return Err(Error::Invalid(format!("{release} is not a release such as 1.4.0")));
        }
        self.pooled(move |conn| conn.transaction(Mode::Exclusive, |conn| announce(conn, &release))).await
    }
}

/// Whether this process may still use the store, which another may have upgraded since it was opened.
#[derive(Default)]
pub(crate) struct Fitness {
    outgrown: OnceLock<Error>,
    /// The generation last reviewed, and whether this process has a projector for each of its views.
    reviewed: Mutex<Option<(u64, bool)>>,
}

impl Fitness {
    pub fn check(&self) -> Result<()> {
        self.outgrown.get().cloned().map_or(Ok(()), Err)
    }

    /// An append by a process that lacks a projector would leave that projector's views behind.
    /// Gives the store's generation, which rises whenever views change other than by an append.
    pub fn check_for_writing(&self, shared: &Shared, conn: &mut dyn Conn) -> Result<u64> {
        match self.review(shared, conn)? {
            (generation, true) => Ok(generation),
            _ => Err(Error::TooNew("its views are not the ones that this binary keeps".into())),
        }
    }

    pub fn review(&self, shared: &Shared, conn: &mut dyn Conn) -> Result<(u64, bool)> {
        self.check()?;
        let generation = conn.number("SELECT generation FROM store_state", &[])?;
        if let Some((reviewed, complete)) = *self.reviewed.lock()
            && reviewed == generation
        {
            return Ok((generation, complete));
        }
        match format(conn).and_then(|_| crate::rebuild::survey(shared, conn)) {
            Ok(survey) => {
                let complete = survey.stale.is_empty() && survey.unknown.is_empty();
                *self.reviewed.lock() = Some((generation, complete));
                Ok((generation, complete))
            }
            Err(error @ Error::TooNew(_)) => Err(self.outgrown.get_or_init(|| error).clone()),
            Err(error) => Err(error),
        }
    }
}
