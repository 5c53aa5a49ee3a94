//! Tools that tell a caller where it is.

use commands::{
    admin::{repos, tokens},
    workers,
};

use domain::{RepoId, WorkerId};

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<Whoami>();
    registry.add::<ListRepos>();
    registry.add::<ListWorkers>();
}

/// Tells which member and organisation this token stands for, and which scopes it has.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Whoami {}

impl Tool for Whoami {
    const NAME: &'static str = "rivets_whoami";
    const SCOPE: Option<Scope> = None;
    const EFFECT: Effect = Effect::Read;
    type Reply = tokens::Identified;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        tokens::whoami(caller).await
    }
}

/// Lists the repositories on which you may start tasks, each with the `repoId` that other tools take.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListRepos {
    /// The `nextCursor` of the page before.
    cursor: Option<RepoId>,
}

impl Tool for ListRepos {
    const NAME: &'static str = "rivets_list_repos";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = repos::RepoList;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        repos::list(caller, self.cursor).await
    }
}

/// Lists the machines that run agents, with their state, labels and the names that `provider` can take there.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListWorkers {
    /// The `nextCursor` of the page before.
    cursor: Option<WorkerId>,
}

impl Tool for ListWorkers {
    const NAME: &'static str = "rivets_list_workers";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    type Reply = workers::WorkerList;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        Ok(workers::list(caller).await?.page(self.cursor))
    }
}
