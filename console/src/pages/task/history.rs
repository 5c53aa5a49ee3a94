//! A task's timeline, the task as it was at any moment on it, and forks from its turns.

use axum::response::Response;
use commands::{
    Result,
    history::{self, AsOf, Filter, Moment, NewFork, Page, TurnView},
};
use maud::{Markup, html};

use super::{Viewed, transcript};
use crate::{
    pages::{events, tasks::provider_choice},
    parts::{badge, field, hidden, request_id, short, stamp},
    visit::{Visit, go_to},
};

/// `at` is a position or a time.
pub async fn show(visit: Visit) -> Result<Response> {
    let (viewed, caller) = (Viewed::load(&visit).await?, visit.caller());
    let filter = Filter { task: Some(viewed.id), ..Filter::default() };
    let page = Page { newest_first: true, cursor: visit.optional("cursor")?, limit: Some(60) };
    let timeline = history::timeline(caller, &filter, page).await?;
    let then = match visit.text("at") {
        Some(moment) => {
            Some(history::as_of(caller, viewed.id, Moment::parse(moment, &chrono::Utc)?, None).await?)
        }
        None => None,
    };
    let turns = history::turns(caller, viewed.id, then.as_ref().map(|then| then.position), 20).await?;
    let provider = provider_choice(caller, None, "The same").await?;

    let content = html! {
        .split {
            section {
                h2 { "Timeline" }
                form.filters {
                    (field("Go to a time (UTC) or position", html! { input name="at" value=(visit.get("at")) placeholder="2027-01-31 14:05"; }))
                    button { "Go" }
                }
                (events::list(&timeline.events, visit.optional("at").unwrap_or_default(), false, |event| Some(visit.link(&["cursor"], "at", event.position))))
                @if let Some(cursor) = timeline.next_cursor { p { a.button href=(visit.link(&["at"], "cursor", cursor)) { "Earlier events" } } }
            }
            section {
                @if let Some(then) = &then { (as_it_was(&viewed, then)) }
                h2 { "Turns" }
                @if then.is_none() { p.muted { "Choose an event to see the task as it was then." } }
                @if turns.is_empty() { p.muted { "No turn had ended." } }
                @for one in turns.iter().rev() { (turn(&visit, &viewed, one, &provider)) }
            }
        }
    };
    viewed.page(&visit, false, content).await
}

fn as_it_was(viewed: &Viewed, then: &AsOf) -> Markup {
    html! {
        .heading { h2 { "As of " (stamp(then.at)) } a href=(viewed.at("history")) { "Back to now" } }
        #then .card.stack {
            p.facts { (badge(then.task.status)) @if then.task.archived { (badge("archived")) } span { "Position " (then.position) } }
            @if let Some(draft) = &then.draft {
                details { summary { "Draft, revision " (draft.revision) ": " (draft.title) } p.verbatim { (draft.body) } }
            }
            @if let Some(pull) = &then.pull_request {
                p.facts { (badge(pull.state)) span { "Pull request " (pull.number) " at " (short(pull.head_sha)) } }
                @for check in &pull.checks { p.facts { (badge(check.state)) span { (check.name) } } }
            }
            @if then.entries.first().is_some_and(|entry| entry.seq > 1) { p.muted { "The last entries up to then:" } }
            div { (transcript::blocks(&then.entries, &viewed.task.chats)) }
        }
    }
}

fn turn(visit: &Visit, viewed: &Viewed, turn: &TurnView, provider: &Markup) -> Markup {
    let fork = html! {
        (request_id()) (hidden("turn", turn.turn))
        (field("A new prompt, if the fork should start working", html! { textarea name="prompt" rows="2" {} }))
        .actions { (provider) button.primary { "Fork" } }
    };
    html! {
        .card.stack {
            p.facts {
                strong { "Turn " (turn.turn) } (badge(turn.outcome)) span { (turn.provider) }
                span { ((turn.ended_at - turn.started_at).num_seconds()) " s" }
                @if turn.checkpoint.is_some() { a href={ (viewed.at("changes")) "?turn=" (turn.turn) } { "Its changes" } }
            }
            @if turn.checkpoint.is_some() { details { summary { "Fork from here" } (visit.form(&viewed.at("fork"), "stack", fork)) } }
        }
    }
}

pub async fn fork(visit: Visit) -> Result<Response> {
    let task = Viewed::load(&visit).await?.id;
    let prompt = visit.text("prompt").map(Into::into);
    let new = NewFork {
        task,
        turn: visit.optional("turn")?,
        prompt,
        provider: visit.optional("provider")?,
        model: None,
    };
    go_to(&format!(
        "/tasks/{}",
        history::fork_task(visit.caller(), visit.text("request"), &new).await?.worktree_id
    ))
}
