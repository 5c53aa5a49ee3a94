//! API tokens.

use std::collections::BTreeSet;

use domain::{
    Failure, OrgId, Time, TokenId, UserId,
    member::Member,
    organization::Organization,
    token::{Grant, Identity, Scope, Token},
};
use projections::lookups::TokenUse;
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Caller, Result, actor::missing, input, mint};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenView {
    pub id: TokenId,
    pub name: String,
    pub user_id: UserId,
    pub email: String,
    pub scopes: BTreeSet<Scope>,
    pub service: bool,
    pub status: TokenStatus,
    pub created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_used_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum TokenStatus {
    Active,
    Expired,
    Revoked,
}

/// The only time that the token itself is seen.
#[derive(Serialize)]
pub struct NewToken {
    #[serde(flatten)]
    pub view: TokenView,
    pub token: String,
}

/// Only an owner makes one for another member, or for a service.
pub async fn create(caller: &Caller, user: UserId, name: &str, grant: Grant) -> Result<NewToken> {
    if user == caller.user && !grant.service {
        caller.require_person()?
    } else {
        caller.require_owner()?
    }
    caller.get::<Member>(user).await?.admit()?;
    let (id, (token, hash)) = (mint(), super::secret("rvp_"));
    let identity = Identity { name: input::line("name", name)?, hash };
    let (identity, grant) = (&identity, &grant);
    let created = caller.transact(|tx| async move {
        let mut token = tx.create::<Token>(id);
        token.emit([Token::create(user, identity.clone(), grant.clone(), tx.now())?]);
        token.into_state()
    });
    Ok(NewToken { view: view(caller, id, created.await?).await?, token })
}

/// A member's own, and for an owner everyone's. Revoked ones, and those of removed members, are gone from it.
pub async fn list(caller: &Caller) -> Result<Vec<TokenView>> {
    caller.require_person()?;
    let members: BTreeSet<_> = super::members::list(caller).await?.iter().map(|member| member.id).collect();
    let mut tokens = caller.all::<Token>().await?;
    tokens.retain(|(_, token)| !token.revoked && sees(caller, token) && members.contains(&token.user));
    let tokens = tokens.into_iter();
    futures::future::try_join_all(tokens.map(|(id, token)| view(caller, id, token))).await
}

/// The token that an owner means by its id, its name or its very secret. It may have been revoked.
pub async fn resolve(caller: &Caller, wanted: &str) -> Result<TokenId> {
    caller.require_owner()?;
    if !wanted.trim().starts_with("rvp_") {
        return Ok(super::pick("token", wanted, caller.all::<Token>().await?, |token| &token.name)?.0);
    }
    let found = caller.view(domain::Digest::of(wanted.trim()).as_str()).await?;
    found
        .map(|projections::lookups::TokenOfHash(id)| id)
        .ok_or_else(|| domain::Failure::not_found("that token"))
}

pub async fn revoke(caller: &Caller, id: TokenId) -> Result<TokenView> {
    caller.require_person()?;
    let decide =
        |token: &Token| if sees(caller, token) { Ok(token.revoke()) } else { Err(missing::<Token>(id)) };
    view(caller, id, caller.decide(id, decide).await?).await
}

fn sees(caller: &Caller, token: &Token) -> bool {
    caller.is_owner() || token.user == caller.user
}

async fn view(caller: &Caller, id: TokenId, token: Token) -> Result<TokenView> {
    let status = match token.admit(crate::now()) {
        Ok(()) => TokenStatus::Active,
        Err(_) if token.revoked => TokenStatus::Revoked,
        Err(_) => TokenStatus::Expired,
    };
    let Token { name, user, scopes, service, created_at, expires_at, .. } = token;
    let email = caller.email_of(user).await?;
    let last_used_at = caller.view(id.as_str()).await?.map(|TokenUse(at)| at);
    Ok(TokenView {
        id,
        name,
        user_id: user,
        email,
        scopes,
        service,
        status,
        created_at,
        expires_at,
        last_used_at,
    })
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Identified {
    pub user: User,
    pub organization: Named,
    pub token: TokenInUse,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct User {
    pub id: UserId,
    pub email: String,
    pub role: domain::member::Role,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Named {
    pub id: OrgId,
    pub name: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenInUse {
    pub id: TokenId,
    pub name: String,
    pub scopes: BTreeSet<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
}

pub async fn whoami(caller: &Caller) -> Result<Identified> {
    let (id, token) = caller.token.clone().ok_or_else(|| Failure::not_found("a token"))?;
    Ok(Identified {
        user: User { id: caller.user, email: caller.member.email.clone(), role: caller.member.role },
        organization: Named { id: caller.org, name: caller.get::<Organization>(caller.org).await?.name },
        token: TokenInUse {
            id,
            name: token.name.clone(),
            scopes: token.scopes.clone(),
            expires_at: token.expires_at,
        },
    })
}

/// For each common client, the shell commands that connect it.
pub fn connect_commands(mcp_url: &str, token: &str) -> [(&'static str, String); 2] {
    let claude = format!(
        r#"claude mcp add --transport http rivets {mcp_url} --header "Authorization: Bearer {token}""#
    );
    let codex = format!(
        "export RIVETS_MCP_TOKEN={token}\ncodex mcp add rivets --url {mcp_url} --bearer-token-env-var RIVETS_MCP_TOKEN"
    );
    [("Claude Code", claude), ("Codex", codex)]
}
