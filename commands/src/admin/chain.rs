//! The state of an organisation's hash chain, for its owners.

use domain::Time;
use serde::{Deserialize, Serialize};

use crate::{Caller, OrFail, Result};

pub struct Chain {
    pub position: u64,
    pub hash: String,
    /// The last verification from the console.
    pub verified: Option<Verified>,
}

#[derive(Serialize, Deserialize)]
pub struct Verified {
    pub at: Time,
    pub events: u64,
    /// The position and nature of the earliest damage.
    pub fault: Option<(u64, String)>,
}

fn note_key(caller: &Caller) -> String {
    format!("verified:{}", caller.org)
}

pub async fn state(caller: &Caller) -> Result<Chain> {
    caller.require_owner()?;
    let head = caller.app.store.checkpoint(caller.org.as_str()).await.or_fail()?;
    let note = caller.app.store.note(&note_key(caller)).await.or_fail()?;
    Ok(Chain {
        position: head.position,
        hash: head.hash,
        verified: note.and_then(|note| serde_json::from_str(&note).ok()),
    })
}

/// Reads the whole log.
pub async fn verify(caller: &Caller) -> Result<()> {
    caller.require_owner()?;
    let verdict = caller.app.store.verify(caller.org.as_str(), None, |_, _| {}).await.or_fail()?;
    let fault = verdict.fault.map(|fault| (fault.position, fault.reason));
    let note = serde_json::json!(Verified { at: crate::now(), events: verdict.events, fault });
    caller.app.store.put_note(&note_key(caller), &note.to_string(), None).await.or_fail()
}
