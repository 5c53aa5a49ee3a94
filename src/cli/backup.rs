//! `rivetd backup` and `rivetd restore`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use store::{Location, Store};

use super::out::{progress, spinner};
use crate::context::Context;

/// Copy the SQLite store to a new file, while it is in use
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd backup rivetd-2027-01-31.db")]
pub struct Backup {
    file: PathBuf,
}

/// Replace the store with a backup. Stop the server first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rivetd restore rivetd-2027-01-31.db\n  rivetd restore --after-pg-restore"
)]
pub struct Restore {
    #[arg(required_unless_present = "after_pg_restore")]
    file: Option<PathBuf>,
    /// PostgreSQL's own tools have brought the database back: only raise its epochs
    #[arg(long, conflicts_with = "file")]
    after_pg_restore: bool,
}

pub async fn backup(Backup { file }: Backup, context: &Context) -> Result<()> {
    let (app, file) = (context.open_existing().await?.app, std::path::absolute(file)?);
    let waiting = spinner("Copying");
    let bytes = app.store.backup(&file).await?;
    drop(waiting);
    commands::history::note_backup(&app, &file).await?;
    let shown = file.display().to_string();
    context.out.show(&json!({ "file": shown, "bytes": bytes }), || {
        format!("Wrote {shown} ({}). It holds the log, but no checkout.", indicatif::HumanBytes(bytes))
    })
}

pub async fn restore(Restore { file, .. }: Restore, context: &Context) -> Result<()> {
    let restored = match file {
        Some(file) => {
            context.secure_data()?;
            let (location, projectors) = (context.location.clone(), projections::projectors());
            let restored = Store::restore(location, &file, projectors, progress("Verifying")).await?;
            // A backup is taken before it is noted, so it does not know of itself.
            let app = context.open_bare().await?.app;
            for copy in [std::path::absolute(file)?].into_iter().chain(former_stores(context)?) {
                commands::history::note_backup(&app, &copy).await?;
            }
            restored
        }
        None => store::Restored { heads: context.store().await?.raise_epochs().await?, set_aside: None },
    };
    context.out.show(&restored, || {
        let events: u64 = restored.heads.iter().map(|head| head.position).sum();
        let aside = restored.set_aside.as_ref().map(|file| format!("\nThe store as it was is kept as {}, until you delete it.", file.display()));
        format!(
            "Restored {events} events. Whatever was revoked or erased since the backup is back: do that again.{}",
            aside.unwrap_or_default()
        )
    })
}

/// Those of earlier restores too, since the notes about them went with the store that was replaced.
fn former_stores(context: &Context) -> Result<Vec<PathBuf>> {
    let Location::Sqlite(live) = &context.location else { return Ok(vec![]) };
    let starts = ["replaced", "damaged"].map(|why| format!("{}.{why}-", live.display()));
    let beside = std::fs::read_dir(live.with_file_name(""))?.flatten().map(|entry| entry.path());
    Ok(beside.filter(|file| starts.iter().any(|start| file.to_string_lossy().starts_with(start))).collect())
}
