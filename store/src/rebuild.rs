//! Building views again from the log.
//!
//! The rows are built in temporary tables, which hold up nobody and vanish if the work is interrupted.
//! Only if they differ from the live ones are writers held, while one transaction mends the difference.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;

use crate::changes::Edits;
use crate::db::{Cell, Conn, Job, Mode};
use crate::log::{self, Pager};
use crate::schema::{self, RELEASE};
use crate::{Changes, Error, Kind, Projector, Result, Shared, Store, Table};

const TEMPORARY: &str = "rebuilt_";
/// Changes are gathered for this many bytes of events, so that a busy row is written once for many.
const GATHER_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Rebuilt {
    pub events: u64,
    /// The tables whose rebuilt rows differed from the live ones, which they have replaced.
    pub changed: Vec<String>,
}

impl Store {
    /// Rebuilds every view, while other processes go on reading and appending. `progress` gets the events
    /// done and their total. Dropping the future stops the work and changes nothing.
    pub async fn rebuild(&self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Result<Rebuilt> {
        self.long(move |shared, conn, job| rebuild(shared, conn, job, &shared.projectors, &progress)).await
    }
}

/// Brings the views up to this binary's projectors.
pub(crate) fn refresh(shared: &Shared, conn: &mut dyn Conn, job: &Job) -> Result<()> {
    let Survey { stale, unknown, .. } = survey(shared, conn)?;
    // Views that an earlier release kept and this one does not.
    let obsolete = !unknown.is_empty() && schema::is_newer(RELEASE, &schema::oldest_release(conn)?);
    if obsolete && !shared.projectors.is_empty() {
        conn.transaction(Mode::Exclusive, |conn| {
            for name in &unknown {
                conn.script(&conn.dialect().ddl(&format!("DROP TABLE IF EXISTS \"{name}\" $cascade")))?;
                conn.execute("DELETE FROM store_views WHERE name = ?", &[Cell::Text(name)])?;
            }
            schema::announce(conn, RELEASE)
        })?;
    }
    if !stale.is_empty() {
        let progress = |done, total| tracing::info!(done, total, "rebuilding views");
        rebuild(shared, conn, job, &stale, &progress)?;
    }
    Ok(())
}

/// How the stored views compare with this binary's.
#[derive(Default)]
pub(crate) struct Survey {
    pub stale: Vec<Arc<dyn Projector>>,
    /// Tables that are missing, or have other columns or indexes.
    reshaped: Vec<&'static str>,
    /// Tables that no projector here keeps.
    pub unknown: Vec<String>,
}

pub(crate) fn survey(shared: &Shared, conn: &mut dyn Conn) -> Result<Survey> {
    let stored = conn.all("SELECT name, projector, version, shape FROM store_views", &[], |row| {
        Ok((row[0].text().to_owned(), (row[1].text().to_owned(), row[2].count(), row[3].text().to_owned())))
    })?;
    let mut stored: BTreeMap<_, _> = stored.into_iter().collect();
    let (mut survey, present) = (Survey::default(), conn.tables()?);
    for projector in &shared.projectors {
        let (name, version) = (projector.name(), u64::from(projector.version()));
        let mut stale = false;
        for table in projector.tables() {
            let (its_name, its_version, its_shape) = stored.remove(table.name).unwrap_or_default();
            if its_name == name && its_version > version {
                let why =
                    format!("its {name} views are at version {its_version}, and this binary has {version}");
                return Err(Error::TooNew(why));
            }
            if its_shape != shape(table) || !present.iter().any(|name| name == table.name) {
                survey.reshaped.push(table.name);
                stale = true;
            }
            stale |= its_name != name || its_version != version;
        }
        survey.stale.extend(stale.then(|| projector.clone()));
    }
    survey.unknown = stored.into_keys().collect();
    Ok(survey)
}

fn rebuild(
    shared: &Shared,
    conn: &mut dyn Conn,
    job: &Job,
    projectors: &[Arc<dyn Projector>],
    progress: &dyn Fn(u64, u64),
) -> Result<Rebuilt> {
    let tables: Vec<&Table> = projectors.iter().flat_map(|projector| projector.tables()).collect();
    for table in &tables {
        if ["events", "heads"].contains(&table.name) || table.name.starts_with("store_") {
            return Err(Error::Invalid(format!("a view cannot be named {}", table.name)));
        }
        conn.script(&conn.dialect().ddl(&definition("TEMP", TEMPORARY, table)))?;
    }
    if let Some(sqlite) = conn.sqlite() {
        sqlite.execute_batch("PRAGMA temp.cache_size = -32768")?;
    }
    let mut replay = Replay { projectors, job, progress, reached: HashMap::new(), events: 0 };
    replay.catch_up(conn, true)?;

    let (current, changed) = conn.transaction(Mode::Snapshot, |conn| {
        let survey = survey(shared, conn)?;
        replay.catch_up(conn, false)?;
        let mut changed = Vec::new();
        for table in &tables {
            if survey.reshaped.contains(&table.name) || differs(conn, table)? {
                changed.push(*table);
            }
        }
        Ok((survey.stale.is_empty(), changed))
    })?;

    if !current || !changed.is_empty() {
        replay.catch_up(conn, true)?;
        conn.transaction(Mode::Exclusive, |conn| {
            replay.catch_up(conn, false)?;
            // An older binary may have appended since the comparison, so it says nothing of stale views.
            install(shared, conn, if current { &changed } else { &tables })?;
            job.check()
        })?;
    }
    Ok(Rebuilt { events: replay.events, changed: changed.iter().map(|table| table.name.into()).collect() })
}

struct Replay<'a> {
    projectors: &'a [Arc<dyn Projector>],
    job: &'a Job,
    progress: &'a dyn Fn(u64, u64),
    /// For each organisation, its epoch and the position that the temporary tables have reached.
    reached: HashMap<String, (u64, u64)>,
    events: u64,
}

