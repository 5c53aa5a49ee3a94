//! The MCP endpoint: authentication, rate limits and tool declarations.
//!
//! A request passes [`Hosts`], then `endpoint` (token and rate), then `shortcut` or rmcp (the protocol), then the
//! registry (scope and arguments), and ends in one use case of the `commands` crate.

mod arguments;
mod endpoint;
mod forge_webhooks;
mod handler;
mod hosts;
mod linear_webhook;
mod meters;
mod rate;
mod schema;
mod shared_rate;
mod shortcut;
mod tool;
mod tools;

use axum::{Router, routing::post};
use commands::App;
pub use commands::MCP_PATH as PATH;
pub use forge_webhooks::forge_webhooks;
pub use hosts::Hosts;
pub use linear_webhook::router as linear_webhook;
pub use tool::{Declared, Effect, Registry};
pub use tools::registry;

/// It checks `hosts` itself, which costs each call less than [`Hosts::guard`] would.
pub fn router(app: App, hosts: Hosts) -> Router {
    Router::new().route(PATH, post(endpoint::serve).with_state(endpoint::Endpoint::new(app, hosts)))
}
