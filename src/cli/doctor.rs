//! `rivetd doctor`: what this machine has of all that rivetd needs, and how to get the rest. It changes nothing
//! in the log, and creates no store.

use std::{os::unix::fs::PermissionsExt, process::ExitCode};

use agent::{Confinement, Readiness};
use anyhow::Result;
use commands::{
    Caller,
    admin::{organizations, repos},
    linear, pull_requests, workers,
};
use domain::Failure;
use serde::Serialize;
use serde_json::json;
use store::Location;

use crate::context::Context;

const OLDEST_GIT: (u32, u32) = (2, 36);

#[derive(Serialize)]
struct Finding {
    name: String,
    state: State,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum State {
    Ok,
    /// rivetd works without it.
    Note,
    Failed,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn ok(&mut self, name: &str, detail: impl ToString) {
        self.0.push(Finding { name: name.into(), state: State::Ok, detail: detail.to_string(), fix: None });
    }

    fn lacks(&mut self, state: State, name: &str, detail: impl ToString, fix: &str) {
        let fix = (!fix.is_empty()).then(|| fix.into());
        self.0.push(Finding { name: name.into(), state, detail: detail.to_string(), fix });
    }

    fn failed(&mut self, name: &str, failure: &Failure, otherwise: &str) {
        self.lacks(State::Failed, name, failure, failure.hint.as_deref().unwrap_or(otherwise));
    }
}

pub async fn run(context: &Context) -> Result<ExitCode> {
    let mut found = Findings::default();
    tools(&mut found);
    confinement(context, &mut found);
    agents(context, &mut found).await;
    services(context, &mut found).await;

    let ok = found.0.iter().all(|finding| finding.state != State::Failed);
    let line = |Finding { name, state, detail, fix }: &Finding| {
        let fix = fix.as_ref().map(|fix| format!("{:24}{fix}\n", "")).unwrap_or_default();
        format!("{state:<7} {name:<15} {detail}\n{fix}")
    };
    context.out.show(&json!({ "ok": ok, "checks": found.0 }), || found.0.iter().map(line).collect())?;
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn version_of(program: &str) -> Option<String> {
    let output = std::process::Command::new(program).arg("version").output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn tools(found: &mut Findings) {
    let git = version_of("git").unwrap_or_else(|| "not found".into());
    let mut numbers = git.split([' ', '.']).filter_map(|part| part.parse().ok());
    match numbers.next().zip(numbers.next()) {
        Some(version) if version >= OLDEST_GIT => found.ok("git", git),
        _ => found.lacks(
            State::Failed,
            "git",
            git,
            &format!("Install git {}.{} or later.", OLDEST_GIT.0, OLDEST_GIT.1),
        ),
    }
    match version_of("git-lfs") {
        Some(version) => found.ok("git-lfs", version),
        None => {
            found.lacks(State::Note, "git-lfs", "not found", "Install it if a repository keeps files in LFS.")
        }
    }
}

fn confinement(context: &Context, found: &mut Findings) {
    const ASKS: &str = "commands are not confined, so agents ask before running one";
    match Confinement::check() {
        _ if !context.config.worker.confine => {
            found.lacks(State::Note, "confinement", ASKS, "Remove `confine = false` from [worker].")
        }
        Ok(program) => found.ok(
            "confinement",
            format!("commands are confined by {}, and run without asking", program.display()),
        ),
        Err(error) => found.lacks(State::Note, "confinement", ASKS, &error.to_string()),
    }
}

async fn agents(context: &Context, found: &mut Findings) {
    let settings = context.config.agents();
    let detected = agent::detect(&settings).await;
    for (name, readiness) in &detected {
        let label = format!("agent {name}");
        let state =
            if settings.default_provider.as_ref() == Some(name) { State::Failed } else { State::Note };
        match readiness {
            Readiness::Ready { version } => found.ok(&label, version.as_deref().unwrap_or("ready")),
            Readiness::NotLoggedIn(fix) => found.lacks(state, &label, "not logged in", fix),
            Readiness::NotInstalled(fix) => found.lacks(state, &label, "not installed", fix),
        }
    }
    if !detected.iter().any(|(_, readiness)| readiness.is_ready()) {
        found.lacks(
            State::Failed,
            "agents",
            "none is ready, so no task can run on this machine",
            "Set up any one of those above.",
        );
    }
}

async fn services(context: &Context, found: &mut Findings) {
    let data = context.data.display();
    match context.data.metadata() {
        Ok(metadata) if metadata.permissions().mode() & 0o077 != 0 => {
            found.lacks(
                State::Note,
                "data",
                format!("others can look into {data}"),
                &format!("chmod 700 {data}"),
            );
        }
        Ok(_) => found.ok("data", &data),
        Err(_) => found.ok("data", format!("{data} will be created")),
    }
    if let Err(reason) = integrations::linear::Connections::new(&context.config.linear).check() {
        found.lacks(State::Failed, "linear", reason, "Check [[linear]].");
    }
    if context.config.nats.url.is_some() {
        let token = std::env::var("RIVETD_WORKER_TOKEN").ok().and_then(|token| token.parse().ok());
        match bus::Nats::connect(&context.config.nats, token.as_ref()).await {
            Ok(_) => found.ok("nats", "connected"),
            Err(failure) => found.failed("nats", &failure, "Check --nats-url and [nats]."),
        }
    }
    if matches!(&context.location, Location::Sqlite(file) if !file.exists()) {
        return found.ok("store", "none yet; `rivetd serve` creates it");
    }
    match operator(context).await {
        Ok(Some(caller)) => {
            found.ok("store", "opened");
            if let Err(failure) = organization(&caller, found).await {
                found.failed("store", &failure, "Run `rivetd audit verify`.");
            }
        }
        Ok(None) => found.ok("store", "opened; name an organisation with --org to check it too"),
        Err(error) => {
            found.lacks(State::Failed, "store", format!("{error:#}"), "Check --data and --database-url.")
        }
    }
}

async fn operator(context: &Context) -> Result<Option<Caller>> {
    let app = context.open_bare().await?.app;
    if context.org.is_none() && app.organization_ids().await?.len() != 1 {
        return Ok(None);
    }
    Ok(Some(organizations::operator(&app, context.organization(&app).await?, None).await?))
}

async fn organization(caller: &Caller, found: &mut Findings) -> Result<(), Failure> {
    let fleet = workers::list(caller).await?.workers;
    match fleet.iter().filter(|worker| worker.online).count() {
        0 => found.lacks(State::Note, "workers", "none is online", "Start `rivetd serve`."),
        online => found.ok("workers", format!("{online} of {} online", fleet.len())),
    }
    let all = repos::usable(caller).await?;
    if all.is_empty() {
        found.lacks(State::Note, "repositories", "none", "Add one with `rivetd repo add PATH_OR_URL`.");
    }
    for (_, repo) in all {
        let (name, source) = (format!("repo {}", repo.settings.name), &repo.settings.source);
        let reach = async {
            let remote = pull_requests::remote_of(caller, repo.policy.forge, source).await?;
            agent_runner::inspect(source, remote.credentials.as_ref()).await
        };
        match reach.await {
            Err(failure) => {
                found.failed(&name, &failure, "Check that it is still there, and the credentials for it.")
            }
            Ok(_) if pull_requests::is_connected(caller, &repo).await => {
                found.ok(&name, format!("{source} ({})", repo.policy.forge))
            }
            Ok(_) => found.lacks(
                State::Note,
                &name,
                "pull requests cannot be opened",
                "Add its forge's credentials under [[forges]].",
            ),
        }
    }
    if let Err(failure) = pull_requests::connections(caller).await {
        found.failed("forges", &failure, "Check [[forges]].");
    }
    let linear = linear::connection(caller).await?;
    match linear.error {
        None => found.ok("linear", linear.workspace.unwrap_or_default()),
        Some(_) if linear.url.is_none() => {}
        Some(failure) => found.failed("linear", &failure, "Check [[linear]]."),
    }
    Ok(())
}
