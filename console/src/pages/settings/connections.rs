//! The state of the forge and Linear connections. Their credentials are set on the server, never here.

use axum::response::Response;
use commands::{Result, linear, pull_requests};
use maud::html;

use crate::{
    parts::{badge, problem},
    visit::Visit,
};

pub async fn show(visit: Visit) -> Result<Response> {
    let (forges, linear) =
        (pull_requests::connections(visit.caller()).await, linear::connection(visit.caller()).await?);
    let content = html! {
        h2 { "Forges" }
        .card.stack {
            @match &forges {
                Err(failure) => (problem(failure)),
                Ok(forges) => {
                    @for (forge, url, webhooks) in forges {
                        p.facts { strong { (forge) } (badge("configured")) span { (url) } span { @if *webhooks { "Webhooks and polling" } @else { "Polling" } } }
                    }
                    @if forges.is_empty() {
                        p.muted { "None. Pull requests live in rivetd itself until " code { "rivetd.toml" } " has credentials for GitHub or Gitea." }
                    }
                }
            }
        }
        h2 { "Linear" }
        .card.stack {
            p.facts {
                (badge(if linear.connected { "connected" } else { "not connected" }))
                @if let Some(workspace) = &linear.workspace { span { "Workspace " (workspace) } }
                @if let Some(name) = &linear.acts_as { span { "Acts as " (name) } }
            }
            @if let Some(error) = &linear.error { p.muted { (error.hint.as_ref().filter(|_| linear.url.is_none()).unwrap_or(&error.message)) } }
            @if let Some(url) = &linear.webhook_url { p { "Webhook: " code { (url) } } }
            @if let Some(label) = &linear.label { p { "Issues labelled " code { (label) } " become tasks that wait for approval." } }
            @if let Some(assignee) = &linear.assignee { p { "Issues assigned to " code { (assignee) } " become tasks that wait for approval." } }
            @for (team, repo) in &linear.repos { p { "Team " code { (team) } " works on " code { (repo) } } }
        }
    };
    super::page(&visit, "connections", content).await
}
