//! Repositories and access to them.

use domain::{
    Code, Failure, RepoId, UserId, Via,
    member::Member,
    organization::Event::RepositoriesChanged,
    repo::{Event, Forge, Policy, Repo, Settings},
    task::Status,
};
use futures::future::join_all;
use projections::tasks::Filter;
use schemars::JsonSchema;
use serde::Serialize;
use strum::VariantArray;

use super::{amend_roll, pick, same};
use crate::{Actor, Caller, OrFail, Result, fit, input, mint, pull_requests};

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepoList {
    pub repos: Vec<RepoSummary>,
    /// Present when there are more: pass it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<RepoId>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepoSummary {
    pub repo_id: RepoId,
    pub name: String,
    /// Absent until it is known: in an empty repository, or one added in the console that has had no task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_branch: Option<String>,
    pub forge: Forge,
    /// Whether pull requests can be opened and merged.
    pub connected: bool,
}

/// What an owner sees.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RepoView {
    #[serde(flatten)]
    pub summary: RepoSummary,
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    pub checks: Vec<String>,
    pub no_checks: bool,
    pub network: bool,
    pub restricted: bool,
    pub granted: Vec<UserId>,
}

impl RepoSummary {
    async fn new(actor: &Actor, repo_id: RepoId, repo: &Repo) -> Self {
        let (name, default_branch) = (repo.settings.name.clone(), repo.settings.default_branch.clone());
        let forge = repo.policy.forge;
        Self {
            repo_id,
            name,
            default_branch,
            forge,
            connected: pull_requests::is_connected(actor, repo).await,
        }
    }
}

impl RepoView {
    pub async fn new(actor: &Actor, id: RepoId, repo: Repo) -> Self {
        let summary = RepoSummary::new(actor, id, &repo).await;
        let (Settings { source, setup, checks, .. }, Policy { no_checks, network, restricted, .. }) =
            (repo.settings, repo.policy);
        Self {
            summary,
            source,
            setup,
            checks,
            no_checks,
            network,
            restricted,
            granted: repo.granted.into_iter().collect(),
        }
    }
}

/// The repositories that the caller may start tasks on, oldest first.
pub async fn usable(caller: &Caller) -> Result<Vec<(RepoId, Repo)>> {
    let mut repos = caller.all::<Repo>().await?;
    repos.retain(|(_, repo)| !repo.removed && caller.may_use(repo));
    Ok(repos)
}

pub async fn list(caller: &Caller, cursor: Option<RepoId>) -> Result<RepoList> {
    let repos = usable(caller).await?;
    let mut repos = join_all(repos.iter().map(|(id, repo)| RepoSummary::new(caller, *id, repo))).await;
    Ok(RepoList { next_cursor: fit::page(&mut repos, cursor, |repo| repo.repo_id), repos })
}

pub async fn list_in_full(caller: &Caller) -> Result<Vec<RepoView>> {
    caller.require_owner()?;
    Ok(join_all(usable(caller).await?.into_iter().map(|(id, repo)| RepoView::new(caller, id, repo))).await)
}

/// By name or id.
pub async fn resolve(caller: &Caller, wanted: &str) -> Result<RepoId> {
    Ok(pick("repository", wanted, usable(caller).await?, |repo| &repo.settings.name)?.0)
}

/// The same, among those that were removed.
pub async fn resolve_removed(caller: &Caller, wanted: &str) -> Result<RepoId> {
    let mut repos = caller.all::<Repo>().await?;
    repos.retain(|(_, repo)| repo.removed && caller.may_use(repo));
    Ok(pick("repository", wanted, repos, |repo| &repo.settings.name)?.0)
}

pub async fn with_source(caller: &Caller, source: &str) -> Result<Option<(RepoId, Repo)>> {
    Ok(usable(caller).await?.into_iter().find(|(_, repo)| is_same_source(&repo.settings.source, source)))
}

/// A forge serves a repository under any letter case, with or without `.git`.
pub fn is_same_source(one: &str, other: &str) -> bool {
    one == other || integrations::forge::is_remote(one) && same(stem(one), stem(other))
}

fn stem(source: &str) -> &str {
    source.trim().trim_end_matches('/').trim_end_matches(".git")
}

/// People and Linear's mapping choose a repository by its name.
async fn require_free(caller: &Caller, name: &str) -> Result<()> {
    if usable(caller).await?.iter().any(|(_, repo)| same(&repo.settings.name, name)) {
        let failure = Failure::invalid(format!("another repository is called {name}"));
        return Err(failure.hint("Give this one another with --name."));
    }
    Ok(())
}

/// What a repository is called unless someone names it. A second `api` becomes `partner/api`.
pub async fn usual_name(caller: &Caller, source: &str, name: String) -> String {
    let owner = stem(source).trim_end_matches('/').rsplit(['/', ':']).nth(1);
    match owner {
        Some(owner) if require_free(caller, &name).await.is_err() => format!("{owner}/{name}"),
        _ => name,
    }
}

