//! `rivetd task pr` and `rivetd task sync`

use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use commands::{
    Caller,
    pull_requests::{self, Generate, OperationOutcome, OperationState, Prepare, Prepared},
};
use domain::{
    PreparationId, TaskId,
    draft::{Draft, Edit},
    publication::Action,
    pull_request::{PullRequest, State},
};

use super::{Target, display, exit_status};
use crate::{cli::or_stdin, context::Context};

/// Commit a task's work, push it, and open its pull request unless one is open
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rivetd task pr wt_06b3... --title 'Round prices to whole cents' --wait
  rivetd task pr wt_06b3... --generate")]
pub struct Pr {
    id: Target,
    /// Commit only these files or folders
    paths: Vec<String>,
    /// [default: the saved draft's, or else the task's]
    #[arg(long, short)]
    title: Option<String>,
    /// The description, or - to read it from stdin
    #[arg(long, short)]
    body: Option<String>,
    /// The commit message [default: the saved draft's, or else the title]
    #[arg(long, short)]
    message: Option<String>,
    /// The branch to merge into [default: the one that the task started from]
    #[arg(long, alias = "base", value_name = "BRANCH")]
    base_branch: Option<String>,
    /// Open it as not ready for review
    #[arg(long)]
    draft: bool,
    /// Have the task's agent write the title, description and message that you do not give
    #[arg(long)]
    generate: bool,
    /// Wait for its checks, and fail unless they allow a merge
    #[arg(long, short)]
    wait: bool,
    /// Commit as this member [default: the owner]
    #[arg(long, value_name = "EMAIL")]
    pub user: Option<String>,
}

/// Merge the base branch into a task's checkout, keeping its uncommitted work
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd task sync wt_06b3...")]
pub struct Sync {
    id: Target,
    /// Take what others pushed to the task's own branch instead
    #[arg(long, group = "how")]
    upstream: bool,
    /// Commit the merge, now that its conflicts are resolved
    #[arg(long = "continue", group = "how")]
    resume: bool,
    /// Undo a merge that has conflicts
    #[arg(long, group = "how")]
    abort: bool,
    /// Commit as this member [default: the owner]
    #[arg(long, value_name = "EMAIL")]
    pub user: Option<String>,
}

/// A task, as the command found it.
struct Desk<'a> {
    caller: &'a Caller,
    id: TaskId,
    title: String,
    base_branch: String,
    draft: Draft,
    pull: Option<PullRequest>,
}

pub async fn pr(args: Pr, caller: &Caller, context: &Context) -> Result<ExitCode> {
    let Pr { id, paths, title, body, message, base_branch, draft, generate, wait, .. } = args;
    let described = title.is_some() || body.is_some() || base_branch.is_some() || draft;
    let body = body.map(or_stdin).transpose()?;
    let mut desk = Desk::load(caller, id, base_branch).await?;
    let state = desk.pull.as_ref().map(|pull| pull.state);
    let is_open = state == Some(State::Open);
    ensure!(
        !(is_open && described),
        "its pull request is open already: edit that in the console or on the forge"
    );
    // Or else the next pull request would hold the squashed work of the last one again.
    if state == Some(State::Merged) {
        let synced =
            desk.act(Action::SyncBase, desk.prepare(Some(vec![]), false).await?.preparation_id).await?;
        if synced.state == OperationState::Conflicts {
            return desk.report_sync(&synced, context);
        }
    }

    let prepared = desk.prepare(Some(paths).filter(|paths| !paths.is_empty()), generate).await?;
    if let Some(failure) = prepared.candidate_error {
        return Err(failure.into());
    }
    ensure!(is_open || prepared.total_files > 0, "the task has nothing that {} lacks", desk.base_branch);
    let mut edit = Edit { title, body, commit_message: message, ..Edit::default() };
    if let Some(written) = prepared.candidate {
        edit.commit_message.get_or_insert(written.commit_message);
        if !is_open {
            edit.title.get_or_insert(written.title);
            edit.body.get_or_insert(written.body);
        }
    }
    if !is_open {
        (edit.base_branch, edit.is_draft) = (Some(desk.base_branch.clone()), draft.then_some(true));
        // What was saved for an earlier pull request does not describe this one.
        if desk.pull.as_ref().is_some_and(|last| last.description.title == desk.draft.text.title) {
            edit.is_draft = Some(draft);
            edit.body.get_or_insert_default();
            edit.commit_message.get_or_insert_default();
        }
    }
    if desk.draft.title().is_err() {
        edit.title.get_or_insert_with(|| desk.title.clone());
    }
    desk.draft.revision =
        pull_requests::save_draft(caller, desk.id, desk.draft.revision, edit).await?.revision;

    let action = if is_open { Action::CommitPush } else { Action::Create };
    let mut outcome = desk.act(action, prepared.preparation_id).await?;
    let (pull, passed) = match wait {
        true => pull_requests::until_checked(caller, desk.id, outcome.head_sha).await?,
        false => (caller.get(desk.id).await?, Ok(())),
    };
    outcome.pull_request = Some((&pull).into());
    context.out.show(&outcome, || display::pull_request(&pull))?;
    let next = match &passed {
        Ok(()) => format!("Merge it with: {} task merge {}", context.program(), desk.id),
        Err(failure) => {
            format!("It cannot be merged: {failure}. {}", failure.hint.as_deref().unwrap_or_default())
        }
    };
    context.out.stream(&(next + "\n"))?;
    Ok(exit_status(passed.is_ok()))
}

