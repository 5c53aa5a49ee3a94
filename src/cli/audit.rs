//! `rivetd audit` and `rivetd replay`

use std::{
    fs::File,
    io::{BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result, bail};
use commands::{
    App,
    admin::organizations,
    history::{self, Erased},
};
use domain::{OrgId, TaskId};
use serde_json::json;
use store::{Checkpoint, Imported, KurrentDb};

use super::out::{counter, joined, progress, spinner};
use crate::context::Context;

/// An export's first line names its organisation within this many bytes.
const FIRST_LINE: u64 = 1 << 20;

/// Check, export, import and erase the log
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd audit verify")]
pub enum Command {
    /// Check the hash chain, and name the first event that was tampered with
    #[command(
        after_help = "Examples:\n  rivetd audit verify --checkpoint kept.json\n  rivetd audit verify log.jsonl"
    )]
    Verify {
        /// Check this export instead, with no database (- reads stdin)
        file: Option<PathBuf>,
        /// The log must also reach this checkpoint, and match it
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Print the log's last position and hash, to keep somewhere else
    #[command(after_help = "Example:\n  rivetd audit checkpoint > kept.json")]
    Checkpoint,
    /// Print the organisation's log as JSON Lines
    #[command(after_help = "Example:\n  rivetd audit export > log.jsonl")]
    Export,
    /// Add an organisation from its export: all of it or nothing
    #[command(after_help = "Example:\n  rivetd --database-url postgres://db/rivetd audit import log.jsonl")]
    Import {
        /// The export (- reads stdin)
        #[arg(required_unless_present = "from_kurrentdb")]
        file: Option<PathBuf>,
        /// Read the copy in KurrentDB instead. If it has several organisations, give one's id with --org
        #[arg(long, conflicts_with = "file", value_name = "URL")]
        from_kurrentdb: Option<String>,
        /// Refuse a log that does not reach and match this checkpoint
        #[arg(long, value_name = "FILE")]
        checkpoint: Option<PathBuf>,
    },
    /// Let work go on that was unfinished when it was imported
    #[command(after_help = "Example:\n  rivetd audit resume")]
    Resume {
        /// Only these, as the import listed them
        #[arg(value_name = "ID")]
        ids: Vec<String>,
    },
    /// Remove tasks' prompts, output and other text for good, and archive them
    #[command(after_help = "Example:\n  rivetd audit erase wt_06b3...")]
    Erase {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<TaskId>,
    },
}

