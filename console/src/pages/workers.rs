//! Workers and their agents.

use std::collections::BTreeSet;

use axum::response::Response;
use commands::{
    Result,
    admin::{self, members},
    workers::{self, WorkerView},
};
use domain::Name;
use maud::{Markup, html};

use crate::{
    layout::page,
    parts::{ago, badge, copyable, empty, field, select_any},
    visit::{Visit, go_to, parse, unknown_action},
};

pub async fn show(visit: Visit) -> Result<Response> {
    render(&visit, html! {}).await
}

async fn render(visit: &Visit, news: Markup) -> Result<Response> {
    let caller = visit.caller();
    let (fleet, members) = (workers::list(caller).await?.workers, members::list(caller).await?);
    let owner = |worker: &WorkerView| {
        members.iter().find(|member| Some(member.id) == worker.owner).map(|member| &*member.email)
    };
    let register = html! {
        .columns {
            (field("Name", html! { input name="name" required placeholder="build-1"; }))
            (field("Labels", html! { input name="labels" placeholder="gpu linux"; }))
            (field("For", select_any("owner", "", "Every member", members.iter().map(|member| (member.id, &member.email)))))
        }
        .actions { button.primary { "Register" } }
    };
    let content = html! {
        h1 { "Workers" }
        (news)
        @if fleet.is_empty() { (empty("No workers", html! { code { "rivetd serve" } " runs one for its own organisation. An owner can register others." })) }
        @for worker in &fleet { (card(visit, worker, owner(worker))) }
        @if caller.is_owner() { h2 { "Register another machine" } (visit.form("/workers", "card stack", register)) }
    };
    page(visit, "Workers", content).await
}

fn card(visit: &Visit, worker: &WorkerView, owner: Option<&str>) -> Markup {
    let to = format!("/workers/{}", worker.worker_id);
    let labels = worker.labels.iter().map(Name::as_str).collect::<Vec<_>>().join(" ");
    let manage = html! {
        (field("Labels", html! { input name="labels" value=(labels); }))
        button name="do" value="label" { "Save" }
        span.grow {}
        @if worker.draining { button name="do" value="resume" { "Resume" } } @else { button name="do" value="drain" { "Drain" } }
        button.danger name="do" value="revoke" data-confirm={ "Revoke " (worker.name) " for good? Its tasks cannot go on." } { "Revoke" }
    };
    html! {
        .card.stack {
            p.facts {
                strong { (worker.name) }
                (badge(if worker.online { "online" } else { "offline" }))
                @if worker.draining { (badge("draining")) }
                @if worker.online { span { (worker.runs) " of " (worker.max_runs) " runs" } }
                @else if let Some(seen) = worker.last_seen_at { span { "Last seen " (ago(seen)) } }
                @else { span { "It has never connected" } }
                @if let Some(owner) = owner { span { "Only for " (owner) } }
                @if !labels.is_empty() && !visit.caller().is_owner() { span { "Labels: " (labels) } }
            }
            @if worker.last_seen_at.is_some() {
                p.facts {
                    @for provider in &worker.providers { code { (provider) } }
                    @if worker.providers.is_empty() { span { "No agent is ready. Run " code { "rivetd doctor" } " there." } }
                    span { @if worker.confined { "Commands are confined, and run without asking." } @else { "Commands are not confined, so agents ask first." } }
                }
            }
            @if visit.caller().is_owner() { (visit.form(&to, "actions", manage)) }
        }
    }
}

fn labels(visit: &Visit) -> Result<BTreeSet<Name>> {
    visit
        .get("labels")
        .split([' ', ','])
        .filter(|label| !label.is_empty())
        .map(|label| parse("label", label))
        .collect()
}

pub async fn register(visit: Visit) -> Result<Response> {
    let made = admin::workers::register(
        visit.caller(),
        visit.get("name"),
        labels(&visit)?,
        visit.optional("owner")?,
    )
    .await?;
    let news = html! {
        .notice.good.stack {
            strong { (made.name) " is registered. Its token is shown this once." }
            (copyable(&made.token))
            p { "Add this to " code { "authorization.users" } " in the NATS server's configuration, and reload it:" }
            (copyable(&made.nats_user.to_string()))
            p { "Then, on that machine:" }
            (copyable("RIVETD_WORKER_TOKEN=... rivetd worker run --nats-url nats://..."))
        }
    };
    render(&visit, news).await
}

pub async fn change(visit: Visit) -> Result<Response> {
    let (caller, id) = (visit.caller(), visit.parse("worker")?);
    match visit.get("do") {
        "label" => admin::workers::label(caller, id, labels(&visit)?).await?,
        action @ ("drain" | "resume") => admin::workers::drain(caller, id, action == "drain").await?,
        "revoke" => admin::workers::revoke(caller, id).await?,
        other => return Err(unknown_action(other)),
    };
    go_to("/workers")
}
