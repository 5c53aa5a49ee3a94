//! An API token: one member's access to one organisation, narrowed by scopes.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Code, Digest, Refuses, Time, TokenId, UserId};

pub const MAX_DAYS: u32 = 365;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    TokenCreated {
        user: UserId,
        scopes: BTreeSet<Scope>,
        service: bool,
        expires_at: Option<Time>,
        #[serde(default)]
        text: Identity,
    },
    TokenRevoked {},
}

/// The hash stands with the free text because copies of the log for other systems leave that out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: String,
    pub hash: Digest,
}

/// What a token has when it comes back from such a copy. No secret has this hash.
impl Default for Identity {
    fn default() -> Self {
        Self { name: String::new(), hash: "0".repeat(64).parse().expect("those are 64 digits") }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
    strum::IntoStaticStr,
)]
#[strum(ascii_case_insensitive)]
pub enum Scope {
    #[serde(rename = "tasks:read")]
    #[strum(to_string = "tasks:read")]
    TasksRead,
    #[serde(rename = "tasks:write")]
    #[strum(to_string = "tasks:write")]
    TasksWrite,
    #[serde(rename = "git:write")]
    #[strum(to_string = "git:write")]
    GitWrite,
    #[serde(rename = "linear:read")]
    #[strum(to_string = "linear:read")]
    LinearRead,
    #[serde(rename = "linear:write")]
    #[strum(to_string = "linear:write")]
    LinearWrite,
    #[serde(rename = "history:read")]
    #[strum(to_string = "history:read")]
    HistoryRead,
    #[serde(rename = "tasks:fork")]
    #[strum(to_string = "tasks:fork")]
    TasksFork,
    #[serde(rename = "tasks:watch")]
    #[strum(to_string = "tasks:watch")]
    TasksWatch,
}

impl Scope {
    pub const DEFAULTS: [Self; 2] = [Self::TasksRead, Self::TasksWrite];

    pub fn is_for_services(self) -> bool {
        self == Self::TasksWatch
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub user: UserId,
    pub scopes: BTreeSet<Scope>,
    pub service: bool,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub revoked: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this token has been revoked")]
    Revoked,
    #[error("this token has expired")]
    Expired,
    #[error("a token expires in 1 to {MAX_DAYS} days, or never, not in {0}")]
    Lifetime(u32),
    #[error("only a service token can carry the scope {0}")]
    ReservedScope(Scope),
}

impl Refuses for Refusal {
    fn code(&self) -> Code {
        match self {
            Self::Revoked | Self::Expired => Code::Unauthenticated,
            Self::Lifetime(_) | Self::ReservedScope(_) => Code::InvalidArgument,
        }
    }
}

impl Aggregate for Token {
    const CATEGORY: &'static str = "token";
    type Id = TokenId;
    type Event = Event;

    fn start(first: &Event, at: Time) -> Option<Self> {
        let Event::TokenCreated { user, scopes, service, expires_at, text } = first.clone() else {
            return None;
        };
        Some(Self { name: text.name, user, scopes, service, created_at: at, expires_at, revoked: false })
    }

    fn apply(&mut self, event: &Event, _: Time) {
        self.revoked |= matches!(event, Event::TokenRevoked {});
    }
}

/// What a new token may do. No scopes means the default ones.
#[derive(Clone, Debug, Default)]
pub struct Grant {
    pub scopes: BTreeSet<Scope>,
    pub service: bool,
    pub expires_in_days: Option<u32>,
}

impl Token {
    pub fn create(user: UserId, identity: Identity, grant: Grant, now: Time) -> Result<Event, Refusal> {
        let Grant { scopes, service, expires_in_days } = grant;
        if let Some(days) = expires_in_days.filter(|days| !(1..=MAX_DAYS).contains(days)) {
            return Err(Refusal::Lifetime(days));
        }
        if let Some(&scope) = scopes.iter().find(|scope| scope.is_for_services() && !service) {
            return Err(Refusal::ReservedScope(scope));
        }
        let scopes = if scopes.is_empty() { Scope::DEFAULTS.into() } else { scopes };
        let expires_at = expires_in_days.map(|days| now + TimeDelta::days(days.into()));
        Ok(Event::TokenCreated { user, scopes, service, expires_at, text: identity })
    }

    pub fn revoke(&self) -> Option<Event> {
        (!self.revoked).then_some(Event::TokenRevoked {})
    }

    pub fn admit(&self, now: Time) -> Result<(), Refusal> {
        match self.expires_at {
            _ if self.revoked => Err(Refusal::Revoked),
            Some(end) if end <= now => Err(Refusal::Expired),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{START, given, id};

    fn create(grant: Grant) -> Result<Event, Refusal> {
        Token::create(id(1), Identity { name: "laptop".into(), hash: Digest::of("secret") }, grant, START)
    }

    #[test]
    fn a_token_works_until_the_moment_it_expires() {
        let token: Token = given(create(Grant { expires_in_days: Some(30), ..Grant::default() }));
        let end = START + TimeDelta::days(30);
        assert_eq!(token.admit(end - TimeDelta::milliseconds(1)), Ok(()));
        assert_eq!(token.admit(end), Err(Refusal::Expired));
        assert_eq!(token.scopes, Scope::DEFAULTS.into());
    }

    #[test]
    fn lifetimes_and_reserved_scopes_are_checked() {
        for days in [0, 366] {
            assert_eq!(
                create(Grant { expires_in_days: Some(days), ..Grant::default() }),
                Err(Refusal::Lifetime(days))
            );
        }
        let watching = Grant { scopes: [Scope::TasksWatch].into(), ..Grant::default() };
        assert_eq!(create(watching.clone()), Err(Refusal::ReservedScope(Scope::TasksWatch)));
        assert!(create(Grant { service: true, ..watching }).is_ok());
    }
}