impl Replay<'_> {
    /// Projects at least up to the present heads, in transactions of its own or in the caller's.
    fn catch_up(&mut self, conn: &mut dyn Conn, own_transactions: bool) -> Result<()> {
        let tips = log::heads(conn)?;
        let total: u64 = tips.iter().map(|tip| tip.position).sum();
        for tip in tips {
            let (epoch, position) = self.reached.entry(tip.org.clone()).or_insert((tip.epoch, 0));
            if *epoch != tip.epoch {
                return Err(Error::Unavailable("the log was restored during the rebuild".into()));
            }
            let mut pager = Pager::new(&tip.org, *position);
            while *position < tip.position && !pager.finished {
                let mut step = |conn: &mut dyn Conn| {
                    let (mut changes, mut bytes) = (Changes::default(), 0);
                    while bytes < GATHER_BYTES && !pager.finished {
                        self.job.check()?;
                        for record in pager.next(conn)? {
                            changes.project(self.projectors, &tip.org, &record.event);
                            bytes += 256 + record.event.bytes();
                            *position = record.event.position;
                            self.events += 1;
                        }
                    }
                    let edits = changes.resolve(conn, TEMPORARY)?;
                    conn.write(&edits.iter().flat_map(Edits::bulks).collect::<Vec<_>>())
                };
                if own_transactions { conn.transaction(Mode::Snapshot, step) } else { step(conn) }?;
                (self.progress)(self.events, total.max(self.events));
            }
        }
        Ok(())
    }
}

