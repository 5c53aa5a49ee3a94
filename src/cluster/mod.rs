//! The server's ways to workers: in-process to the one that lives here, and over NATS to all the others.

mod gateway;
pub mod worker;

use std::sync::Arc;

use async_trait::async_trait;
use bus::{Address, Nats, Wakes};
use commands::workers::{Downlink, Wake, offline};
use domain::{Failure, OrgId, WorkerId, checkout::CheckoutCall};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::local::LocalBus;

pub struct Links {
    local: Arc<LocalBus>,
    config: bus::Config,
    /// Most commands ask no worker, so they never connect.
    nats: OnceCell<Nats>,
    wakes: Wakes,
}

impl Links {
    pub fn new(local: Arc<LocalBus>, config: bus::Config) -> Self {
        Self { local, config, nats: OnceCell::new(), wakes: Wakes::default() }
    }

    /// `None` without a URL.
    pub async fn nats(&self) -> Result<Option<&Nats>, Failure> {
        if self.config.url.is_none() {
            return Ok(None);
        }
        self.nats.get_or_try_init(|| Nats::connect(&self.config, None)).await.map(Some)
    }
}

#[async_trait]
impl Downlink for Links {
    async fn ask(&self, org: OrgId, worker: WorkerId, call: CheckoutCall) -> Result<Value, Failure> {
        if self.local.worker(org, worker)?.is_some() {
            return self.local.ask(org, worker, call).await;
        }
        let elsewhere = "It does not live in this data directory, and reaching others takes --nats-url.";
        let nats = self.nats().await?.ok_or_else(|| offline(worker).hint(elsewhere))?;
        nats.ask(Address { org, worker }, call).await.map_err(|cause| {
            let failure = offline(worker);
            Failure { message: format!("{failure} ({cause})"), ..failure }
        })?
    }

    async fn wake(&self, wake @ Wake { org, worker, task, position }: Wake) {
        if self.nats.initialized() && !matches!(self.local.worker(org, worker), Ok(Some(_))) {
            return self.wakes.add(Address { org, worker }, task, position);
        }
        self.local.wake(wake).await;
    }

    async fn wake_all(&self) {
        self.wakes.add_all();
        self.local.wake_all().await;
    }
}
