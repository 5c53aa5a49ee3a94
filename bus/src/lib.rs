//! Carries messages between gateways and workers over NATS. It knows no database, and it only delivers: whatever
//! it loses is asked for again.
//!
//! A worker publishes under `rivetd.up.ORG.WORKER` and subscribes under `rivetd.down.ORG.WORKER`, and nobody
//! replies to a subject that the other side chose. So two subject permissions keep a worker to its own affairs.

mod asks;
mod calls;
mod connection;
mod events;
mod exchange;
mod token;
mod wakes;

use async_nats::jetstream::stream;
pub use calls::{Signed, Uplink};
pub use connection::{Config, Nats};
use domain::{Code, Failure, OrgId, WorkerId};
pub use events::{EventStream, Mark, Published};
pub use token::WorkerToken;
pub use wakes::Wakes;

/// Tells every worker that wake-ups were missed. It has no content.
const RESYNC: &str = "rivetd.resync";

type Result<T> = std::result::Result<T, Failure>;

/// Where a worker is on the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub org: OrgId,
    pub worker: WorkerId,
}

impl Address {
    fn subject(self, direction: &str) -> String {
        format!("rivetd.{direction}.{}.{}", self.org, self.worker)
    }

    fn in_subject(subject: &str) -> Option<Self> {
        let mut parts = subject.split('.').skip(2);
        Some(Self { org: parts.next()?.parse().ok()?, worker: parts.next()?.parse().ok()? })
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Failure {
    Failure::new(Code::Unavailable, format!("NATS: {cause}"))
}

impl Nats {
    /// One that exists is left as it is, so that operators can set its replicas and limits.
    async fn stream(&self, config: stream::Config) -> Result<stream::Stream> {
        self.ensure_connected()?;
        self.jetstream.get_or_create_stream(config).await.map_err(unavailable)
    }
}
