//! The console's pages, as the server renders them.

use testkit::{TaskRef, console::Visitor};

use super::Timings;
use crate::{measure::typical, site::Site};

pub async fn sign_in(site: &Site) -> Visitor {
    Visitor::signed_in(&site.rivetd, &[]).await
}

/// `task` has made [`crate::site::EDIT`].
pub async fn all(visitor: &Visitor, task: &TaskRef, timings: &mut Timings) {
    for (page, wanted) in [
        ("/", "/tasks/wt_"),
        ("/?status=limit", "/tasks/wt_"),
        ("/search?q=w1", "/tasks/wt_"),
        ("/new", "shop"),
        ("/tasks/ID", "RANDOM"),
        ("/tasks/ID/changes", "src/0/1.rs"),
        ("/tasks/ID/pull-request", "main"),
        ("/tasks/ID/discussion", "csrf"),
        ("/tasks/ID/history", "csrf"),
        ("/analytics", "seeded"),
        ("/audit", "owner@"),
        ("/workers", "local"),
        ("/settings/account", "owner@"),
        ("/settings/tokens", "tasks:read"),
        ("/settings/members", "owner@"),
        ("/settings/repositories", "shop"),
        ("/settings/connections", "Linear"),
    ] {
        timings.add(format!("`{page}`"), time(visitor, &page.replace("ID", &task.id), wanted).await);
    }
}

pub async fn time(visitor: &Visitor, path: &str, wanted: &str) -> f64 {
    typical(5, async || {
        let page = visitor.get(path).await;
        assert!(page.status == 200 && page.html.contains(wanted), "{path} has no {wanted}: {}", page.html);
    })
    .await
}
