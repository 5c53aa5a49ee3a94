//! `rivetd task`

mod args;
pub mod display;
mod fork;
mod merge;
mod printer;
mod publish;
mod tail;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context as _, Result};
use args::Run;
pub use args::{Command, Target};
use commands::{
    Caller,
    admin::{repos, workers},
    discussion,
    tasks::{self, NewTask, Source, TaskQuery},
    workers::Routing,
};
use domain::{
    ChatId, TaskId,
    task::{Answer, Status, Task},
};
pub use printer::Printer;

use super::{or_stdin, repo};
use crate::context::Context;

pub async fn run(command: Command, context: &Context) -> Result<ExitCode> {
    let member = match &command {
        Command::Run(Run { user, .. })
        | Command::Send { user, .. }
        | Command::Answer { user, .. }
        | Command::Approve { user, .. }
        | Command::Comment { user, .. } => user.as_deref(),
        Command::Fork(fork) => fork.user.as_deref(),
        Command::Merge(merge) => merge.user.as_deref(),
        Command::Pr(pr) => pr.user.as_deref(),
        Command::Sync(sync) => sync.user.as_deref(),
        _ => None,
    };
    let caller = &context.operator(member).await?;
    let status = run_as(command, caller, context).await;
    caller.app.wind_down().await;
    status
}

