//! Ids, events, deciders and the messages between server and worker.
//!
//! Nothing here does I/O, reads the clock or draws a random number: times and new ids come in as arguments.
//! Each aggregate's module has its events, then the state they fold into, then the decisions.

mod aggregate;
pub mod bus;
pub mod calls;
pub mod candidate;
pub mod checkout;
pub mod discussion;
pub mod draft;
pub mod erasure;
mod failure;
mod ids;
pub mod linear;
pub mod member;
mod metadata;
pub mod organization;
pub mod publication;
pub mod publish;
pub mod pull_request;
pub mod quota;
pub mod receipt;
pub mod repo;
pub mod task;
#[cfg(test)]
mod testing;
pub mod token;
pub mod transcript;
pub mod upkeep;
mod values;
pub mod watchers;
pub mod worker;

pub use aggregate::{Aggregate, Encoded, Unreadable, split_stream};
pub use failure::{Code, Failure, Refuses};
pub use ids::*;
pub use metadata::{Metadata, Via};
pub use values::{Digest, Name, Sha, Time};
