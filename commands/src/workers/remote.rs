//! Letting in a worker that calls over the network.

use bus::{Address, Signed};
use domain::{Code, Digest, Failure, Via, bus::ServerCall, task::Task, worker::Worker};
use serde_json::Value;

use super::presence;
use crate::{Actor, App, OrFail, Result};

impl App {
    /// The subject says who it claims to be, and the token proves it, on every call.
    pub async fn serve_remote(&self, from: Address, signed: Signed) -> Result<Value> {
        let actor = self.actor(from.org, Via::Worker);
        let worker = actor.find::<Worker>(from.worker).await?;
        let Some(worker) = worker.filter(|worker| worker.hash == Some(Digest::of(&signed.token))) else {
            return Err(Failure::new(Code::Unauthenticated, "this worker token is not known"));
        };
        if !worker.revoked {
            keep_to_one_home(&actor, from, &signed).await?;
        }
        self.serve_worker(from.org, from.worker, signed.call).await
    }
}

/// A second machine with the same token would run every conversation a second time. It takes over only from one
/// that is gone and has left no run behind.
async fn keep_to_one_home(actor: &Actor, Address { worker, .. }: Address, signed: &Signed) -> Result<()> {
    let (store, key, home) = (&actor.app.store, format!("home:{worker}"), signed.home.to_string());
    let known = store.note(&key).await.or_fail()?;
    if known.as_ref() == Some(&home) {
        return Ok(());
    }
    if !matches!(signed.call, ServerCall::Heartbeat(_)) {
        return Err(Failure::new(Code::Unavailable, "the worker's heartbeat has to come first"));
    }
    if known.is_some() {
        let taken = |why: &str, hint| {
            Err(Failure::new(
                Code::Unauthenticated,
                format!("this token's worker {why} another data directory"),
            )
            .hint(hint))
        };
        if presence(actor, worker).await?.is_online() {
            return taken("is running on", "Register a worker for each machine.");
        }
        let tasks =
            actor.select::<Task>("AND busy_worker = ? AND status <> 'queued'", vec![worker.as_str().into()]);
        if tasks.await?.iter().any(|(_, task)| task.chats.iter().any(|chat| chat.run.is_some())) {
            return taken("has runs in", "Start it there, or end them with `rivetd task abandon`.");
        }
    }
    store.put_note(&key, &home, None).await.or_fail()
}
