//! The worker's end of the bus.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use domain::{
    Code, Failure,
    bus::{Request, ServerCall},
};

use crate::worker::internal;

/// A reply that takes longer is taken for lost.
const PATIENCE: Duration = Duration::from_secs(30);

/// Carries a call to the server, and its reply back.
#[async_trait]
pub trait Uplink: Send + Sync + 'static {
    async fn call(&self, call: ServerCall) -> Result<serde_json::Value, Failure>;
}

pub(crate) struct Link {
    uplink: Arc<dyn Uplink>,
    heard: AtomicBool,
}

impl Link {
    pub fn new(uplink: Arc<dyn Uplink>) -> Self {
        Self { uplink, heard: AtomicBool::new(false) }
    }

    /// Repeats the call for as long as the server is out of reach.
    pub async fn call<R: Request<ServerCall> + Clone>(&self, request: R) -> Result<R::Reply, Failure> {
        let mut pause = Duration::from_millis(50);
        loop {
            match self.call_once(request.clone(), PATIENCE).await {
                Err(failure) if failure.code == Code::Unavailable => tokio::time::sleep(pause).await,
                reply => return reply,
            }
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    pub async fn call_once<R: Request<ServerCall>>(
        &self,
        request: R,
        patience: Duration,
    ) -> Result<R::Reply, Failure> {
        let reply = tokio::time::timeout(patience, self.uplink.call(request.into())).await;
        let reply = reply.map_err(|_| Failure::new(Code::Unavailable, "the server did not answer"))??;
        self.heard.store(true, Ordering::Relaxed);
        serde_json::from_value(reply).map_err(internal)
    }

    /// Whether the server has ever accepted this worker. If not, a refusal may only be a mistyped token.
    pub fn was_heard(&self) -> bool {
        self.heard.load(Ordering::Relaxed)
    }
}
