//! Clients of outside services. They know nothing of the log.

pub mod forge;
mod http;
pub mod linear;
mod secret;
mod settings;

pub use secret::{Secret, SecretSource};