pub async fn sync(args: Sync, caller: &Caller, context: &Context) -> Result<ExitCode> {
    let action = match args {
        Sync { upstream: true, .. } => Action::SyncUpstream,
        Sync { resume: true, .. } => Action::ContinueSync,
        Sync { abort: true, .. } => Action::AbortSync,
        _ => Action::SyncBase,
    };
    let desk = Desk::load(caller, args.id, None).await?;
    let preparation = desk.prepare(Some(vec![]), false).await?.preparation_id;
    desk.report_sync(&desk.act(action, preparation).await?, context)
}

impl<'a> Desk<'a> {
    async fn load(caller: &'a Caller, target: Target, base_branch: Option<String>) -> Result<Self> {
        let id = target.task(caller).await?.0;
        let task = commands::tasks::get_task(caller, id).await?;
        let draft = caller.find::<Draft>(id).await?.unwrap_or_default();
        let pull = pull_requests::current(caller, id).await?;
        let open = pull.as_ref().filter(|pull| pull.state == State::Open);
        let base_branch = base_branch
            .or(open.map(|pull| pull.description.base_branch.clone()))
            .or(draft.text.base_branch.clone())
            .or(task.base_branch)
            .context("the task has no checkout yet")?;
        Ok(Self { caller, id, title: task.summary.title, base_branch, draft, pull })
    }

    async fn prepare(&self, paths: Option<Vec<String>>, generate: bool) -> Result<Prepared> {
        let generate = generate.then(|| Generate { infer_commit_convention: true, ..Generate::default() });
        let request = Prepare { base_branch: self.base_branch.clone(), paths, refresh: false, generate };
        loop {
            let prepared = pull_requests::prepare(self.caller, self.id, request.clone()).await?;
            if prepared.state != Some(OperationState::Running) {
                return Ok(prepared);
            }
            eprintln!("The agent is still writing.");
        }
    }

    async fn act(&self, action: Action, preparation: PreparationId) -> Result<OperationOutcome> {
        let (operation, revision) = (uuid::Uuid::new_v4().to_string(), self.draft.revision);
        loop {
            let outcome =
                pull_requests::run_action(self.caller, self.id, &operation, action, preparation, revision)
                    .await?;
            if outcome.state != OperationState::Running {
                return Ok(outcome);
            }
            super::still_at_work().await;
        }
    }

    fn report_sync(&self, outcome: &OperationOutcome, context: &Context) -> Result<ExitCode> {
        let (id, program) = (self.id, context.program());
        context.out.show(outcome, || match &outcome.conflicts {
            None => format!("{id} is at {}.", outcome.head_sha),
            Some(files) => format!(
                "These files conflict:\n  {}\nHave them resolved, or undo the merge with --abort:\n  \
                 {program} task send {id} 'Resolve the conflicts' --wait\n  {program} task sync {id} --continue",
                files.join("\n  ")
            ),
        })?;
        Ok(exit_status(outcome.conflicts.is_none()))
    }
}
