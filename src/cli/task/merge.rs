//! `rivetd task merge`

use anyhow::{Context as _, Result};
use commands::{
    Caller,
    pull_requests::{self, MergeRequest, MergeState},
};
use domain::{
    Sha,
    pull_request::{Method, State},
};

use super::args::Target;
use crate::context::Context;

/// Merge a task's pull request, at the head that you reviewed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd task merge wt_06b3... --head 9fceb02 --method squash")]
pub struct Merge {
    id: Target,
    /// The commit that you reviewed, or at least 7 of its digits [default: the one that rivetd pushed last]
    #[arg(long, alias = "expected-head-sha", value_name = "SHA")]
    head: Option<String>,
    /// merge, squash or rebase
    #[arg(long, default_value_t)]
    method: Method,
    /// Merge although checks have not passed or work is unpublished; the log records that you did
    #[arg(long, requires = "head")]
    anyway: bool,
    /// Merge as this member [default: the owner]
    #[arg(long, value_name = "EMAIL")]
    pub user: Option<String>,
}

pub async fn run(args: Merge, caller: &Caller, context: &Context) -> Result<()> {
    let (id, _) = args.id.task(caller).await?;
    let before = pull_requests::view(caller, id).await?;
    let known = before.as_ref().map(|pull| pull.head_sha);
    let pushed = caller.find::<domain::publication::Publication>(id).await?.and_then(|state| state.pushed);
    // Never whatever the head happens to be: what someone else pushed has to be named.
    let reviewed: Sha = match args.head.map(|head| head.trim().to_lowercase()) {
        None => pushed.context("this task has no pull request; `rivetd task pr` opens one")?,
        Some(head) if head.len() >= 40 => head.parse()?,
        Some(start) => {
            let meant = |head: &Sha| start.len() >= 7 && head.as_str().starts_with(&start);
            let unknown =
                || format!("{start} is not the start of the pull request's head; give the commit in full");
            known.into_iter().chain(pushed).find(meant).with_context(unknown)?
        }
    };
    let request = MergeRequest { reviewed, method: args.method, anyway: args.anyway };
    let mut outcome = pull_requests::merge(caller, id, request).await?;
    while outcome.state == MergeState::Running {
        super::still_at_work().await;
        outcome = pull_requests::merge(caller, id, request).await?;
    }
    let pull = &outcome.pull_request;
    let is = if before.is_some_and(|pull| pull.state == State::Merged) { "was already" } else { "is" };
    let commit = outcome.merge_sha.map(|commit| format!(" as {commit}")).unwrap_or_default();
    context.out.show(&outcome, || match outcome.merged {
        false => format!("#{} is in the merge queue of {}.", pull.number, pull.base_branch),
        true => format!("#{} {is} merged into {}{commit}.", pull.number, pull.base_branch),
    })
}
