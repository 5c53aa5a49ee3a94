//! Clients of outside services. They know nothing of the log.

pub mod forge;
mod secret;

pub use secret::{Secret, SecretSource};
