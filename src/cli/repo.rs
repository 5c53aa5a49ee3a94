//! `rivetd repo`

use anyhow::Result;
use commands::{
    Caller,
    admin::{
        members,
        repos::{self, RepoView},
    },
    pull_requests,
};
use domain::{
    RepoId,
    repo::{Forge, Policy, Settings},
};

use crate::context::Context;

/// The repositories that tasks run on
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  rivetd repo add ~/code/shop")]
pub enum Command {
    /// Add a repository; rivetd works in its own clone, never in yours
    #[command(after_help = "Example:\n  rivetd repo add ~/code/shop --setup 'npm ci' --check 'npm test'")]
    Add {
        #[arg(value_name = "PATH_OR_URL")]
        source: String,
        #[command(flatten)]
        options: Options,
    },
    /// List the repositories
    #[command(after_help = "Example:\n  rivetd repo list")]
    List,
    /// Change a repository's settings
    #[command(after_help = "Example:\n  rivetd repo set shop --check 'cargo test' --restricted=false")]
    Set {
        repo: String,
        #[command(flatten)]
        options: Options,
    },
    /// Let a member use a restricted repository
    #[command(after_help = "Example:\n  rivetd repo grant shop dev@example.com")]
    Grant { repo: String, email: String },
    /// Take a grant back
    #[command(after_help = "Example:\n  rivetd repo revoke shop dev@example.com")]
    Revoke { repo: String, email: String },
    /// Allow no more work on a repository; its tasks stay readable
    #[command(after_help = "Example:\n  rivetd repo remove shop")]
    Remove { repo: String },
}

#[derive(Default, PartialEq, clap::Args)]
pub struct Options {
    /// [default: the last part of its path]
    #[arg(long)]
    name: Option<String>,
    /// Where pull requests live: plain, github or gitea [default: github for github.com, the kind of a
    /// configured forge at that address, or else plain]
    #[arg(long)]
    forge: Option<Forge>,
    /// The branch that tasks start from [default: the repository's own]
    #[arg(long, value_name = "BRANCH")]
    default_branch: Option<String>,
    /// A shell command that prepares each new worktree; '' for none
    #[arg(long, value_name = "CMD")]
    setup: Option<String>,
    /// A shell command that must pass before a merge on the plain forge; repeat it for more, '' for none
    #[arg(long = "check", value_name = "CMD")]
    checks: Vec<String>,
    /// Allow merging a pull request that has no checks
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    no_checks: Option<bool>,
    /// Only owners and granted members can use it
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    restricted: Option<bool>,
    /// Let confined commands use the network
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    network: Option<bool>,
}

impl Options {
    fn apply(&self, policy: &mut Policy, settings: &mut Settings) {
        policy.forge = self.forge.unwrap_or(policy.forge);
        policy.no_checks = self.no_checks.unwrap_or(policy.no_checks);
        policy.restricted = self.restricted.unwrap_or(policy.restricted);
        policy.network = self.network.unwrap_or(policy.network);
        if let Some(name) = &self.name {
            settings.name.clone_from(name);
        }
        if self.default_branch.is_some() {
            (settings.default_branch, settings.branch_pinned) = (self.default_branch.clone(), true);
        }
        if self.setup.is_some() {
            settings.setup.clone_from(&self.setup);
        }
        if !self.checks.is_empty() {
            settings.checks.clone_from(&self.checks);
        }
    }
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let caller = &context.operator(None).await?;
    let (done, repo) = match command {
        Command::List => {
            let header = ["ID", "NAME", "BRANCH", "FORGE", "ACCESS", "SOURCE"];
            return context.out.list("repos", &repos::list_in_full(caller).await?, header, |repo| {
                let RepoView { summary, source, restricted, .. } = repo;
                let access = if *restricted { "restricted" } else { "everyone" };
                let (id, branch) =
                    (summary.repo_id.to_string(), summary.default_branch.clone().unwrap_or_default());
                [id, summary.name.clone(), branch, summary.forge.to_string(), access.into(), source.clone()]
            });
        }
        Command::Add { source, options } => {
            let (policy, settings) = describe(caller, &source, &options).await?;
            ("Added", repos::add(caller, policy, settings).await?)
        }
        Command::Set { repo, options } => {
            anyhow::ensure!(options != Options::default(), "nothing to change; see `rivetd repo set --help`");
            let change = |policy: &mut _, settings: &mut _| options.apply(policy, settings);
            ("Changed", repos::configure(caller, resolve(caller, &repo).await?, change).await?)
        }
        Command::Grant { ref repo, ref email } | Command::Revoke { ref repo, ref email } => {
            let (id, user) = (resolve(caller, repo).await?, members::resolve(caller, email).await?);
            (
                "Changed access to",
                repos::set_access(caller, id, user, matches!(command, Command::Grant { .. })).await?,
            )
        }
        Command::Remove { repo } => ("Removed", repos::remove(caller, resolve(caller, &repo).await?).await?),
    };
    if !repo.summary.connected && done != "Removed" {
        let (forge, file) = (repo.summary.forge, context.config_file.display());
        eprintln!("Pull requests need {forge} credentials for it: add a [[forges]] entry to {file}.");
    }
    context.out.show(&repo, || format!("{done} {} ({}).", repo.summary.name, repo.summary.repo_id))
}

pub async fn add_unless_known(caller: &Caller, source: &str) -> Result<()> {
    let (policy, settings) = describe(caller, source, &Options::default()).await?;
    if repos::with_source(caller, &settings.source).await?.is_none() {
        repos::add(caller, policy, settings).await?;
    }
    Ok(())
}

/// For a filter, which may name one that was removed.
pub async fn resolve_given(caller: &Caller, wanted: Option<String>) -> Result<Option<RepoId>> {
    let Some(wanted) = wanted else { return Ok(None) };
    match resolve(caller, &wanted).await {
        Err(error) => repos::resolve_removed(caller, &wanted).await.map_err(|_| error),
        found => found,
    }
    .map(Some)
}

/// By id, name, URL, or a path inside it.
pub async fn resolve(caller: &Caller, wanted: &str) -> Result<RepoId> {
    let by_name = repos::resolve(caller, wanted).await;
    if by_name.is_err() {
        let path = std::fs::canonicalize(wanted).ok();
        let holds = |source: &str| {
            repos::is_same_source(source, wanted)
                || path.as_ref().is_some_and(|path| path.starts_with(source))
        };
        let matching =
            repos::usable(caller).await?.into_iter().filter(|(_, repo)| holds(&repo.settings.source));
        if let Some((id, _)) = matching.max_by_key(|(_, repo)| repo.settings.source.len()) {
            return Ok(id);
        }
    }
    Ok(by_name?)
}

async fn describe(caller: &Caller, source: &str, options: &Options) -> Result<(Policy, Settings)> {
    let forge = match options.forge {
        Some(forge) => forge,
        None => pull_requests::usual_forge(caller, source.trim()).await?,
    };
    let credentials = pull_requests::remote_of(caller, forge, source.trim()).await?.credentials;
    let agent_runner::Source { source, name, default_branch, local } =
        agent_runner::inspect(source, credentials.as_ref()).await?;
    let name = repos::usual_name(caller, &source, name).await;
    let mut settings = Settings { name, source, default_branch, branch_pinned: local, ..Settings::default() };
    let mut policy = Policy { forge, ..Policy::default() };
    options.apply(&mut policy, &mut settings);
    Ok((policy, settings))
}
