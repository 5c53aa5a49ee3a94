//! Which workers are there. Heartbeats are notes beside the log, so that an idle server appends nothing.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use domain::{
    Name, Time, UserId, WorkerId,
    bus::{HEARTBEAT_SECONDS, Heartbeat},
    worker::Worker,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Actor, Caller, OrFail, Result};

const SILENT_AFTER: TimeDelta = TimeDelta::seconds(3 * HEARTBEAT_SECONDS as i64 + 1);

/// What a worker last said about itself.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Presence {
    pub heartbeat: Heartbeat,
    pub seen_at: Option<Time>,
}

impl Presence {
    pub fn is_online(&self) -> bool {
        !self.heartbeat.leaving && self.seen_at.is_some_and(|seen| (crate::now() - seen).abs() < SILENT_AFTER)
    }

    /// Tasks per thousand slots, if it were given one more.
    pub(super) fn load(&self, tasks: usize) -> usize {
        (tasks + 1) * 1000 / self.heartbeat.max_runs.max(1) as usize
    }
}

fn note_key(worker: WorkerId) -> String {
    format!("presence:{worker}")
}

pub async fn presence(actor: &Actor, worker: WorkerId) -> Result<Presence> {
    let note = actor.app.store.note(&note_key(worker)).await.or_fail()?;
    // A note in another release's format is replaced by the next heartbeat.
    Ok(note.and_then(|note| serde_json::from_str(&note).ok()).unwrap_or_default())
}

pub(super) async fn record(actor: &Actor, worker: WorkerId, heartbeat: Heartbeat) -> Result<()> {
    let note = serde_json::json!(Presence { heartbeat, seen_at: Some(crate::now()) }).to_string();
    actor.app.store.put_note(&note_key(worker), &note, None).await.or_fail()
}

/// The workers that are not revoked, oldest first.
pub(super) async fn fleet(actor: &Actor) -> Result<Vec<(WorkerId, Worker, Presence)>> {
    let workers = actor.all::<Worker>().await?.into_iter().filter(|(_, worker)| !worker.revoked);
    futures::future::try_join_all(
        workers.map(|(id, worker)| async move { Ok((id, worker, presence(actor, id).await?)) }),
    )
    .await
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerList {
    pub workers: Vec<WorkerView>,
    /// Present when there are more: pass it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<WorkerId>,
}

impl WorkerList {
    /// Those after `cursor` that fit a result.
    pub fn page(self, cursor: Option<WorkerId>) -> Self {
        let mut workers = self.workers;
        Self { next_cursor: crate::fit::page(&mut workers, cursor, |worker| worker.worker_id), workers }
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerView {
    pub worker_id: WorkerId,
    pub name: String,
    pub online: bool,
    /// Whether you may start tasks on it. A worker with an owner is for that member alone.
    pub usable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<UserId>,
    /// It takes no new tasks.
    pub draining: bool,
    pub labels: BTreeSet<Name>,
    /// The agents that are installed and logged in. The first is its default.
    pub providers: Vec<Name>,
    /// Whether commands are confined to their worktree, and so run without asking.
    pub confined: bool,
    pub runs: u32,
    pub max_runs: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen_at: Option<Time>,
}

pub async fn list(caller: &Caller) -> Result<WorkerList> {
    let view = |(worker_id, worker, presence): (WorkerId, Worker, Presence)| WorkerView {
        worker_id,
        online: presence.is_online(),
        usable: worker.usable_by(caller.user) && !worker.draining,
        name: worker.name,
        owner: worker.owner,
        draining: worker.draining,
        labels: worker.labels,
        providers: presence.heartbeat.providers,
        confined: presence.heartbeat.confined,
        runs: presence.heartbeat.runs,
        max_runs: presence.heartbeat.max_runs,
        last_seen_at: presence.seen_at,
    };
    Ok(WorkerList { workers: fleet(caller).await?.into_iter().map(view).collect(), next_cursor: None })
}
