//! Organisations. Only the operator's command line reaches these.

use std::time::Duration;

use domain::{
    Failure, OrgId, Time, UserId, Via,
    member::{self, Member, Role},
    organization::{Event, Organization},
};
use serde::Serialize;

use super::{pick, same};
use crate::{App, Caller, Result, input, mint};

pub const DEFAULT: &str = "default";

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OrganizationView {
    pub id: OrgId,
    pub name: String,
    pub created_at: Time,
}

/// Oldest first.
pub async fn list(app: &App) -> Result<Vec<OrganizationView>> {
    let mut views = vec![];
    for id in app.organization_ids().await? {
        if let Ok(Organization { name, created_at }) = app.actor(id, Via::Cli).get(id).await {
            views.push(OrganizationView { id, name, created_at });
        }
    }
    Ok(views)
}

pub async fn create(app: &App, name: &str, owner: &str) -> Result<OrganizationView> {
    let name = input::line("the organisation's name", name)?;
    alone(app, async || {
        if list(app).await?.iter().any(|other| same(&other.name, &name)) {
            return Err(Failure::invalid(format!("there is already an organisation called {name:?}")));
        }
        found(app, &name, owner).await
    })
    .await
}

/// Creates the first organisation if the store is empty. Returns whether it did.
pub async fn bootstrap(app: &App, owner: impl Fn() -> String) -> Result<bool> {
    let empty = async || Ok::<_, Failure>(app.organization_ids().await?.is_empty());
    if !empty().await? {
        return Ok(false);
    }
    alone(app, async || Ok(empty().await? && found(app, DEFAULT, &owner()).await.map(|_| true)?)).await
}

/// The organisation with this name or id, or without one the only one.
pub async fn resolve(app: &App, wanted: Option<&str>) -> Result<OrgId> {
    let all = list(app).await?;
    match (wanted, &all[..]) {
        (Some(wanted), _) => {
            let named = all.into_iter().map(|org| (org.id, org.name)).collect();
            Ok(pick("organisation", wanted, named, |name| name)?.0)
        }
        (None, [only]) => Ok(only.id),
        (None, _) => {
            let names: Vec<_> = all.iter().map(|org| format!("{} ({})", org.name, org.id)).collect();
            Err(Failure::invalid(format!("name the organisation with --org: {}", names.join(", "))))
        }
    }
}

/// The command line acts as the organisation's oldest active owner, unless it names a member.
pub async fn operator(app: &App, org: OrgId, member: Option<&str>) -> Result<Caller> {
    let actor = app.actor(org, Via::Cli);
    let user = match member {
        Some(member) => super::members::resolve(&actor, member).await?,
        None => {
            let owner = actor.all::<Member>().await?.into_iter().find(|(_, member)| member.is_active_owner());
            owner.ok_or_else(|| Failure::not_found("an active owner"))?.0
        }
    };
    app.person(org, user, Via::Cli).await
}

async fn found(app: &App, name: &str, owner: &str) -> Result<OrganizationView> {
    let (id, user, email): (OrgId, UserId, _) = (mint(), mint(), input::email(owner)?);
    app.actor(id, Via::Cli)
        .transact(|tx| {
            let events = [Event::OrganizationCreated { text: name.into() }, Event::MembersChanged { user }];
            tx.create::<Organization>(id).emit(events);
            tx.create::<Member>(user)
                .emit([member::Event::MemberAdded { role: Role::Owner, text: email.clone() }]);
            std::future::ready(Ok(OrganizationView { id, name: name.into(), created_at: tx.now() }))
        })
        .await
}

/// Each organisation has its own log, so no revision can keep their names apart: a lease does.
async fn alone<T>(app: &App, work: impl AsyncFn() -> Result<T>) -> Result<T> {
    loop {
        match app.holding("organizations", work()).await? {
            Some(done) => return Ok(done),
            None => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
