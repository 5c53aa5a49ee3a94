//! The command line. Each command parses its arguments, calls a use case and prints the result.

mod agent;
mod audit;
mod backup;
mod call;
mod doctor;
mod gc;
mod history;
mod linear;
mod member;
mod org;
mod out;
pub mod repo;
mod search;
mod stats;
mod task;
pub mod token;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
pub use out::Out;

use crate::{
    context::{Context, Global},
    logging, server,
};

/// Runs coding agents on your repositories, for MCP clients and for people
#[derive(Parser)]
#[command(name = "rivetd", version, after_help = "Example:\n  rivetd serve --repo ~/code/shop")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Subcommand)]
enum Command {
    Serve(server::Args),
    #[command(subcommand)]
    Task(task::Command),
    Call(call::Args),
    Agent(agent::Args),
    #[command(subcommand)]
    Repo(repo::Command),
    #[command(subcommand)]
    Token(token::Command),
    #[command(subcommand)]
    Member(member::Command),
    #[command(subcommand)]
    Org(org::Command),
    #[command(subcommand)]
    Worker(worker::Command),
    #[command(subcommand)]
    Linear(linear::Command),
    #[command(subcommand)]
    Audit(audit::Command),
    History(history::Args),
    Search(search::Args),
    Stats(stats::Args),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Gc(gc::Args),
    /// Check git, agents, confinement and services, and say how to fix each
    #[command(after_help = "Example:\n  rivetd doctor")]
    Doctor,
    /// Rebuild every projection from the log
    #[command(after_help = "Example:\n  rivetd replay")]
    Replay,
    /// Print a script that completes rivetd's commands in a shell
    #[command(after_help = "Example:\n  source <(rivetd completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

pub fn run() -> ExitCode {
    let Cli { command, global } =
        Cli::from_arg_matches(&without_empty_variables(Cli::command()).get_matches())
            .unwrap_or_else(|error| error.exit());
    let out = Out { json: global.json };
    let context = Context::new(global);
    match command {
        Command::Agent(args) => agent::run(&args, context, out.json),
        command => context.and_then(|context| start(command, &context)),
    }
    .unwrap_or_else(|error| out.fail(&error))
}

/// Compose and systemd pass on a variable that nobody set as an empty one, which must not beat the configuration.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |name| std::env::var(name).is_ok_and(|value| value.trim().is_empty());
    let command = command.mut_args(|arg| match arg.get_env().map(ToOwned::to_owned).is_some_and(is_empty) {
        true => arg.env(None),
        false => arg,
    });
    command.mut_subcommands(without_empty_variables)
}

fn start(command: Command, context: &Context) -> Result<ExitCode> {
    let long_running = matches!(command, Command::Serve(_) | Command::Worker(worker::Command::Run(_)));
    logging::to_stderr(if long_running { "warn,rivetd=info" } else { "warn" }, context.log_format);
    let mut runtime = match long_running {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let status = runtime.block_on(dispatch(command, context));
    runtime.shutdown_background();
    status
}

async fn dispatch(command: Command, context: &Context) -> Result<ExitCode> {
    match command {
        Command::Serve(args) => server::run(args, context).await?,
        Command::Task(command) => return task::run(command, context).await,
        Command::Call(args) => call::run(args, context).await?,
        Command::Agent(_) => unreachable!("it has a runtime of its own"),
        Command::Repo(command) => repo::run(command, context).await?,
        Command::Token(command) => token::run(command, context).await?,
        Command::Member(command) => member::run(command, context).await?,
        Command::Org(command) => org::run(command, context).await?,
        Command::Worker(command) => worker::run(command, context).await?,
        Command::Linear(command) => return linear::run(command, context).await,
        Command::Audit(command) => return audit::run(command, context).await,
        Command::History(args) => history::run(args, context).await?,
        Command::Search(args) => search::run(args, context).await?,
        Command::Stats(args) => stats::run(args, context).await?,
        Command::Backup(args) => backup::backup(args, context).await?,
        Command::Restore(args) => backup::restore(args, context).await?,
        Command::Gc(args) => gc::run(args, context).await?,
        Command::Doctor => return doctor::run(context).await,
        Command::Replay => audit::replay(context).await?,
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "rivetd", &mut script);
            let script = String::from_utf8(script)?;
            context.out.show(&script, || script.clone())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The argument itself, or for `-` what stdin holds.
fn or_stdin(argument: String) -> Result<String> {
    let text = if argument == "-" { std::io::read_to_string(std::io::stdin())? } else { argument };
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_example(command: &clap::Command, path: &str) -> Vec<String> {
        let path = format!("{path}{} ", command.get_name());
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let mut missing: Vec<_> =
            command.get_subcommands().flat_map(|inner| without_example(inner, &path)).collect();
        missing.extend((!help.contains(path.trim_end()) && !command.is_hide_set()).then_some(path));
        missing
    }

    #[test]
    fn every_command_has_an_example_of_itself() {
        Cli::command().debug_assert();
        assert_eq!(without_example(&Cli::command(), ""), Vec::<String>::new());
    }
}
