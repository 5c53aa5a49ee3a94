//! `rivetd audit` and `rivetd replay`

use std::{io::BufWriter, process::ExitCode};

use anyhow::Result;
use serde_json::json;

use super::out::{joined, progress};
use crate::context::Context;

/// Check and export the log
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd audit verify")]
pub enum Command {
    /// Check the hash chain, and that every event can be read
    #[command(after_help = "Example:\n  rivetd audit verify")]
    Verify,
    /// Print the organisation's log as JSON Lines
    #[command(after_help = "Example:\n  rivetd audit export > log.jsonl")]
    Export,
}

pub async fn run(command: Command, context: &Context) -> Result<ExitCode> {
    let app = context.open().await?.app;
    let org = context.organization(&app).await?;
    match command {
        Command::Verify => {
            let verdict = app.store.verify(org.as_str(), None, progress("Verifying")).await?;
            context.out.show(&verdict, || match &verdict.fault {
                None => format!("The log is intact: {} events.", verdict.events),
                Some(fault) => format!("The log is damaged at position {}: {}", fault.position, fault.reason),
            })?;
            Ok(if verdict.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
        Command::Export => {
            app.store.export(org.as_str(), BufWriter::new(std::io::stdout())).await?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

pub async fn replay(context: &Context) -> Result<()> {
    let store::Rebuilt { events, changed } =
        context.open().await?.app.store.rebuild(progress("Replaying")).await?;
    context.out.show(&json!({ "events": events, "changed": changed }), || match changed[..] {
        [] => format!("Replayed {events} events. Every projection was right already."),
        _ => format!("Replayed {events} events, which corrected: {}.", joined(&changed)),
    })
}