fn differs(conn: &mut dyn Conn, table: &Table) -> Result<bool> {
    let (name, same) = (table.name, same_row(table));
    let sql = format!(
        "SELECT (SELECT count(*) FROM \"{name}\") <> (SELECT count(*) FROM \"{TEMPORARY}{name}\") OR
         EXISTS (SELECT 1 FROM \"{TEMPORARY}{name}\" built WHERE NOT EXISTS (SELECT 1 FROM \"{name}\" live WHERE {same}))"
    );
    Ok(conn.number(&sql, &[])? == 1)
}

/// Makes the live tables equal to the rebuilt ones. A table keeps its grants unless its shape has changed.
fn install(shared: &Shared, conn: &mut dyn Conn, tables: &[&Table]) -> Result<()> {
    let dialect = conn.dialect();
    let Survey { stale, reshaped, .. } = survey(shared, conn)?;
    let sql_views: Vec<_> =
        shared.projectors.iter().flat_map(|projector| projector.sql_views(dialect)).collect();
    let sql_views = if stale.is_empty() { &[] } else { &sql_views[..] };
    for (name, _) in sql_views {
        conn.script(&dialect.ddl(&format!("DROP VIEW IF EXISTS \"{name}\" $cascade")))?;
    }
    for table in tables {
        let (name, same) = (table.name, same_row(table));
        if reshaped.contains(&name) {
            let create = definition("", "", table);
            conn.script(&dialect.ddl(&format!("DROP TABLE IF EXISTS \"{name}\" $cascade; {create}")))?;
            conn.script(&format!("INSERT INTO \"{name}\" SELECT * FROM \"{TEMPORARY}{name}\""))?;
            for (number, columns) in table.indexes.iter().enumerate() {
                let columns: String = columns.iter().map(|column| format!(", \"{column}\"")).collect();
                conn.script(&format!("CREATE INDEX \"{name}_index_{number}\" ON \"{name}\" (org{columns})"))?;
            }
            continue;
        }
        conn.script(&format!(
            "DELETE FROM \"{name}\" AS live WHERE NOT EXISTS (SELECT 1 FROM \"{TEMPORARY}{name}\" built WHERE {same});
             INSERT INTO \"{name}\" SELECT * FROM \"{TEMPORARY}{name}\" built
             WHERE NOT EXISTS (SELECT 1 FROM \"{name}\" live WHERE live.key = built.key AND live.org = built.org)"
        ))?;
    }
    for (name, select) in sql_views {
        conn.script(&format!("CREATE VIEW \"{name}\" AS {select}"))?;
    }
    for projector in &stale {
        for table in projector.tables() {
            let (name, version) = (Cell::Text(table.name), Cell::Int(projector.version().into()));
            conn.execute("DELETE FROM store_views WHERE name = ?", &[name])?;
            let row = [name, Cell::Text(projector.name()), version, Cell::Text(&shape(table))];
            conn.execute("INSERT INTO store_views VALUES (?, ?, ?, ?)", &row)?;
        }
    }
    schema::announce(conn, if stale.is_empty() { "0.0.0" } else { RELEASE })
}

fn definition(lifetime: &str, prefix: &str, table: &Table) -> String {
    let column = |(name, kind): &(&str, Kind)| match kind {
        Kind::Int => format!("\"{name}\" $int, "),
        Kind::Text => format!("\"{name}\" $text, "),
    };
    let (name, columns) = (table.name, table.columns.iter().map(column).collect::<String>());
    format!(
        "CREATE {lifetime} TABLE \"{prefix}{name}\" \
         (org $text NOT NULL, key $text NOT NULL, {columns}doc $text NOT NULL, PRIMARY KEY (key, org)) $updated"
    )
}

fn shape(table: &Table) -> String {
    let columns = table.columns.iter().map(|(name, kind)| format!("{name} {kind:?}"));
    let indexes = table.indexes.iter().map(|columns| columns.join(" "));
    format!("{}; {}", columns.collect::<Vec<_>>().join(", "), indexes.collect::<Vec<_>>().join(", "))
}

fn same_row(table: &Table) -> String {
    let own = table
        .columns
        .iter()
        .map(|(name, _)| format!(" AND live.\"{name}\" IS NOT DISTINCT FROM built.\"{name}\""));
    format!(
        "live.key = built.key AND live.org = built.org AND live.doc = built.doc{}",
        own.collect::<String>()
    )
}