pub async fn add(caller: &Caller, policy: Policy, settings: Settings) -> Result<RepoView> {
    let (id, settings) = (mint(), &checked(caller, &Settings::default(), settings)?);
    caller
        .transact(|tx| async move {
            amend_roll(caller, &tx, RepositoriesChanged { repo: id }).await?;
            if let Some((other, _)) = with_source(caller, &settings.source).await? {
                let failure = Failure::invalid(format!("{} is already added, as {other}", settings.source));
                return Err(failure.hint("Change its settings with `rivetd repo set`."));
            }
            require_free(caller, &settings.name).await?;
            let mut repo = tx.create::<Repo>(id);
            repo.emit([Event::RepositoryAdded { policy, text: settings.clone() }]);
            Ok(RepoView::new(caller, id, repo.into_state()?).await)
        })
        .await
}

/// Without asking the remote, which only a worker may have to reach: its default branch is found by each task.
pub async fn add_by_url(caller: &Caller, url: &str) -> Result<RepoView> {
    let url = url::Url::parse(url.trim())
        .map_err(|error| Failure::invalid(format!("that is not a URL: {error}")))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(Failure::invalid(
            "the URL must hold no user, password or query; credentials go in the configuration",
        ));
    }
    let source = url.as_str().trim_end_matches('/');
    let name = usual_name(caller, source, stem(source).rsplit('/').next().unwrap_or_default().into()).await;
    let policy =
        Policy { forge: crate::pull_requests::usual_forge(caller, source).await?, ..Policy::default() };
    add(caller, policy, Settings { name, source: source.into(), ..Settings::default() }).await
}

pub async fn configure(
    caller: &Caller,
    id: RepoId,
    change: impl Fn(&mut Policy, &mut Settings),
) -> Result<RepoView> {
    caller.require_owner()?;
    caller.repo(id).await?;
    let change = &change;
    let decide = |tx: crate::Tx| async move {
        let mut stream = tx.load::<Repo>(id).await?;
        let repo = stream.get()?;
        let (mut policy, mut settings) = (repo.policy, repo.settings.clone());
        change(&mut policy, &mut settings);
        let settings = checked(caller, &repo.settings, settings)?;
        if !same(&settings.name, &repo.settings.name) {
            require_free(caller, &settings.name).await?;
        }
        stream.emit(repo.configure(policy, settings));
        stream.into_state()
    };
    Ok(RepoView::new(caller, id, caller.transact(decide).await?).await)
}

pub async fn set_access(caller: &Caller, id: RepoId, user: UserId, granted: bool) -> Result<RepoView> {
    caller.get::<Member>(user).await?;
    amend(caller, id, |repo| Ok(repo.set_access(user, granted))).await
}

/// Its tasks stay readable.
pub async fn remove(caller: &Caller, id: RepoId) -> Result<RepoView> {
    caller.require_owner()?;
    for &status in Status::VARIANTS.iter().filter(|status| !status.is_final()) {
        let filter = Filter { repos: Some(vec![id]), status: Some(status), ..Filter::default() };
        if let [(task, _)] =
            projections::tasks::list(&caller.app.store, caller.org, &filter, 1).await.or_fail()?[..]
        {
            let failure =
                Failure::new(Code::TaskRunning, format!("task {task} of this repository is {status}"));
            return Err(failure.hint("Wait for it, or cancel it."));
        }
    }
    amend(caller, id, |_| Ok(Some(Event::RepositoryRemoved {}))).await
}

async fn amend(
    caller: &Caller,
    id: RepoId,
    decide: impl Fn(&Repo) -> Result<Option<Event>>,
) -> Result<RepoView> {
    caller.require_owner()?;
    caller.repo(id).await?;
    Ok(RepoView::new(caller, id, caller.decide(id, decide).await?).await)
}

/// A local path or a command reaches the worker's machine, so only the operator's command line sets one.
fn checked(caller: &Caller, before: &Settings, mut settings: Settings) -> Result<Settings> {
    caller.require_owner()?;
    settings.setup = settings.setup.filter(|command| !command.trim().is_empty());
    settings.checks.retain(|command| !command.trim().is_empty());
    let remote = ["https://", "http://"].iter().any(|scheme| settings.source.starts_with(scheme));
    let commands_changed = (&settings.setup, &settings.checks) != (&before.setup, &before.checks);
    if caller.metadata.via != Via::Cli && (commands_changed || (settings.source != before.source && !remote))
    {
        let message = "only the command line on the server can name a local path, an SSH remote or a command";
        return Err(Failure::new(Code::Forbidden, message));
    }
    settings.name = input::line("the repository's name", &settings.name)?;
    settings.default_branch =
        settings.default_branch.map(|name| input::branch("the default branch", &name)).transpose()?;
    Ok(settings)
}
