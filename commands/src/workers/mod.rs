//! The server's end of the bus: finding workers, asking them, and answering them.

mod downlink;
mod orders;
mod placement;
mod presence;
mod reports;

pub use downlink::{Downlink, Wake, offline};
pub use placement::Routing;
pub(crate) use placement::{may_run, may_use_worker, place};
pub use presence::{Presence, WorkerList, WorkerView, list, presence};
