//! `rivetd org`

use anyhow::Result;
use commands::admin::organizations;

use super::out::local;
use crate::context::{Context, operator_email};

/// Organisations, each with its own members, repositories, workers and log
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd org create research")]
pub enum Command {
    /// Create an organisation and its first owner
    #[command(after_help = "Example:\n  rivetd org create research --owner lead@example.com")]
    Create {
        name: String,
        /// [default: your git user.email]
        #[arg(long, value_name = "EMAIL")]
        owner: Option<String>,
    },
    /// List the organisations
    #[command(after_help = "Example:\n  rivetd org list")]
    List,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let app = context.open().await?.app;
    match command {
        Command::Create { name, owner } => {
            let org = organizations::create(&app, &name, &owner.unwrap_or_else(operator_email)).await?;
            context
                .out
                .show(&org, || format!("Created {} ({}). Other commands now need --org.", org.name, org.id))
        }
        Command::List => context.out.list(
            "organizations",
            &organizations::list(&app).await?,
            ["ID", "NAME", "CREATED"],
            |org| [org.id.to_string(), org.name.clone(), local(org.created_at)],
        ),
    }
}
