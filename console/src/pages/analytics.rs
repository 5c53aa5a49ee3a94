//! Figures and charts of what agents did.

use axum::response::Response;
use chrono::{Days, NaiveDate};
use commands::{
    Result,
    history::{self, Dimension, Figures, Group, StatsQuery},
};
use maud::html;

use super::{chart, tasks::repo_names};
use crate::{
    layout::page,
    parts::{empty, field, number, select, select_any, table},
    visit::Visit,
};

pub async fn show(visit: Visit) -> Result<Response> {
    let caller = visit.caller();
    let days = visit.optional::<u64>("days")?.unwrap_or(30).clamp(2, 366);
    let since = commands::now().date_naive() - Days::new(days - 1);
    let (repo, by) = (visit.optional("repo")?, visit.optional("by")?.unwrap_or(Dimension::Repo));
    let query = |by| StatsQuery { by: vec![by], repo, member: None, since: Some(since), until: None };
    let (daily, grouped) =
        (history::stats(caller, &query(Dimension::Day)).await?, history::stats(caller, &query(by)).await?);
    let (total, repos) = (&daily.total, repo_names(caller).await?);
    let dates: Vec<_> = since.iter_days().take(days as usize).collect();
    let outcomes = series(&dates, &daily.groups, |day| [day.done, day.limit, day.failed, day.cancelled]);
    let tokens = series(&dates, &daily.groups, |day| [day.input_tokens, day.output_tokens]);
    let periods = [(7, "Last 7 days"), (30, "Last 30 days"), (90, "Last 90 days"), (365, "Last year")];
    let dimensions = [("repo", "Repository"), ("member", "Member"), ("agent", "Agent"), ("model", "Model")];

    let content = html! {
        h1 { "Analytics" }
        form.filters data-auto {
            (field("Period (UTC)", select("days", &days.to_string(), periods)))
            (field("Repository", select_any("repo", visit.get("repo"), "All repositories", &repos)))
            (field("Table by", select("by", visit.get("by"), dimensions)))
            noscript { button { "Show" } }
        }
        @if daily.groups.is_empty() {
            (empty("Nothing happened in this period", html! { a href="/new" { "Start a task" } ", or choose a longer period." }))
        } @else {
            dl.figures { @for (name, value) in NAMES.iter().zip(figures(total)) { .card { dt { (name) } dd { (value) } } } }
            .split {
                (chart::bars("Turns", [("Done", "good"), ("Limit", "warn"), ("Failed", "bad"), ("Cancelled", "plain")], &outcomes))
                (chart::bars("Tokens", [("Input", "busy"), ("Output", "merged")], &tokens))
            }
            .card.numbers {
                (table(&[&[""], &NAMES[..]].concat(), html! {
                    @for group in &grouped.groups {
                        tr { th scope="row" { (name(group)) } @for value in figures(&group.figures) { td { (value) } } }
                    }
                }))
            }
            p.muted { "Cost is only what agents reported, which they did for " (number(total.costed_turns)) " of " (number(total.turns)) " turns." }
        }
    };
    page(&visit, "Analytics", content).await
}

const NAMES: [&str; 8] =
    ["Tasks", "Turns", "Tool calls", "Tokens", "Cost", "Merged", "Merge rate", "Time to merge"];

fn figures(of: &Figures) -> [String; 8] {
    let known = |value: Option<String>| value.unwrap_or_else(|| "–".into());
    [
        number(of.tasks),
        number(of.turns),
        number(of.tool_calls),
        number(of.input_tokens.saturating_add(of.output_tokens)),
        known(of.cost_usd.map(|cost| format!("${cost:.2}"))),
        number(of.merged),
        known(of.merge_rate.map(|rate| format!("{:.0}%", rate * 100.0))),
        known(of.seconds_to_merge.map(|seconds| match seconds {
            ..120.0 => format!("{seconds:.0} s"),
            ..7200.0 => format!("{:.0} min", seconds / 60.0),
            _ => format!("{:.1} h", seconds / 3600.0),
        })),
    ]
}

fn name(group: &Group) -> &str {
    [&group.repo, &group.member, &group.agent, &group.model]
        .into_iter()
        .flatten()
        .find(|name| !name.is_empty())
        .map_or("Not known", |name| name)
}

/// With zeros for the days on which nothing happened.
fn series<const N: usize>(
    dates: &[NaiveDate],
    groups: &[Group],
    values: impl Fn(&Figures) -> [i64; N],
) -> Vec<(NaiveDate, [i64; N])> {
    let on = |date: NaiveDate| {
        let day = Some(date.to_string());
        groups.iter().find(|group| group.day == day).map_or([0; N], |group| values(&group.figures))
    };
    dates.iter().map(|&date| (date, on(date))).collect()
}
