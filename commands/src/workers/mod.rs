//! The server's end of the bus: finding workers, asking them, and answering them.

mod downlink;
mod moving;
mod orders;
mod placement;
mod presence;
mod remote;
mod reports;

pub use downlink::{Downlink, Wake, offline};
pub(crate) use moving::Moving;
pub use placement::Routing;
pub(crate) use placement::{may_run, may_use_worker, place};
pub use presence::{Presence, WorkerList, WorkerView, list, presence};
