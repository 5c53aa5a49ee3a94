//! The settings pages.

pub mod account;
pub mod connections;
pub mod members;
pub mod repos;
pub mod tokens;

use axum::response::Response;
use commands::Result;
use maud::{Markup, html};

use crate::{layout, parts::tabs, visit::Visit};

/// Each page's address, name, and whether it is for owners.
const PAGES: [(&str, &str, bool); 5] = [
    ("tokens", "API tokens", false),
    ("account", "Account", false),
    ("members", "Members", true),
    ("repositories", "Repositories", true),
    ("connections", "Connections", true),
];

async fn page(visit: &Visit, name: &str, content: Markup) -> Result<Response> {
    let allowed = PAGES.iter().filter(|page| !page.2 || visit.caller().is_owner());
    let links = tabs(
        "Settings",
        &format!("/settings/{name}"),
        allowed.map(|page| (format!("/settings/{}", page.0), page.1)),
    );
    let title = PAGES.iter().find(|page| page.0 == name).map_or("Settings", |page| page.1);
    layout::page(visit, title, html! { h1 { "Settings" } (links) (content) }).await
}