pub async fn run(command: Command, context: &Context) -> Result<ExitCode> {
    let out = context.out;
    let open = async || {
        let app = context.open_existing().await?.app;
        anyhow::Ok((context.organization(&app).await?, app))
    };
    match command {
        Command::Verify { file, checkpoint } => {
            return verify(file, read_checkpoint(checkpoint)?, context).await;
        }
        Command::Checkpoint => {
            let (org, app) = open().await?;
            let checkpoint = app.store.checkpoint(org.as_str()).await?;
            out.show(&checkpoint, || json!(checkpoint).to_string())?;
        }
        Command::Export => {
            let (org, app) = open().await?;
            app.store.export_with_progress(org.as_str(), std::io::stdout(), progress("Exporting")).await?;
        }
        Command::Import { file, from_kurrentdb, checkpoint } => {
            import(file, from_kurrentdb, read_checkpoint(checkpoint)?, context).await?
        }
        Command::Resume { ids } => {
            let (org, app) = open().await?;
            let resumed = history::resume(&app, org, &ids).await?;
            out.show(&json!({ "resumed": resumed }), || match resumed.is_empty() {
                true => "None of that was being held.".into(),
                false => format!("A server will take these up within a minute: {}.", joined(&resumed)),
            })?;
        }
        Command::Erase { ids } => {
            let (caller, waiting) = (context.operator(None).await?, spinner("Erasing"));
            let erased = history::erase(&caller, &ids).await?;
            drop(waiting);
            let complete = erased.iter().all(|task| task.complete);
            out.show(&json!({ "complete": complete, "tasks": erased }), || {
                erased.iter().map(describe).collect()
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn verify(
    file: Option<PathBuf>,
    checkpoint: Option<Checkpoint>,
    context: &Context,
) -> Result<ExitCode> {
    let verdict = match file {
        Some(file) => {
            if file.is_file() && read_checkpoint(Some(file.clone())).is_ok() {
                bail!("{} is a checkpoint, not an export: give it with --checkpoint", file.display());
            }
            store::verify_export(reader(&file)?, checkpoint.as_ref(), counter("Verifying", "events"))?
        }
        None => {
            // A store that has been emptied must not be given a new organisation, and then pass.
            let app = match checkpoint {
                Some(_) => context.open_bare().await?.app,
                None => context.open_existing().await?.app,
            };
            let org = match &checkpoint {
                Some(checkpoint) if context.org.is_none() => checkpoint.org.clone(),
                _ => context.organization(&app).await?.to_string(),
            };
            app.store.verify(&org, checkpoint.as_ref(), progress("Verifying")).await?
        }
    };
    context.out.show(&verdict, || match &verdict.fault {
        None => format!("The log is intact: {} events.", verdict.events),
        Some(fault) => format!("The log is damaged at position {}: {}", fault.position, fault.reason),
    })?;
    Ok(if verdict.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn import(
    file: Option<PathBuf>,
    kurrentdb: Option<String>,
    checkpoint: Option<Checkpoint>,
    context: &Context,
) -> Result<()> {
    let export = file.as_deref().map(reader).transpose()?;
    let app = context.open_bare().await?.app;
    let (checkpoint, progress) = (checkpoint.as_ref(), counter("Importing", "events"));
    let Imported { head, events, text_omitted } = match export {
        Some(export) => {
            let (org, export) = organization_of(export)?;
            if let Some(org) = org {
                history::hold_all(&app, org).await?;
            }
            app.store.import(export, checkpoint, progress).await?
        }
        None => {
            let kurrentdb = KurrentDb::new(&kurrentdb.unwrap_or_default())?;
            let org: OrgId = match (&context.org, &kurrentdb.orgs().await?[..]) {
                (Some(org), _) | (None, [org]) => org.parse()?,
                (None, []) => bail!("that KurrentDB holds no copy of a log"),
                (None, all) => bail!("name the organisation with --org: {}", joined(all)),
            };
            history::hold_all(&app, org).await?;
            app.store.import_from_kurrentdb(&kurrentdb, org.as_str(), checkpoint, progress).await?
        }
    };
    let org = head.org.parse()?;
    let held = history::hold_unfinished(&app, org).await?;

    let mut lines = vec![format!("Imported {events} events of {org}.")];
    lines.extend(
        text_omitted.then(|| "The copy had no text, so there are no prompts, output or names.".into()),
    );
    lines.extend(
        shares_its_name(&app, org).await?.then(|| format!("Another has its name, so use --org {org}.")),
    );
    if !held.is_empty() {
        lines.push(format!("Unfinished, and held so that nothing is done twice: {}.", joined(&held)));
        lines.push(format!(
            "Once the original has stopped, run: {} --org {org} audit resume",
            context.program()
        ));
    }
    let result = json!({ "id": org, "events": events, "epoch": head.epoch, "textOmitted": text_omitted, "held": held });
    context.out.show(&result, || lines.join("\n"))
}

/// Looks at the first event, and gives the export back whole. What is wrong with it is for the import to say.
fn organization_of(export: Box<dyn Read + Send>) -> Result<(Option<OrgId>, impl Read + Send)> {
    let (mut export, mut start) = (BufReader::new(export), vec![]);
    let mut limited = export.by_ref().take(FIRST_LINE);
    while !start.contains(&b'{') && limited.read_until(b'\n', &mut start)? > 0 {}
    let first = start.iter().position(|&byte| byte == b'{').map_or(&[][..], |index| &start[index..]);
    let event: serde_json::Value = serde_json::from_slice(first).unwrap_or_default();
    let org = event["org"].as_str().map(str::parse).transpose().context("this is not an export of rivetd")?;
    Ok((org, Cursor::new(start).chain(export)))
}

async fn shares_its_name(app: &App, org: OrgId) -> Result<bool> {
    let all = organizations::list(app).await?;
    let name = all.iter().find(|each| each.id == org).map(|each| each.name.to_lowercase());
    Ok(all.iter().any(|other| other.id != org && Some(other.name.to_lowercase()) == name))
}

fn describe(erased: &Erased) -> String {
    let mut lines = vec![format!("{}:", erased.worktree_id)];
    for holder in &erased.holders {
        let name = holder.worker_id.map_or("the store".into(), |worker| worker.to_string());
        lines.push(match &holder.waiting {
            None => format!("  Erased from {name}."),
            Some(why) => format!("  Not yet erased from {name}, which a server will keep asking: {why}."),
        });
    }
    lines.push("  Left as they are:".into());
    lines.extend(erased.copies.iter().map(|copy| format!("    {}: {}", copy.kind, copy.location)));
    lines.join("\n") + "\n"
}

fn reader(file: &Path) -> Result<Box<dyn Read + Send>> {
    if file == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(File::open(file).with_context(|| format!("cannot read {}", file.display()))?))
}

fn read_checkpoint(file: Option<PathBuf>) -> Result<Option<Checkpoint>> {
    let Some(file) = file else { return Ok(None) };
    let text = std::io::read_to_string(reader(&file)?.take(FIRST_LINE));
    let checkpoint = text.map_err(store::Error::from).and_then(|text| Checkpoint::parse(&text));
    checkpoint.map(Some).with_context(|| format!("in {}", file.display()))
}

pub async fn replay(context: &Context) -> Result<()> {
    let store = context.open_existing().await?.app.store.clone();
    // Side by side, under one bar that follows whichever is behind.
    let bar = std::sync::Arc::new((progress("Replaying"), parking_lot::Mutex::new([0; 2])));
    let part = |number: usize| {
        let bar = bar.clone();
        move |done, total| {
            let mut parts = bar.1.lock();
            parts[number] = done;
            bar.0(parts[0].min(parts[1]), total);
        }
    };
    let (rebuilt, indexed) = tokio::join!(store.rebuild(part(0)), store.rebuild_search(part(1)));
    drop(bar);
    let store::Rebuilt { events, changed } = rebuilt?;
    if changed.is_empty() {
        indexed?;
    } else {
        // The index takes its tags from views, which were wrong when it read them.
        store.rebuild_search(progress("Indexing")).await?;
    }
    context.out.show(&json!({ "events": events, "changed": changed }), || match changed[..] {
        [] => format!("Replayed {events} events. Every projection was right already."),
        _ => format!("Replayed {events} events, which corrected: {}.", joined(&changed)),
    })
}
