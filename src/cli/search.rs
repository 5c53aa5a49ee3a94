//! `rivetd search`

use anyhow::Result;
use commands::history::{self, Hit, SearchQuery};
use domain::TaskId;

use super::{out::local, repo};
use crate::context::Context;

/// Find words in prompts and transcripts, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd search flaky login test")]
pub struct Args {
    /// An entry matches if it has every word, whatever their case, accents and order. Put -- before a leading dash
    #[arg(required = true)]
    text: Vec<String>,
    /// Only in this repository's tasks
    #[arg(long)]
    repo: Option<String>,
    /// Only in this task
    #[arg(long, value_name = "ID")]
    task: Option<TaskId>,
    /// How many, up to 100 [default: 20]
    #[arg(long)]
    limit: Option<u64>,
    /// Only hits before this position
    #[arg(long, value_name = "POSITION")]
    cursor: Option<u64>,
}

pub async fn run(Args { text, repo, task, limit, cursor }: Args, context: &Context) -> Result<()> {
    let caller = &context.operator(None).await?;
    let repo = repo::resolve_given(caller, repo).await?;
    let found =
        history::search(caller, SearchQuery { text: text.join(" "), repo, task, limit, cursor }).await?;
    let describe = |Hit { worktree_id, title, seq, kind, excerpt, at, .. }: &Hit| {
        format!("{worktree_id}  {}  {title}\n  {seq} [{kind}] {excerpt}\n", local(*at))
    };
    context.out.show(&found, || {
        let more = found.next_cursor.map(|cursor| format!("For older ones, add: --cursor {cursor}"));
        let text: String = found.hits.iter().map(describe).chain(more).collect();
        if text.is_empty() { "Nothing has all of those words.".into() } else { text }
    })
}
