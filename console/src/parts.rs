//! Small pieces that many pages use.

use std::fmt::Display;

use domain::{Failure, Sha, Time};
use maud::{Markup, html};

/// A state such as `awaiting_input`, in words and in its colour.
pub fn badge(state: impl Display) -> Markup {
    let state = state.to_string().to_lowercase();
    let tone = match state.as_str() {
        "done" | "success" | "approved" | "online" | "active" | "connected" | "added" | "open" | "intact" => {
            "good"
        }
        "failed" | "failure" | "changes_requested" | "deleted" | "damaged" | "offline" | "suspended" => "bad",
        "awaiting_input" | "awaiting_approval" | "limit" | "missing" | "expired" | "draining" => "warn",
        "running" | "preparing" | "pending" | "merging" => "busy",
        "merged" => "merged",
        _ => "plain",
    };
    html! { span.badge.(tone) { (sentence(&state.replace('_', " "))) } }
}

pub fn sentence(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

pub fn problem(failure: &Failure) -> Markup {
    html! { .notice.bad.failure role="alert" { (sentence(&failure.message)) @if let Some(hint) = &failure.hint { p.muted { (hint) } } } }
}

/// Says what to do next.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { h2 { (title) } p.muted { (advice) } } }
}

pub fn tabs(label: &str, current: &str, tabs: impl IntoIterator<Item = (String, &'static str)>) -> Markup {
    html! {
        nav.tabs aria-label=(label) {
            @for (href, label) in tabs { a href=(href) aria-current=[(href == current).then_some("page")] { (label) } }
        }
    }
}

pub fn table(header: &[&str], rows: Markup) -> Markup {
    html! { .scroll { table { thead { tr { @for name in header { th scope="col" { (name) } } } } tbody { (rows) } } } }
}

pub fn field(label: &str, control: Markup) -> Markup {
    html! { label.field { span { (label) } (control) } }
}

pub fn select(
    name: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (impl Display, impl Display)>,
) -> Markup {
    html! {
        select name=(name) {
            @for (value, label) in options { option value=(value) selected[value.to_string() == chosen] { (label) } }
        }
    }
}

/// As [`select`], with a first option that stands for no choice.
pub fn select_any(
    name: &str,
    chosen: &str,
    any: &str,
    options: impl IntoIterator<Item = (impl Display, impl Display)>,
) -> Markup {
    let options = options.into_iter().map(|(value, label)| (value.to_string(), label.to_string()));
    select(name, chosen, [(String::new(), any.into())].into_iter().chain(options))
}

pub fn checkbox(name: &str, value: impl Display, checked: bool, label: Markup) -> Markup {
    html! { label.check { input type="checkbox" name=(name) value=(value) checked[checked]; span { (label) } } }
}

pub fn hidden(name: &str, value: impl Display) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

/// With it, a form that is sent twice does its work once.
pub fn request_id() -> Markup {
    hidden("request", uuid::Uuid::new_v4())
}

pub fn copyable(text: &str) -> Markup {
    html! { .copyable { pre { (text) } button type="button" data-copy { "Copy" } } }
}

/// A link only if it leads to a web page: the address may come from a forge, or from an agent.
pub fn outside(url: &str, label: impl Display) -> Markup {
    html! { @if is_web(url) { a href=(url) rel="noreferrer" { (label) } } @else { (label) } }
}

pub fn is_web(url: &str) -> bool {
    url::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

pub fn ago(time: Time) -> Markup {
    let age = commands::now() - time;
    let words = match age.num_minutes() {
        0 => "just now".into(),
        minutes @ 1..60 => format!("{minutes} min ago"),
        60..1440 => format!("{} h ago", age.num_hours()),
        _ => time.format("%-d %b %Y").to_string(),
    };
    html! { time datetime=(time.to_rfc3339()) title=(stamp(time)) { (words) } }
}

pub fn stamp(time: Time) -> impl Display {
    time.format("%Y-%m-%d %H:%M:%S UTC")
}

pub fn short(sha: Sha) -> Markup {
    html! { code title=(sha) { (sha.as_str()[..10]) } }
}

/// `1,234`, or from 100,000 on `123k` and `1.2M`.
pub fn number(value: i64) -> String {
    match value {
        ..1000 => value.to_string(),
        1000..100_000 => format!("{},{:03}", value / 1000, value % 1000),
        100_000..1_000_000 => format!("{}k", value / 1000),
        _ => format!("{:.1}M", value as f64 / 1e6),
    }
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", number(count as i64), if count == 1 { "" } else { "s" })
}
