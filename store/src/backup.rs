//! Copying a whole SQLite store, and bringing a copy back.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, backup::Backup};
use serde::Serialize;
use tempfile::TempDir;

use crate::db::{Conn, Db, Job, Mode, Role};
use crate::log::{self, Tip};
use crate::{Error, Fault, Head, Location, Projector, Result, Store};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub heads: Vec<Head>,
    /// Where the former store is now, if it held anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_aside: Option<PathBuf>,
}

impl Store {
    /// Copies the store as of one moment, while it is in use, to a new file that only its owner can read.
    /// The file appears whole or not at all. Gives its size.
    pub async fn backup(&self, file: &Path) -> Result<u64> {
        let file = std::path::absolute(file)?;
        self.long(move |_, conn, job| {
            let source = conn.sqlite().ok_or_else(|| only_sqlite("pg_dump"))?;
            copy_to(source, &file, || job.check())
        })
        .await
    }

    /// Replaces the store, which nobody may have open, with a backup whose chains verify, and raises every
    /// epoch. `progress` gets the events verified and their total, for one organisation after another.
    pub async fn restore(
        location: Location,
        file: &Path,
        projectors: Vec<Arc<dyn Projector>>,
        progress: impl Fn(u64, u64) + Send + Sync + 'static,
    ) -> Result<Restored> {
        let Location::Sqlite(live) = location else { return Err(only_sqlite("pg_restore")) };
        let live = std::path::absolute(live)?;
        let (source, beside) = (file.to_owned(), live.clone());
        let staging = Job::run(move |_| stage(&source, &beside)).await?;
        let staged = staging.path().join(STAGED);

        let candidate = Store::open(Location::Sqlite(staged.clone()), projectors).await?;
        let verified = candidate.verify_all(Arc::new(progress)).await;
        candidate.close().await;
        verified?;

        Job::run(move |_| {
            let _staging = staging;
            match overwrite(&live, &staged) {
                Err(Error::Corrupt(_)) => {
                    let set_aside = Some(set_aside(&live)?);
                    Ok(Restored { set_aside, ..overwrite(&live, &staged)? })
                }
                restored => restored,
            }
        })
        .await
    }

    /// Raises every epoch. For a database that was brought back by its own tools, such as `pg_restore`.
    pub async fn raise_epochs(&self) -> Result<Vec<Head>> {
        self.long(|_, conn, _| raise_epochs(conn, &HashMap::new())).await
    }

    async fn verify_all(&self, progress: Arc<dyn Fn(u64, u64) + Send + Sync>) -> Result<()> {
        for Head { org, .. } in self.heads().await? {
            let progress = progress.clone();
            let verdict =
                self.verify_chain(&org, None, false, move |done, total| progress(done, total)).await?;
            if let Some(Fault { position, reason }) = verdict.fault {
                let why = format!("nothing was restored: at position {position} of {org}, {reason}");
                return Err(Error::Invalid(why));
            }
        }
        Ok(())
    }
}

const STAGED: &str = "store.db";

/// Copies the backup into a private directory, so that checking it cannot change it.
fn stage(file: &Path, live: &Path) -> Result<TempDir> {
    let refuse = |why: &dyn std::fmt::Display| {
        Error::Invalid(format!("{} is not a usable backup of rivetd: {why}", file.display()))
    };
    file.metadata().map_err(|error| refuse(&error))?;
    let source =
        Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(|e| refuse(&e))?;
    source.query_row("SELECT format FROM store_state", [], |_| Ok(())).map_err(|error| refuse(&error))?;

    let live = crate::db::create_file(live)?;
    let mut directory = tempfile::Builder::new();
    directory.prefix(".rivetd-restore").permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let directory = directory.tempdir_in(live.parent().unwrap_or(&live))?;
    match vacuum_into(&source, &crate::db::create_file(&directory.path().join(STAGED))?) {
        Err(Error::Corrupt(why)) => Err(refuse(&why)),
        copied => copied.map(|()| directory),
    }
}

