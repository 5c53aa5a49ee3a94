//! Keeping an imported organisation from acting on the intents that came with it.
//!
//! The import may be a copy for an auditor, with the original still at work. So no queued task runs, and nothing is
//! merged or posted, until the operator says so. The hold is a note, since an import must not add to the log.

use std::collections::BTreeSet;

use domain::OrgId;

use crate::{App, OrFail, Result};

/// Stands for every id, while the import is under way and nobody knows yet which are unfinished.
const ALL: &str = "*";

fn key(org: OrgId) -> String {
    format!("held:{org}")
}

pub async fn held(app: &App, org: OrgId) -> Result<BTreeSet<String>> {
    let note = app.store.note(&key(org)).await.or_fail()?.unwrap_or_default();
    Ok(note.split_whitespace().map(String::from).collect())
}

/// Whether a task's id, or a reactor's subject, names something that is held.
pub(crate) async fn is_held(app: &App, org: OrgId, subject: &str) -> Result<bool> {
    Ok(held(app, org).await?.iter().any(|id| id == ALL || subject.contains(id)))
}

/// Before an import. It leaves alone an organisation that is here already, whose import will be refused.
pub async fn hold_all(app: &App, org: OrgId) -> Result<()> {
    if app.organization_ids().await?.contains(&org) {
        Ok(())
    } else {
        save(app, org, &[ALL.into()].into()).await
    }
}

/// After an import. Returns what stays held.
pub async fn hold_unfinished(app: &App, org: OrgId) -> Result<BTreeSet<String>> {
    let ids = projections::history::unfinished(&app.store, org).await.or_fail()?;
    save(app, org, &ids).await.map(|()| ids)
}

/// Lets these go on, or all if none is named. Returns those that were held.
pub async fn resume(app: &App, org: OrgId, ids: &[String]) -> Result<BTreeSet<String>> {
    let mut all = held(app, org).await?;
    if all.contains(ALL) {
        all = hold_unfinished(app, org).await?;
    }
    let named = |id: &String| ids.is_empty() || ids.iter().any(|named| named.trim().eq_ignore_ascii_case(id));
    let (resumed, rest) = all.into_iter().partition(named);
    save(app, org, &rest).await.map(|()| resumed)
}

async fn save(app: &App, org: OrgId, ids: &BTreeSet<String>) -> Result<()> {
    match Vec::from_iter(ids.iter().map(String::as_str)).join(" ") {
        note if note.is_empty() => app.store.remove_note(&key(org)).await.or_fail(),
        note => app.store.put_note(&key(org), &note, None).await.or_fail(),
    }
}
