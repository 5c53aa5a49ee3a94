//! The web pages for people: rendered on the server, kept current over server-sent events.
//!
//! Each page calls the same use cases as MCP and the command line. Templates escape everything; the one place
//! that produces markup from users' text is `markdown`.

mod assets;
mod guard;
mod layout;
mod live;
mod markdown;
mod pages;
mod parts;
mod routes;
mod visit;

pub use routes::{Access, Route, router, routes};
