//! The settings of pull requests, and an organisation's credentials for a repository.

use std::{fmt, sync::Arc, time::Duration};

use domain::{
    Code, Failure,
    bus::Remote,
    organization::Organization,
    repo::{Forge, Repo},
};
use integrations::forge::{Connections, Hosted, is_remote};

use crate::{Actor, Caller, Result};

#[derive(Clone)]
pub struct Settings {
    /// Or why they could not be read. That must not stop a command that needs no forge.
    pub connections: Result<Arc<Connections>, String>,
    /// How long a call waits for an outcome before it answers `running`.
    pub wait: Duration,
    pub poll_every: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            connections: Ok(Arc::default()),
            wait: Duration::from_secs(25),
            poll_every: Duration::from_secs(60),
        }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Settings").finish_non_exhaustive()
    }
}

/// Asks the connections something about the actor's organisation, given as its id and name.
pub(super) async fn ask<T>(
    actor: &Actor,
    ask: impl FnOnce(&Connections, [&str; 2]) -> Result<T>,
) -> Result<T> {
    let all = actor.app.settings.pull_requests.connections.as_ref();
    let all = all.map_err(|reason| Failure::new(Code::ForgeNotConnected, reason))?;
    ask(all, [actor.org.as_str(), &actor.get::<Organization>(actor.org).await?.name])
}

pub(super) async fn hosted(actor: &Actor, forge: Forge, source: &str) -> Result<Hosted> {
    ask(actor, |all, org| all.hosted(org, forge, source)).await
}

pub async fn is_connected(actor: &Actor, repo: &Repo) -> bool {
    repo.policy.forge == Forge::Plain || hosted(actor, repo.policy.forge, &repo.settings.source).await.is_ok()
}

/// The kind and address of each forge that the organisation has credentials for, and whether it takes webhooks.
pub async fn connections(caller: &Caller) -> Result<Vec<(Forge, String, bool)>> {
    ask(caller, |all, org| Ok(all.list(org))).await
}

/// The forge of a repository for which none is named. Never `plain` for want of credentials, since its merges would be
/// pushed past the forge's own pull requests.
pub async fn usual_forge(actor: &Actor, source: &str) -> Result<Forge> {
    if !is_remote(source) {
        return Ok(Forge::Plain);
    }
    let found = ask(actor, |all, org| Ok(all.kind_at(org, source))).await;
    found.map_err(|failure| failure.hint("Provide that here too, or name the kind of forge with --forge."))
}

/// Without credentials, git may still get in as the worker's user.
pub async fn remote_of(actor: &Actor, forge: Forge, source: &str) -> Result<Remote> {
    let credentials = match hosted(actor, forge, source).await {
        Ok(hosted) => hosted.git_credentials().await?,
        Err(failure) if failure.code == Code::ForgeNotConnected => None,
        Err(failure) => return Err(failure),
    };
    Ok(Remote { source: source.into(), credentials })
}
