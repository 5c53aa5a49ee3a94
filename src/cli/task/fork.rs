//! `rivetd task fork`

use anyhow::Result;
use commands::{
    Caller,
    history::{self, NewFork},
};
use domain::Name;

use super::Target;
use crate::{cli::or_stdin, context::Context};

/// Start a new task from a finished turn, with its files and its conversation
#[derive(clap::Args)]
#[command(after_help = "Example:\n  rivetd task fork wt_06b3... --turn 2 'Try it without the cache'")]
pub struct Args {
    id: Target,
    /// What the agent is to do next, or - to read it from stdin. Without it, no agent starts
    prompt: Option<String>,
    /// As `rivetd history ID` numbers them [default: the last]
    #[arg(long, value_name = "N")]
    turn: Option<u32>,
    /// Another agent [default: the one that ran the turn]
    #[arg(long)]
    provider: Option<Name>,
    /// Another model
    #[arg(long)]
    model: Option<String>,
    /// Repeating the command with the same id makes no second fork
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Fork it as this member [default: the owner]
    #[arg(long, value_name = "EMAIL")]
    pub user: Option<String>,
}

pub async fn run(args: Args, caller: &Caller, context: &Context) -> Result<()> {
    let Args { id, prompt, turn, provider, model, request_id, .. } = args;
    let (task, prompt) = (id.task(caller).await?.0, prompt.map(or_stdin).transpose()?);
    let fork =
        history::fork_task(caller, request_id.as_deref(), &NewFork { task, turn, prompt, provider, model })
            .await?;
    let (id, program) = (fork.worktree_id, context.program());
    context.out.show(&fork, || {
        let next = match fork.status.is_final() {
            true => format!("Go on with: {program} task send {id} TEXT"),
            false => format!("Follow it with: {program} task tail {id}"),
        };
        format!("Forked {id} on the branch {}.\n{next}", fork.branch)
    })
}