/// One transaction of the live database takes every page, so a crash leaves the old store or the new.
fn overwrite(live: &Path, staged: &Path) -> Result<Restored> {
    let aside = dated(live, "replaced");
    let open = |path: &Path| Db::new(Location::Sqlite(path.into()))?.connect(Role::Long);
    let (mut live, mut staged) = (open(live)?, open(staged)?);
    // Every other connection, even an idle one, holds a lock that this conflicts with.
    live.script("PRAGMA busy_timeout = 1000; PRAGMA locking_mode = EXCLUSIVE")?;
    live.script("BEGIN EXCLUSIVE; COMMIT").map_err(|error| match error {
        Error::Unavailable(_) => Error::Invalid("the store is in use: stop rivetd, then restore".into()),
        other => other,
    })?;
    let former = if live.has_table("heads")? { log::heads(&mut *live)? } else { vec![] };
    // The wrong backup, or the wrong data directory, must not cost what has happened since.
    let set_aside = (!former.is_empty()).then_some(aside);
    let heads = raise_epochs(&mut *staged, &former.into_iter().map(|tip| (tip.org, tip.epoch)).collect())?;
    let (Some(from), Some(to)) = (staged.sqlite(), live.sqlite()) else {
        return Err(only_sqlite("pg_restore"));
    };
    if let Some(aside) = &set_aside {
        copy_to(to, aside, || Ok(()))?;
    }
    Backup::new(from, to)?.run_to_completion(i32::MAX, Duration::from_millis(10), None)?;
    Ok(Restored { heads, set_aside })
}

/// Gives the size of the new file, which appears only if it is whole and `still_wanted`.
fn copy_to(source: &Connection, file: &Path, still_wanted: impl Fn() -> Result<()>) -> Result<u64> {
    if file.symlink_metadata().is_ok() {
        return Err(Error::Invalid(format!("{} exists already", file.display())));
    }
    let directory = file.parent().unwrap_or(file);
    let copy = tempfile::Builder::new().prefix(".rivetd-backup").tempfile_in(directory);
    let copy = copy.map_err(|error| Error::Io(format!("cannot write {}: {error}", file.display())))?;
    vacuum_into(source, copy.path())?;
    copy.as_file().sync_all()?;
    still_wanted()?;
    let size = copy.persist_noclobber(file).map_err(|failed| failed.error)?.metadata()?.len();
    std::fs::File::open(directory)?.sync_all()?;
    Ok(size)
}

fn raise_epochs(conn: &mut dyn Conn, former: &HashMap<String, u64>) -> Result<Vec<Head>> {
    conn.transaction(Mode::Exclusive, |conn| {
        let mut tips = log::heads(conn)?;
        for Tip { org, epoch, .. } in &mut tips {
            *epoch = log::next_epoch(former.get(org).map_or(*epoch, |former| *former.max(epoch)));
        }
        conn.write(&[log::head_rows(&tips)])?;
        Ok(tips.into_iter().map(Head::from).collect())
    })
}

fn set_aside(live: &Path) -> Result<PathBuf> {
    let aside = dated(live, "damaged");
    for suffix in ["-wal", "-shm", ""] {
        if with(live, suffix).exists() {
            std::fs::rename(with(live, suffix), with(&aside, suffix))?;
        }
    }
    Ok(aside)
}

fn dated(live: &Path, why: &str) -> PathBuf {
    with(live, &format!(".{why}-{}", chrono::Utc::now().format("%Y%m%dT%H%M%S%3f")))
}

fn with(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].join("".as_ref()).into()
}

fn vacuum_into(source: &Connection, file: &Path) -> Result<()> {
    let name = rusqlite::types::ValueRef::Text(file.as_os_str().as_encoded_bytes());
    Ok(source.execute("VACUUM INTO ?", [name]).map(drop)?)
}

fn only_sqlite(tool: &str) -> Error {
    Error::Invalid(format!("this store is on PostgreSQL: use {tool}, or `audit export` and `audit import`"))
}
