//! API tokens.

use axum::response::Response;
use commands::{Result, admin::tokens};
use domain::{
    Failure,
    token::{Grant, Scope},
};
use maud::{Markup, html};
use strum::VariantArray;

use crate::{
    parts::{ago, badge, checkbox, copyable, empty, field, select, table},
    visit::{Visit, go_to, parse},
};

fn describe(scope: Scope) -> (&'static str, &'static str) {
    match scope {
        Scope::TasksRead => ("Read tasks", "See repositories, workers, transcripts, changes and files"),
        Scope::TasksWrite => ("Run tasks", "Start, steer, cancel, archive and restore"),
        Scope::GitWrite => ("Git actions", "Commit, push, discard, and open or merge pull requests"),
        Scope::LinearRead => ("Read Linear", "Look up issues, and link tasks to them"),
        Scope::LinearWrite => ("Write to Linear", "File, change and comment on issues"),
        Scope::HistoryRead => ("Read history", "Timelines, search and statistics"),
        Scope::TasksFork => ("Fork tasks", "Start a task from another's turn"),
        Scope::TasksWatch => ("Watch tasks", "Wake a conversation when a task ends"),
    }
}

pub async fn show(visit: Visit) -> Result<Response> {
    render(&visit, html! {}).await
}

async fn render(visit: &Visit, news: Markup) -> Result<Response> {
    let (all, owner) = (tokens::list(visit.caller()).await?, visit.caller().is_owner());
    let expiries = [("", "Never"), ("30", "In 30 days"), ("90", "In 90 days"), ("365", "In a year")];
    let form = html! {
        .columns {
            (field("Name", html! { input name="name" required placeholder="Claude Code on my laptop"; }))
            (field("Expires", select("days", "90", expiries)))
        }
        fieldset.columns {
            legend { "Scopes" }
            @for &scope in Scope::VARIANTS.iter().filter(|scope| !scope.is_for_services()) {
                @let (label, meaning) = describe(scope);
                (checkbox("scope", scope, Scope::DEFAULTS.contains(&scope), html! { (label) span.muted.excerpt { (meaning) } }))
            }
        }
        .actions { button.primary { "Create token" } }
    };
    let rows = html! {
        @for token in all.iter().rev() {
            tr {
                td { strong { (token.name) } span.muted.excerpt { (token.email) } }
                td { (token.scopes.iter().map(|&scope| describe(scope).0).collect::<Vec<_>>().join(", ")) }
                td { (badge(token.status)) }
                td data-label="Expires" { @match token.expires_at { Some(end) => (end.format("%-d %b %Y")), None => "Never" } }
                td data-label="Last used" { @match token.last_used_at {
                    Some(used) => @if owner { a href={ "/audit?token=" (token.id) } { (ago(used)) } } @else { (ago(used)) },
                    None => "Never",
                } }
                td { (visit.button(&format!("/settings/tokens/{}", token.id), "", "Revoke", Some("Revoke this token? It stops working at once."))) }
            }
        }
    };
    let content = html! {
        (news)
        @if all.is_empty() { (empty("No tokens yet", html! { "A token lets an MCP client act as you. Create one below." })) }
        @else { .card { (table(&["Name", "Scopes", "Status", "Expires", "Last used", ""], rows)) } }
        h2 { "New token" }
        (visit.form("/settings/tokens", "card stack", form))
    };
    super::page(visit, "tokens", content).await
}

pub async fn create(visit: Visit) -> Result<Response> {
    let caller = visit.caller();
    let scopes = visit.all("scope").map(|scope| parse("scope", scope)).collect::<Result<_>>()?;
    let grant = Grant { scopes, service: false, expires_in_days: visit.optional("days")? };
    if grant.scopes.is_empty() {
        return Err(Failure::invalid("choose at least one scope"));
    }
    let made = tokens::create(caller, caller.user, visit.get("name"), grant).await?;
    let url = visit.app.address().await? + commands::MCP_PATH;
    let news = html! {
        #new-token .notice.good.stack {
            strong { "Copy your token now. It is not shown again." }
            (copyable(&made.token))
            @for (client, command) in tokens::connect_commands(&url, &made.token) { div { "To connect " (client) ":" (copyable(&command)) } }
        }
    };
    render(&visit, news).await
}

pub async fn revoke(visit: Visit) -> Result<Response> {
    tokens::revoke(visit.caller(), visit.parse("token")?).await?;
    go_to("/settings/tokens")
}
