//! `rivetd agent`: any provider at a terminal, in a script, or as a detached session.

mod choice;
mod detached;
mod foreground;
mod schedule;

use std::path::PathBuf;
use std::process::ExitCode;

use agent::Settings;
use agent::session::{Roster, Session};
use anyhow::Context as _;

use self::choice::Choice;
use super::Out;
use crate::context::Context;

/// Talk to a coding agent in this directory, or script one.
///
/// At a terminal this is a conversation. With piped input, each line is a turn.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rivetd agent --provider claude
  printf 'What is 2+2?\\n' | rivetd agent
  rivetd agent review -p 'Review the last commit' --json | jq .answer")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// A name under which the conversation is kept, and continued, in this directory
    name: Option<String>,
    #[command(flatten)]
    choice: Choice,
    /// Run one turn and exit; `-` reads the message from standard input. With --json, print one object
    #[arg(short, long, value_name = "MESSAGE", allow_hyphen_values = true)]
    print: Option<String>,
    /// Speak JSON lines on standard input and output
    #[arg(long, conflicts_with = "print")]
    rpc: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    Detach(detached::Detach),
    /// Bring the terminal to a detached session
    #[command(after_help = "Example:\n  rivetd agent attach review --rpc </dev/null")]
    Attach {
        name: String,
        /// Relay its JSON lines; once standard input closes, go on watching
        #[arg(long)]
        rpc: bool,
    },
    /// List this directory's sessions, and those that run elsewhere
    #[command(after_help = "Example:\n  rivetd agent agents --json", alias = "list")]
    Agents,
    /// Stop a detached session; its conversation is kept
    #[command(after_help = "Example:\n  rivetd agent stop review")]
    Stop {
        #[arg(required_unless_present = "all")]
        name: Option<String>,
        /// Stop every running session, in any directory
        #[arg(long, conflicts_with = "name")]
        all: bool,
    },
    /// Stop a session and delete its conversation, the provider's own copy included
    #[command(after_help = "Example:\n  rivetd agent delete review")]
    Delete {
        name: String,
    },
    Schedule(schedule::Schedule),
}

/// What every subcommand works with.
struct Place {
    data_dir: PathBuf,
    config_file: PathBuf,
    cwd: PathBuf,
    settings: Settings,
    roster: Roster,
    out: Out,
}

impl Place {
    fn session(&self, name: &str) -> agent::Result<Session> {
        self.roster.session(&self.cwd, name)
    }

    /// Prints a subcommand's result for a script or for a person.
    fn tell(&self, value: serde_json::Value, text: &str) -> anyhow::Result<ExitCode> {
        self.out.show(&value, || text.into()).map(|()| ExitCode::SUCCESS)
    }
}

/// Takes the context even if that is an error, since JSON mode owes its one object whatever happens.
pub fn run(args: &Args, context: anyhow::Result<Context>, json: bool) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = context.and_then(|context| runtime.block_on(dispatch(args, context)));
    // A read of standard input cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    match result {
        Err(error) if json && args.print.is_some() => {
            let (report, cwd) = (agent::Report::failed(format!("{error:#}")), std::env::current_dir());
            foreground::summarise(args, &cwd.unwrap_or_default(), args.choice.model(), &report)?;
            eprintln!("error: {error:#}");
            Ok(ExitCode::FAILURE)
        }
        result => result,
    }
}

async fn dispatch(args: &Args, context: Context) -> anyhow::Result<ExitCode> {
    let cwd = std::env::current_dir().context("the current directory is gone")?;
    let Context { data: data_dir, config_file, config, out, .. } = context;
    let roster = Roster::for_user(data_dir.join("agent-sessions"));
    let place = Place { data_dir, config_file, cwd, settings: config.agents(), roster, out };
    let Some(command) = &args.command else { return foreground::run(args, &place).await };
    if args.name.is_some() || args.print.is_some() || args.rpc || args.choice.is_given() {
        return misused(
            "a name and options go after the subcommand, as in `rivetd agent detach NAME --model M`",
        );
    }
    match command {
        Command::Detach(detach) => detach.run(&place).await,
        Command::Attach { name, rpc } => detached::attach(&place, name, *rpc).await,
        Command::Agents => detached::list(&place).await,
        Command::Stop { name, .. } => detached::stop(&place, name.as_deref()).await,
        Command::Delete { name } => detached::delete(&place, name).await,
        Command::Schedule(schedule) => schedule.run(&place),
    }
}

fn misused(hint: &str) -> anyhow::Result<ExitCode> {
    eprintln!("error: {hint}");
    Ok(ExitCode::from(2))
}
