//! `rivetd gc`

use std::time::Duration;

use anyhow::Result;
use commands::history::{self, Gc};

use super::out::counter;
use crate::context::Context;

/// Free archived tasks' checkouts, after a checkpoint. Restoring a task brings its files back
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd gc --older-than 14d")]
pub struct Args {
    /// Only tasks that have not changed for this long
    #[arg(long, value_name = "PERIOD", value_parser = history::period)]
    older_than: Option<Duration>,
    /// Also those with a nested repository or an unfinished git operation, which are then lost
    #[arg(long)]
    force: bool,
    /// Only list the tasks that it would try
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(Args { older_than, force, dry_run }: Args, context: &Context) -> Result<()> {
    let options = Gc { older_than: older_than.unwrap_or_default(), force, dry_run };
    let collected =
        history::gc(&context.operator(None).await?, options, counter("Freeing", "checkouts")).await?;
    context.out.show(&collected, || {
        let verb = if dry_run { "Would free" } else { "Freed" };
        let freed = collected.freed.iter().map(|id| format!("{verb} {id}.\n"));
        let kept = collected.kept.iter().map(|kept| format!("Kept {}: {}.\n", kept.worktree_id, kept.reason));
        let text: String = freed.chain(kept).collect();
        if text.is_empty() { "No archived task has a checkout to free.".into() } else { text }
    })
}
