//! Events as a list, for a task's history and for the audit log.

use commands::history::EventView;
use domain::{TaskId, split_stream};
use maud::{Markup, html};
use serde_json::Value;

use crate::parts::{sentence, stamp};

/// `link` says where an event leads, and `chosen` is the position to mark.
pub fn list(
    events: &[EventView],
    chosen: Option<u64>,
    with_tasks: bool,
    link: impl Fn(&EventView) -> Option<String>,
) -> Markup {
    html! {
        ol.rows.card.events {
            @for event in events {
                li { a.row href=[link(event)] aria-current=[(chosen == Some(event.position)).then_some("true")] {
                    span.position { (event.position) }
                    span.grow {
                        strong title=(event.kind) { (words(&event.kind)) }
                        @if event.data.get("anyway") == Some(&Value::Bool(true)) { " " span.badge.warn { "Anyway" } }
                        @if let Some(text) = &event.text { span.line { (text) } }
                        @for call in event.data.get("calls").and_then(Value::as_array).into_iter().flatten().take(8) { (traced(call)) }
                        span.muted.excerpt {
                            (stamp(event.at)) " · " (event.actor)
                            @if let Some(name) = &event.token_name { " with the token " (name) } @else if event.user_id.is_some() { " via " (event.via) }
                            @if let Some(task) = task_of(event).filter(|_| with_tasks) { " · " (task) }
                            @if let Some(tool) = event.tool { " · " (tool) }
                        }
                    }
                } }
            }
        }
    }
}

pub fn task_of(event: &EventView) -> Option<TaskId> {
    split_stream(&event.stream).1.parse().ok()
}

fn traced(call: &Value) -> Markup {
    html! {
        span.line {
            (call["count"]) " × " (call["tool"].as_str().unwrap_or("another request"))
            @if let Some(code) = call["code"].as_str() { " " span.minus { "refused: " (code) } }
        }
    }
}

/// `TaskCreated` as `Task created`.
fn words(kind: &str) -> String {
    let spaced: String = kind
        .chars()
        .flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_lowercase()))
        .collect();
    sentence(spaced.trim_start()).replace("Pr ", "Pull request ")
}