async fn run_as(command: Command, caller: &Caller, context: &Context) -> Result<ExitCode> {
    let out = context.out;
    let summary = |task: tasks::TaskSummary| out.show(&task, || display::summary(&task));
    match command {
        Command::Run(run) => return start(run, caller, context).await,
        Command::Fork(args) => fork::run(args, caller, context).await?,
        Command::List { repo, status, archived, limit, cursor } => {
            let repo = repo::resolve_given(caller, repo).await?;
            let list = tasks::list_tasks(
                caller,
                TaskQuery { repo, status, include_archived: archived, limit, cursor },
            )
            .await?;
            out.show(&list, || display::list(&list))?;
        }
        Command::Show { id } => {
            let task = tasks::get_task(caller, id.task(caller).await?.0).await?;
            let pull = caller.find(task.summary.worktree_id).await?;
            out.show(&task, || display::task(&task, pull.as_ref(), &context.program()))?;
        }
        Command::Tail { id, after_seq, no_follow } => {
            let source = match id {
                Target::Task(task) => Source::Task(task),
                Target::Chat(chat) => Source::Chat(chat),
            };
            let output = tail::print(caller, context, source, after_seq, !no_follow).await?;
            out.show(&output, String::new)?;
        }
        Command::Send { id, text, wait, .. } => {
            let chat = *id.chats(caller).await?.last().context("the task has no conversation")?;
            let (source, text) = (Source::Chat(chat), or_stdin(text)?);
            let before = if wait { tasks::last_seq(caller, id.task(caller).await?.0).await? } else { 0 };
            let mut sent = tasks::send_message(caller, None, chat, &text).await?;
            match wait {
                true => sent.status = tail::print(caller, context, source, before, true).await?.status,
                false => _ = tail::warn_if_offline(caller, sent.worktree_id).await?,
            }
            out.show(&sent, || format!("Sent to {chat}, which is {}.", sent.status))?;
            return Ok(exit_status(!wait || sent.status == Status::Done));
        }
        Command::Cancel { id } => summary(cancel(id, caller).await?)?,
        Command::Answer { chat, prompt, allow, always, .. } => {
            let answered = tasks::answer(caller, chat, prompt, Answer { allow, always }).await?;
            out.show(&answered, || if allow { "Allowed." } else { "Denied." }.into())?;
        }
        Command::Diff { id, paths, stat } => {
            let extent = domain::checkout::Extent::whole(!stat);
            let changes = tasks::changes(caller, id.task(caller).await?.0, paths, extent).await?;
            display::changes(out, &changes, stat)?;
        }
        Command::Pr(args) => return publish::pr(args, caller, context).await,
        Command::Sync(args) => return publish::sync(args, caller, context).await,
        Command::Merge(args) => merge::run(args, caller, context).await?,
        Command::Archive { id } => summary(tasks::archive(caller, id.task(caller).await?.0).await?)?,
        Command::Restore { id } => summary(tasks::restore(caller, id.task(caller).await?.0).await?)?,
        Command::Approve { id, reject, .. } => {
            summary(tasks::approve(caller, id.task(caller).await?.0, !reject).await?)?
        }
        Command::Comment { id, text, .. } => {
            let comment = discussion::post(caller, id.task(caller).await?.0, &or_stdin(text)?).await?;
            out.show(&comment, || display::comment(&comment))?;
        }
        Command::Discussion { id, cursor } => {
            let all = discussion::list(caller, id.task(caller).await?.0, cursor.as_deref()).await?;
            out.show(&all, || display::discussion(&all))?;
        }
        Command::Abandon { id } => summary(tasks::abandon(caller, id.task(caller).await?.0).await?)?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn start(run: Run, caller: &Caller, context: &Context) -> Result<ExitCode> {
    let repo = match (&run.repo, &repos::usable(caller).await?[..]) {
        (Some(wanted), _) => repo::resolve(caller, wanted).await?,
        (None, []) => anyhow::bail!("there is no repository; add one with `rivetd repo add PATH_OR_URL`"),
        (None, [(only, _)]) => *only,
        (None, _) => repo::resolve(caller, ".").await.context("name the repository with --repo")?,
    };
    let worker_id = match &run.worker {
        Some(name) => Some(workers::resolve(caller, name).await?),
        None => None,
    };
    let Run { provider, model, base_branch, label, linear_issue, .. } = run;
    let (prompt, routing) = (or_stdin(run.prompt)?, Routing { worker_id, label });
    let new = NewTask { repo, prompt, provider, model, base_branch, routing, linear_issue };
    let mut created = tasks::create_task(caller, run.request_id.as_deref(), &new).await?;

    let id = created.worktree_id;
    if !run.wait {
        tail::warn_if_offline(caller, id).await?;
        let follow = format!("Follow it with: {} task tail {id}", context.program());
        context.out.show(&created, || format!("Started {id} on the branch {}.\n{follow}", created.branch))?;
        return Ok(ExitCode::SUCCESS);
    }
    // An interrupted wait leaves the task running, so its id comes first.
    eprintln!("Started {id}.");
    created.status = tail::print(caller, context, Source::Task(id), 0, true).await?.status;
    context.out.show(&created, || format!("{id} on the branch {} is {}.", created.branch, created.status))?;
    Ok(exit_status(created.status == Status::Done))
}

/// Gives the agents a moment to end, so that the status is the outcome and the next command finds the task at rest.
async fn cancel(target: Target, caller: &Caller) -> Result<tasks::TaskSummary> {
    let (id, chats) = (target.task(caller).await?.0, target.chats(caller).await?);
    let mut watch = caller.app.watch(id);
    for &chat in &chats {
        tasks::cancel(caller, chat).await?;
    }
    let patience = Duration::from_secs(if tail::warn_if_offline(caller, id).await? { 0 } else { 10 });
    let deadline = tokio::time::Instant::now() + patience;
    loop {
        let task = caller.task(id).await?;
        if chats.iter().all(|&chat| task.chat_status(chat).is_final())
            || tokio::time::timeout_at(deadline, watch.changed()).await.is_err()
        {
            return Ok(tasks::TaskSummary::new(id, &task));
        }
    }
}

/// Between two calls that wait for the same intent.
async fn still_at_work() {
    eprintln!("Still at work. If you stop this, the server finishes it.");
    tokio::time::sleep(Duration::from_secs(1)).await;
}

fn exit_status(succeeded: bool) -> ExitCode {
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Target {
    pub async fn task(self, caller: &Caller) -> Result<(TaskId, Task)> {
        Ok(match self {
            Self::Task(id) => (id, caller.task(id).await?),
            Self::Chat(chat) => caller.task_of(chat).await?,
        })
    }

    /// The one conversation, or all of the task's, oldest first.
    async fn chats(self, caller: &Caller) -> Result<Vec<ChatId>> {
        Ok(match self {
            Self::Task(id) => caller.task(id).await?.chats.iter().map(|chat| chat.id).collect(),
            Self::Chat(chat) => vec![chat],
        })
    }
}
