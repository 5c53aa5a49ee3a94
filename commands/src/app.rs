//! What every use case shares, and the background work of a server.

use std::{num::NonZeroU32, ops::Deref, sync::Arc};

use serde::Deserialize;
use store::Store;
use tokio_util::sync::CancellationToken;

use crate::{OrFail, Result, reactor, trace::Trace, transaction::Turnstiles, watch::Watchers, workers};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
pub const MCP_PATH: &str = "/api/mcp";
const ADDRESS: &str = "address";

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub limits: Limits,
    pub pull_requests: crate::pull_requests::Settings,
    pub retention: crate::history::Retention,
    /// Names this process in leases. A server keeps its name, so that after a crash it need not wait for its own.
    pub instance: String,
    pub linear: integrations::linear::Connections,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub calls_per_minute: NonZeroU32,
    pub task_creations_per_hour: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        const {
            Self {
                calls_per_minute: NonZeroU32::new(120).unwrap(),
                task_creations_per_hour: NonZeroU32::new(20).unwrap(),
            }
        }
    }
}

#[derive(Clone)]
pub struct App(Arc<Shared>);

pub struct Shared {
    pub settings: Settings,
    pub store: Store,
    /// Cancelled when the server begins to shut down, which ends every long wait.
    pub stopping: CancellationToken,
    pub(crate) bus: Arc<dyn workers::Downlink>,
    pub(crate) holders: crate::caller::Holders,
    pub(crate) reactions: reactor::Reactions,
    pub(crate) trace: Trace,
    pub(crate) turnstiles: Turnstiles,
    pub(crate) watchers: Watchers,
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl App {
    pub fn new(store: Store, bus: Arc<dyn workers::Downlink>, settings: Settings) -> Self {
        Self(Arc::new(Shared {
            settings,
            store,
            stopping: CancellationToken::new(),
            bus,
            holders: Default::default(),
            reactions: Default::default(),
            trace: Default::default(),
            turnstiles: Default::default(),
            watchers: Default::default(),
        }))
    }

    /// Wakes workers, finishes intents and writes the trace, until the server is stopping.
    pub fn run(&self) -> impl Future<Output = ()> + Send + use<> {
        // Subscribed before the future first runs, so that no call served meanwhile is missed.
        let (app, notices) = (self.clone(), self.store.notices());
        async move {
            let reactors = futures::future::join_all(reactor::all().into_iter().map(|each| app.drive(each)));
            let indexing = app.store.follow_for_search();
            let work =
                async { tokio::join!(app.wake_workers(notices), app.keep_tracing(), reactors, indexing) };
            app.stopping.run_until_cancelled(work).await;
        }
    }

    /// Whether other gateways can be serving the same log.
    pub fn may_have_peers(&self) -> bool {
        self.store.dialect() == store::Dialect::Postgres
    }

    /// Notes where clients reach the server, for links and for commands that run beside it.
    pub async fn remember_address(&self, url: &str) -> Result<()> {
        self.store.put_note(ADDRESS, url, None).await.or_fail()
    }

    /// As a server last noted it, without a closing slash.
    pub async fn address(&self) -> Result<String> {
        Ok(self.store.note(ADDRESS).await.or_fail()?.unwrap_or_else(|| format!("http://{DEFAULT_ADDRESS}")))
    }

    /// Writes what is left of the trace. Call it after the last reply.
    pub async fn close(&self) {
        self.flush_trace().await;
        self.store.close().await;
    }
}
