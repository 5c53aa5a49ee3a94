//! The organisation's log, and the state of its hash chain.

use axum::response::Response;
use commands::{
    Result,
    admin::{chain, members},
    history::{self, Filter, Page},
};
use maud::html;

use super::events;
use crate::{
    layout::page,
    parts::{ago, badge, checkbox, counted, empty, field, select_any},
    visit::{Visit, go_to},
};

const FILTERS: [&str; 6] = ["member", "token", "type", "since", "until", "refused"];

pub async fn show(visit: Visit) -> Result<Response> {
    let caller = visit.caller();
    let time = |name, end| visit.text(name).map(|text| history::time(text, &chrono::Utc, end)).transpose();
    let filter = Filter {
        user: visit.optional("member")?,
        token: visit.optional("token")?,
        kinds: visit.text("type").map(|kind| kind.replace(' ', "")).into_iter().collect(),
        since: time("since", false)?,
        until: time("until", true)?,
        refused: visit.is_set("refused"),
        ..Filter::default()
    };
    let asked = Page { newest_first: true, cursor: visit.optional("cursor")?, limit: Some(60) };
    let (timeline, chain) = (history::timeline(caller, &filter, asked).await?, chain::state(caller).await?);
    let members = members::list(caller).await?.into_iter().map(|member| (member.id, member.email));

    let content = html! {
        h1 { "Audit log" }
        .card.heading {
            .grow.stack {
                p.facts {
                    @match &chain.verified {
                        None => { (badge("not verified")) span { "Verifying reads every event and checks its hash." } }
                        Some(last) => @match &last.fault {
                            None => { (badge("intact")) span { (counted(last.events as usize, "event")) " verified " (ago(last.at)) } }
                            Some((position, reason)) => { (badge("damaged")) span { "At position " (position) ": " (reason) } }
                        }
                    }
                }
                p.muted.verbatim { "The chain ends at position " (chain.position) " with " code { (chain.hash) } }
            }
            (visit.button("/audit", "verify", "Verify now", None))
        }
        form.filters {
            (field("Member", select_any("member", visit.get("member"), "Anyone", members)))
            (field("Token", html! { input size="13" name="token" value=(visit.get("token")) placeholder="tok_…"; }))
            (field("Event", html! { input size="13" name="type" value=(visit.get("type")) placeholder="Task created"; }))
            (field("From (UTC)", html! { input type="date" name="since" value=(visit.get("since")); }))
            (field("To", html! { input type="date" name="until" value=(visit.get("until")); }))
            (checkbox("refused", "yes", filter.refused, html! { "Refusals only" }))
            button { "Filter" }
        }
        @if timeline.events.is_empty() && timeline.next_cursor.is_some() {
            (empty("None so far", html! { "Only some thousands of events are searched at a time, and an earlier one may match." }))
        } @else if timeline.events.is_empty() {
            (empty("No event matches", html! { a href="/audit" { "Clear the filters" } " to see them all." }))
        } @else {
            (events::list(&timeline.events, None, true, |event| events::task_of(event).map(|task| format!("/tasks/{task}/history?at={}", event.position))))
        }
        @if let Some(cursor) = timeline.next_cursor { p { a.button href=(visit.link(&FILTERS, "cursor", cursor)) { "Earlier events" } } }
    };
    page(&visit, "Audit log", content).await
}

pub async fn verify(visit: Visit) -> Result<Response> {
    chain::verify(visit.caller()).await?;
    go_to("/audit")
}
