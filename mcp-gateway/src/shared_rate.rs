//! The limit on a token's calls, over all the gateways that share a database.
//!
//! A gateway notes that it claims a hundredth of the limit, then reads the others' claims, and keeps what fits.
//! Since it writes before it reads, two that race cannot both miss each other. What it does not use, it gives back
//! with its next claim.

use std::{collections::HashMap, sync::Arc, time::Duration};

use commands::App;
use domain::TokenId;
use parking_lot::Mutex;

const WINDOW_MS: i64 = 60_000;
/// A claim is good until the end of its grain, and counts for a window after that.
const GRAIN_MS: i64 = 500;

/// How many calls count until when, in Unix milliseconds, oldest first.
type Claims = Vec<(i64, u64)>;

#[derive(Default)]
pub struct SharedLimiter {
    tokens: Mutex<HashMap<TokenId, Arc<tokio::sync::Mutex<Share>>>>,
}

#[derive(Default)]
struct Share {
    claims: Claims,
    /// What is left of the last claim.
    credit: u64,
    /// When the grain of that claim ends.
    until: i64,
    /// Set if it got nothing: when there will be room.
    full_until: Option<i64>,
}

impl SharedLimiter {
    /// Counts a call that this gateway's own limit has let through, or says how long until there is room.
    pub async fn admit(&self, app: &App, token: TokenId) -> Result<(), Duration> {
        let share = self.share(token);
        let (mut share, now) = (share.lock().await, commands::now().timestamp_millis());
        let current = (share.until - GRAIN_MS..share.until).contains(&now);
        if !current || (share.credit == 0 && share.full_until.is_none()) {
            share.claim(app, token, now).await;
        }
        match share.full_until {
            Some(room) => Err(Duration::from_millis((room - now).clamp(0, WINDOW_MS) as u64)),
            None => {
                share.credit -= 1;
                Ok(())
            }
        }
    }

    pub async fn refund(&self, token: TokenId) {
        self.share(token).lock().await.credit += 1;
    }

    fn share(&self, token: TokenId) -> Arc<tokio::sync::Mutex<Share>> {
        self.tokens.lock().entry(token).or_default().clone()
    }
}

impl Share {
    /// If the database fails, the claim stands, and each gateway's own limit still holds.
    async fn claim(&mut self, app: &App, token: TokenId, now: i64) {
        let limit = u64::from(app.settings.limits.calls_per_minute.get());
        let prefix = format!("calls:{token}:");
        let key = format!("{prefix}{}", app.settings.instance);
        self.give_back(self.credit);
        self.claims.retain(|claim| counts(claim, now));
        (self.credit, self.until, self.full_until) =
            ((limit / 100).max(1), now - now % GRAIN_MS + GRAIN_MS, None);
        match self.claims.last_mut().filter(|claim| claim.0 == self.until + WINDOW_MS) {
            Some(claim) => claim.1 += self.credit,
            None => self.claims.push((self.until + WINDOW_MS, self.credit)),
        }
        self.note(app, &key).await;

        let notes = app.store.notes(&prefix).await.unwrap_or_default();
        let others = notes.iter().filter(|(other, _)| *other != key);
        let mut all: Claims =
            others.flat_map(|(_, note)| serde_json::from_str::<Claims>(note).unwrap_or_default()).collect();
        all.retain(|claim| counts(claim, now));
        if all.is_empty() {
            return;
        }
        all.extend(&self.claims);
        let excess = all.iter().map(|claim| claim.1).sum::<u64>().saturating_sub(limit).min(self.credit);
        if excess > 0 {
            self.give_back(excess);
            self.full_until = all.iter().map(|claim| claim.0).min().filter(|_| self.credit == 0);
            self.note(app, &key).await;
        }
    }

    fn give_back(&mut self, mut calls: u64) {
        self.credit -= calls;
        for (_, count) in self.claims.iter_mut().rev() {
            let given = calls.min(*count);
            (*count, calls) = (*count - given, calls - given);
        }
    }

    async fn note(&self, app: &App, key: &str) {
        let (claims, keep) =
            (serde_json::json!(self.claims).to_string(), Duration::from_millis(2 * WINDOW_MS as u64));
        _ = app.store.put_note(key, &claims, Some(keep)).await;
    }
}

/// One from far ahead was made by a clock that is wrong, or has been set back since.
fn counts(&(until, count): &(i64, u64), now: i64) -> bool {
    count > 0 && (now..now + 2 * WINDOW_MS).contains(&until)
}
