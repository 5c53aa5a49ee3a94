//! Use cases, reactors and the server's end of the bus.
//!
//! A use case takes a [`Caller`], checks what it may reach, and runs a decision in [`Actor::transact`]. MCP, the
//! command line and the console all call the same ones.

mod actor;
pub mod admin;
mod app;
mod caller;
pub mod discussion;
pub mod fit;
pub mod history;
pub mod input;
pub mod linear;
mod minting;
pub mod outbox;
pub mod pull_requests;
pub mod reactor;
pub mod tasks;
mod trace;
mod transaction;
mod watch;
pub mod workers;

pub use actor::Actor;
pub use app::{App, DEFAULT_ADDRESS, Limits, MCP_PATH, Settings};
pub use caller::{Caller, Denied};
use chrono::SubsecRound;
use domain::{Code, Failure, Time};
pub use minting::mint;
pub use transaction::{Stream, Tx};
pub use watch::Watch;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// In whole milliseconds, as the log stores it.
pub fn now() -> Time {
    chrono::Utc::now().trunc_subsecs(3)
}

/// Turns the store's errors into what a caller may see.
pub trait OrFail<T> {
    fn or_fail(self) -> Result<T>;
}

impl<T> OrFail<T> for store::Result<T> {
    fn or_fail(self) -> Result<T> {
        self.map_err(|error| match error {
            // Another gateway, or this one once it is upgraded, can serve the call.
            store::Error::TooNew(_) => Failure::new(Code::Unavailable, error.to_string())
                .hint("An operator must upgrade this server."),
            store::Error::Unavailable(_) => {
                Failure::new(Code::Unavailable, error.to_string()).hint("Try again shortly.")
            }
            _ => {
                tracing::error!(%error, "the store failed");
                Failure::new(Code::Internal, "the store failed; the server's log has the cause")
            }
        })
    }
}
