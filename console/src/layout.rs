//! The frame around every page.

use axum::response::{Html, IntoResponse, Response};
use commands::Result;
use domain::{Failure, organization::Organization};
use maud::{DOCTYPE, Markup, html};

use crate::{assets, guard::status_of, live, parts::problem, visit::Visit};

pub async fn page(visit: &Visit, title: &str, content: Markup) -> Result<Response> {
    let caller = visit.caller();
    let organization = caller.get::<Organization>(caller.org).await?.name;
    let waiting = live::waiting(caller).await?.len();
    let section = visit
        .path
        .split('/')
        .nth(1)
        .filter(|first| !["tasks", "new", "search"].contains(first))
        .unwrap_or_default();
    let sections =
        [("", "/", "Tasks"), ("analytics", "/analytics", "Analytics"), ("workers", "/workers", "Workers")]
            .into_iter()
            .chain(caller.is_owner().then_some(("audit", "/audit", "Audit log")))
            .chain([("settings", "/settings/tokens", "Settings")]);
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.bar {
            a.brand href="/" { img src=(assets::url("icon.svg")) alt="" width="22" height="22"; "rivetd" span.muted { (organization) } }
            nav aria-label="Sections" {
                @for (name, href, label) in sections {
                    a href=(href) aria-current=[(name == section).then_some("page")] {
                        (label)
                        @if name.is_empty() { span #waiting .count hidden[waiting == 0] title="Tasks that need a person" { (waiting) } }
                    }
                }
            }
            .who {
                a.muted href="/settings/account" { (caller.member.email) }
                (visit.button("/sign-out", "", "Sign out", None))
            }
        }
        main #main tabindex="-1" { (content) }
    };
    Ok(document(title, "signed-in", body))
}

/// For those who are not signed in.
pub fn bare(title: &str, content: Markup) -> Response {
    let body = html! {
        main #main .card.gate {
            .brand { img src=(assets::url("icon.svg")) alt="" width="22" height="22"; "rivetd" }
            h1 { (title) }
            (content)
        }
    };
    document(title, "signed-out", body)
}

const FAILED: &str = "That did not work";

pub async fn failure(visit: &Visit, failure: &Failure) -> Result<Response> {
    let content = html! { h1 { (FAILED) } (problem(failure)) p { a href="/" { "Back to the tasks" } } };
    Ok((status_of(failure), page(visit, FAILED, content).await?).into_response())
}

pub fn bare_failure(failure: &Failure) -> Response {
    (
        status_of(failure),
        bare(FAILED, html! { (problem(failure)) p { a href="/" { "Back to the console" } } }),
    )
        .into_response()
}

fn document(title: &str, class: &str, body: Markup) -> Response {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · rivetd" }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("console.css"));
                script type="module" src=(assets::url("console.js")) {}
            }
            body class=(class) { (body) }
        }
    };
    Html(document.into_string()).into_response()
}
