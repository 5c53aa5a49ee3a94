//! Signing in to the console. Links, sessions and passwords are notes beside the log, kept only as hashes.

use std::time::Duration;

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use domain::{
    Code, Digest, Failure, OrgId, UserId, Via,
    member::{Event, Member, SignIn},
};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::members;
use crate::{App, Caller, OrFail, Result};

pub const LINK_PATH: &str = "/sign-in/link";
pub const LINK_LIFE: Duration = Duration::from_hours(72);
pub const SESSION_LIFE: Duration = Duration::from_hours(30 * 24);
pub const PASSWORD_LENGTH: std::ops::RangeInclusive<usize> = 10..=256;
const ATTEMPTS: usize = 10;
const ATTEMPT_WINDOW: Duration = Duration::from_mins(15);

const LINK: &str = "login";
const SESSION: &str = "session";

/// A signed-in member.
pub struct Session {
    pub caller: Caller,
    /// A link is also how someone who forgot their password gets to set a new one.
    pub by: SignIn,
}

#[derive(Serialize, Deserialize)]
struct Pass {
    org: OrgId,
    user: UserId,
    by: SignIn,
}

/// A URL that signs the member in once.
pub async fn link(caller: &Caller, user: UserId) -> Result<String> {
    caller.require_owner()?;
    caller.decide(user, |member: &Member| Ok(member.admit().map(|()| [Event::SignInLinkIssued {}])?)).await?;
    let secret =
        issue(&caller.app, LINK, Pass { org: caller.org, user, by: SignIn::Link }, LINK_LIFE).await?;
    Ok(format!("{}{LINK_PATH}?secret={secret}", caller.app.address().await?))
}

/// Returns the session's secret.
pub async fn with_link(app: &App, secret: &str) -> Result<String> {
    let spent = || {
        Failure::new(Code::Unauthenticated, "this link has been used or has expired")
            .hint("An owner can make a new one, in the console or with `rivetd member login-link`.")
    };
    let note = app.store.take_note(&key(LINK, secret).ok_or_else(spent)?).await.or_fail()?;
    open(app, read(note).ok_or_else(spent)?).await
}

/// Returns the session's secret. Without `organization`, the oldest one in which the password is right.
pub async fn with_password(
    app: &App,
    organization: Option<&str>,
    email: &str,
    password: &str,
) -> Result<String> {
    let email = crate::input::email(email)?;
    let named = match organization {
        Some(name) => super::organizations::resolve(app, Some(name)).await.ok(),
        None => None,
    };
    let (mut passes, mut hashes) = (vec![], vec![]);
    for org in
        app.organization_ids().await?.into_iter().filter(|&org| organization.is_none() || named == Some(org))
    {
        if let Ok(user) = members::resolve(&app.actor(org, Via::Console), &email).await
            && let Some(hash) = app.store.note(&password_key(user)).await.or_fail()?
        {
            passes.push(Pass { org, user, by: SignIn::Password });
            hashes.push(hash);
        }
    }
    let wrong = || Failure::new(Code::Unauthenticated, "the email address or the password is wrong");
    let index = attempt(app, &email, password, hashes).await?.ok_or_else(wrong)?;
    open(app, passes.swap_remove(index)).await
}

/// Reads the session and the member afresh.
pub async fn session(app: &App, secret: &str) -> Result<Session> {
    let ended = || Failure::new(Code::Unauthenticated, "you are not signed in");
    let note = app.store.note(&key(SESSION, secret).ok_or_else(ended)?).await.or_fail()?;
    let Pass { org, user, by } = read(note).ok_or_else(ended)?;
    match app.person(org, user, Via::Console).await {
        Err(failure) if failure.code == Code::Forbidden => Err(ended()),
        caller => Ok(Session { caller: caller?, by }),
    }
}

pub async fn sign_out(app: &App, secret: &str) -> Result<()> {
    match key(SESSION, secret) {
        Some(key) => app.store.remove_note(&key).await.or_fail(),
        None => Ok(()),
    }
}

impl Session {
    pub async fn has_password(&self) -> Result<bool> {
        Ok(self.password().await?.is_some())
    }

