//! `rivetd linear`

use std::process::ExitCode;

use anyhow::Result;
use commands::linear::{self, ConnectionView};

use super::out::joined;
use crate::context::Context;

/// The organisation's connection to Linear
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd linear status")]
pub enum Command {
    /// Try the credentials, and show the webhook's address and which issues become tasks
    #[command(after_help = "Example:\n  rivetd linear status")]
    Status,
}

pub async fn run(Command::Status: Command, context: &Context) -> Result<ExitCode> {
    let view = linear::connection(&context.operator(None).await?).await?;
    context.out.show(&view, || describe(&view))?;
    Ok(if view.connected { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(view: &ConnectionView) -> String {
    let repos = joined(view.repos.iter().map(|(team, repo)| format!("{team} -> {repo}")));
    let facts = [
        ("Connected", Some(if view.connected { "yes" } else { "no" })),
        ("Reason", view.error.as_ref().map(|error| &*error.message)),
        ("Hint", view.error.as_ref().and_then(|error| error.hint.as_deref())),
        ("Endpoint", view.url.as_deref()),
        ("Login", view.login),
        ("Workspace", view.workspace.as_deref()),
        ("Acts as", view.acts_as.as_deref()),
        ("Webhook", view.webhook_url.as_deref()),
        ("Label", view.label.as_deref()),
        ("Assignee", view.assignee.as_deref()),
        ("Teams", Some(&*repos).filter(|repos| !repos.is_empty())),
    ];
    facts
        .iter()
        .filter_map(|(name, value)| Some(format!("{:11}{}\n", format!("{name}:"), (*value)?)))
        .collect()
}
