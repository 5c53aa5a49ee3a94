//! From the server to workers.

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use domain::{
    Aggregate, Code, Failure, OrgId, TaskId, Via, WorkerId, bus::Request, checkout::CheckoutCall,
    split_stream, task::Task,
};
use store::Notice;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::{Actor, App, Result};

/// What a worker itself brings about, and what never comes without a `MessageQueued`.
const NEEDS_NO_WAKING: [&str; 7] = [
    "TaskCreated",
    "ChatCreated",
    "RunClaimed",
    "CheckoutPrepared",
    "AgentStarted",
    "PromptOpened",
    "PromptClosed",
];

#[async_trait]
pub trait Downlink: Send + Sync + 'static {
    /// Fails with [`offline`] if the worker cannot be reached.
    async fn ask(&self, org: OrgId, worker: WorkerId, call: CheckoutCall) -> Result<serde_json::Value>;

    /// Tells a worker that a task's orders have changed. It may be lost: workers also ask by themselves.
    async fn wake(&self, wake: Wake);

    /// Wake-ups were missed.
    async fn wake_all(&self);
}

#[derive(Clone, Copy, Debug)]
pub struct Wake {
    pub org: OrgId,
    /// Of the event that caused it.
    pub position: u64,
    pub worker: WorkerId,
    pub task: TaskId,
}

pub fn offline(worker: WorkerId) -> Failure {
    Failure::new(Code::WorkerOffline, format!("worker {worker} cannot be reached"))
        .hint("The transcript can still be read. Try again when the worker is back.")
}

impl Actor {
    /// Such a worker will not be back.
    pub(crate) async fn is_revoked(&self, worker: WorkerId) -> Result<bool> {
        Ok(self.get::<domain::worker::Worker>(worker).await?.revoked)
    }

    pub async fn ask<R: Request<CheckoutCall>>(&self, worker: WorkerId, request: R) -> Result<R::Reply> {
        if self.is_revoked(worker).await? {
            return Err(super::placement::revoked(worker));
        }
        let reply = self.app.bus.ask(self.org, worker, request.into()).await?;
        serde_json::from_value(reply).map_err(|error| {
            Failure::new(Code::Internal, format!("the reply of worker {worker} cannot be read: {error}"))
        })
    }
}

impl App {
    pub(crate) async fn wake_workers(&self, mut notices: Receiver<Arc<[Notice]>>) {
        loop {
            let woken = match notices.recv().await {
                Ok(notices) => self.wake_for(&notices).await.is_ok(),
                Err(RecvError::Lagged(_)) => false,
                Err(RecvError::Closed) => return,
            };
            if !woken {
                self.bus.wake_all().await;
            }
        }
    }

    async fn wake_for(&self, notices: &[Notice]) -> Result<()> {
        let mut seen = HashSet::new();
        // Latest first: a wake-up is named after the last event that it covers.
        for notice in notices.iter().rev() {
            let (category, id) = split_stream(&notice.stream);
            if category != Task::CATEGORY
                || NEEDS_NO_WAKING.contains(&notice.kind.as_str())
                || !seen.insert(id)
            {
                continue;
            }
            let (org, task) = (notice.org.parse()?, id.parse()?);
            let worker = self.actor(org, Via::Server).get::<Task>(task).await?.worker;
            self.bus.wake(Wake { org, position: notice.position, worker, task }).await;
        }
        Ok(())
    }
}
