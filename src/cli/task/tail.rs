//! Printing a transcript as it grows.

use std::{collections::HashSet, time::Duration};

use anyhow::Result;
use commands::{
    Caller,
    tasks::{self, Output, OutputQuery, Source},
};
use domain::TaskId;

use super::{Printer, display::how_to_answer};
use crate::context::Context;

/// With `--json` nothing is printed here, and the result holds every entry.
pub async fn print(
    caller: &Caller,
    context: &Context,
    source: Source,
    after_seq: u64,
    follow: bool,
) -> Result<Output> {
    let mut query = OutputQuery { source, after_seq, limit: Some(500), wait: Duration::ZERO };
    let id = match source {
        Source::Task(task) => task,
        Source::Chat(chat) => caller.task_of(chat).await?.0,
    };
    let mut watch = caller.app.watch(id);
    warn_if_offline(caller, id).await?;
    let (mut printer, mut kept, mut explained) = (Printer::default(), vec![], HashSet::new());
    loop {
        let mut page = tasks::output(caller, query).await?;
        query.after_seq = page.last_seq;
        match context.out.json {
            true => kept.append(&mut page.entries),
            false => context
                .out
                .stream(&page.entries.iter().map(|entry| printer.text(entry)).collect::<String>())?,
        }
        if page.has_more {
            continue;
        }
        if page.status.needs_a_person() {
            for chat in tasks::get_task(caller, page.worktree_id).await?.chats {
                for prompt in chat.pending_prompts.iter().filter(|prompt| explained.insert(prompt.id)) {
                    eprintln!("{}", how_to_answer(&context.program(), chat.chat_id, prompt.id));
                }
            }
        }
        if !follow || page.status.is_final() {
            context.out.stream(printer.end_line())?;
            return Ok(Output { entries: kept, ..page });
        }
        watch.changed().await;
    }
}

/// Whether the task waits for a worker that is away.
pub async fn warn_if_offline(caller: &Caller, id: TaskId) -> Result<bool> {
    let offline = tasks::get_task(caller, id).await?.worker_online == Some(false);
    if offline {
        eprintln!("Its worker is offline, so nothing happens until `rivetd serve` or that worker runs.");
    }
    Ok(offline)
}