    /// Ends all of the member's sessions, and returns the secret of a new one.
    pub async fn set_password(&self, current: &str, new: &str) -> Result<String> {
        let Caller { user, member, .. } = &self.caller;
        let app = &self.caller.app;
        if !PASSWORD_LENGTH.contains(&new.chars().count()) {
            let (least, most) = PASSWORD_LENGTH.into_inner();
            return Err(Failure::invalid(format!("a password has {least} to {most} characters")));
        }
        if let Some(hash) = self.password().await?.filter(|_| self.by == SignIn::Password)
            && attempt(app, &member.email, current, vec![hash]).await?.is_none()
        {
            return Err(Failure::invalid("the current password is wrong"));
        }
        let new = normalized(new);
        let hash =
            hashing(move || Argon2::default().hash_password(new.as_bytes()).map(|hash| hash.to_string()))
                .await?;
        let hash = hash.map_err(|error| Failure::new(Code::Internal, error.to_string()))?;
        app.store.put_note(&password_key(*user), &hash, None).await.or_fail()?;
        self.caller.decide(*user, |_: &Member| Ok([Event::PasswordSet {}])).await?;
        end_sessions(app, *user).await?;
        issue(app, SESSION, Pass { org: self.caller.org, user: *user, by: SignIn::Password }, SESSION_LIFE)
            .await
    }

    async fn password(&self) -> Result<Option<String>> {
        self.caller.app.store.note(&password_key(self.caller.user)).await.or_fail()
    }
}

/// Unused links too.
pub(super) async fn end_sessions(app: &App, user: UserId) -> Result<()> {
    for kind in [LINK, SESSION] {
        for (key, _) in app.store.notes(&format!("{kind}:{user}:")).await.or_fail()? {
            app.store.remove_note(&key).await.or_fail()?;
        }
    }
    Ok(())
}

async fn open(app: &App, pass: Pass) -> Result<String> {
    let caller = app.person(pass.org, pass.user, Via::Console).await?;
    caller.decide(pass.user, |_: &Member| Ok([Event::MemberSignedIn { by: pass.by }])).await?;
    issue(app, SESSION, pass, SESSION_LIFE).await
}

/// The secret names its member, so that all of a member's can be found.
async fn issue(app: &App, kind: &str, pass: Pass, life: Duration) -> Result<String> {
    let (secret, _) = super::secret(&format!("{}.", pass.user));
    let key = key(kind, &secret).expect("it names a member");
    app.store.put_note(&key, &serde_json::json!(pass).to_string(), Some(life)).await.or_fail()?;
    Ok(secret)
}

fn key(kind: &str, secret: &str) -> Option<String> {
    let user: UserId = secret.split_once('.')?.0.parse().ok()?;
    Some(format!("{kind}:{user}:{}", Digest::of(secret.trim())))
}

fn read(note: Option<String>) -> Option<Pass> {
    serde_json::from_str(&note?).ok()
}

fn password_key(user: UserId) -> String {
    format!("password:{user}")
}

/// Keyboards differ in how they encode an accent.
fn normalized(password: &str) -> String {
    unicode_normalization::UnicodeNormalization::nfkc(password).collect()
}

/// Which of the hashes the password matches. Each attempt first takes one of the address's few leases, and only
/// a right one gives it back, so the limit holds for attempts that race and across gateways.
async fn attempt(app: &App, email: &str, password: &str, hashes: Vec<String>) -> Result<Option<usize>> {
    let holder = uuid::Uuid::new_v4().to_string();
    for slot in 0..ATTEMPTS {
        let lease = format!("attempt:{}:{slot}", Digest::of(email));
        if !app.store.lease(&lease, &holder, ATTEMPT_WINDOW).await.or_fail()? {
            continue;
        }
        let password = normalized(&password[..password.floor_char_boundary(4 * PASSWORD_LENGTH.end())]);
        let verify = move || {
            if hashes.is_empty() {
                // As slow as a wrong password, so that the time tells nobody who has an account.
                let _ = Argon2::default().hash_password(password.as_bytes());
            }
            hashes.iter().position(|hash| {
                Argon2::default().verify_password(password.as_bytes(), hash.as_str()).is_ok()
            })
        };
        let found = hashing(verify).await;
        if found != Ok(None) {
            app.store.release(&lease, &holder).await.or_fail()?;
        }
        return found;
    }
    let failure =
        Failure::new(Code::RateLimited, "there have been too many wrong passwords for this address");
    Err(failure.hint("Try again in 15 minutes, or ask an owner for a sign-in link."))
}

/// One at a time, since each takes 19 MB and a core, and anyone can ask for one.
async fn hashing<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    static TURN: Semaphore = Semaphore::const_new(1);
    static QUEUE: Semaphore = Semaphore::const_new(32);
    let busy =
        || Failure::new(Code::Unavailable, "too many people are signing in").hint("Try again shortly.");
    let (_place, turn) = (QUEUE.try_acquire().map_err(|_| busy())?, TURN.acquire().await);
    tokio::task::spawn_blocking(move || (work(), turn).0).await.map_err(|_| busy())
}
