//! `rivetd stats`

use anyhow::Result;
use chrono::NaiveDate;
use commands::{
    admin::members,
    history::{self, Dimension, Figures, Group, Stats, StatsQuery},
};

use super::{
    out::{joined, table},
    repo,
};
use crate::context::Context;

/// Count tasks, turns, tokens, cost and merges
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rivetd stats --by repo,agent --since 30d\n  rivetd stats --by day --csv > days.csv"
)]
pub struct Args {
    /// Break the total down by any of: day, repo, member, agent, model
    #[arg(long, alias = "group-by", value_delimiter = ',', value_name = "DIMENSION", value_parser = dimension)]
    by: Vec<Dimension>,
    /// Only this repository
    #[arg(long)]
    repo: Option<String>,
    /// Only tasks that this member created
    #[arg(long, alias = "user", value_name = "EMAIL")]
    member: Option<String>,
    /// The first day, in UTC, or how long ago (30d)
    #[arg(long, value_name = "DAY", value_parser = history::day)]
    since: Option<NaiveDate>,
    /// The last day
    #[arg(long, value_name = "DAY", value_parser = history::day)]
    until: Option<NaiveDate>,
    /// Print CSV
    #[arg(long)]
    csv: bool,
}

const CSV_FIGURES: [&str; 16] = [
    "tasks",
    "turns",
    "done",
    "limit",
    "failed",
    "cancelled",
    "inputTokens",
    "outputTokens",
    "costUsd",
    "costedTurns",
    "toolCalls",
    "durationSeconds",
    "pullRequests",
    "merged",
    "mergeRate",
    "secondsToMerge",
];

pub async fn run(Args { by, repo, member, since, until, csv }: Args, context: &Context) -> Result<()> {
    anyhow::ensure!(!(csv && context.out.json), "choose either --csv or --json");
    let caller = &context.operator(None).await?;
    let mut query =
        StatsQuery { by, repo: repo::resolve_given(caller, repo).await?, member: None, since, until };
    if let Some(member) = member {
        query.member = Some(members::resolve_past(caller, &member).await?);
    }
    let stats = history::stats(caller, &query).await?;
    match csv {
        true => context.out.stream(&as_csv(&stats, &query.by)?),
        false => context.out.show(&stats, || as_table(&stats, &query.by)),
    }
}

fn dimension(text: &str) -> Result<Dimension, &'static str> {
    text.trim().parse().map_err(|_| "expected day, repo, member, agent or model")
}

fn label(group: &Group, dimension: Dimension) -> Option<&str> {
    match dimension {
        Dimension::Day => &group.day,
        Dimension::Repo => &group.repo,
        Dimension::Member => &group.member,
        Dimension::Agent => &group.agent,
        Dimension::Model => &group.model,
    }
    .as_deref()
}

fn as_table(stats: &Stats, by: &[Dimension]) -> String {
    let row = |name: String, figures: &Figures| {
        let known = |text: Option<String>| text.unwrap_or("-".into());
        let span = |seconds: f64| {
            let unit = if seconds >= 3600.0 { 60 } else { 1 };
            humantime::format_duration(std::time::Duration::from_secs(seconds as u64 / unit * unit))
                .to_string()
        };
        let partly = if figures.costed_turns < figures.turns { "+" } else { "" };
        [
            name,
            figures.tasks.to_string(),
            figures.turns.to_string(),
            format!("{}/{}/{}/{}", figures.done, figures.limit, figures.failed, figures.cancelled),
            format!("{}/{}", figures.input_tokens, figures.output_tokens),
            known(figures.cost_usd.map(|cost| format!("${cost:.2}{partly}"))),
            figures.tool_calls.to_string(),
            span(figures.duration_seconds),
            format!("{}/{}", figures.merged, figures.pull_requests),
            known(figures.merge_rate.map(|rate| format!("{:.0}%", rate * 100.0))),
            known(figures.seconds_to_merge.map(span)),
        ]
    };
    let name = |group| joined(by.iter().map(|&dimension| label(group, dimension).unwrap_or("unknown")));
    let rows = stats.groups.iter().map(|group| row(name(group), &group.figures));
    let first = joined(by).to_uppercase();
    #[rustfmt::skip]
    let header = [
        &first, "TASKS", "TURNS", "DONE/LIMIT/FAILED/CANCELLED", "TOKENS IN/OUT", "COST", "TOOL CALLS", "TIME",
        "MERGED/PRS", "RATE", "TO MERGE",
    ];
    table("figures", header, rows.chain([row("total".into(), &stats.total)]))
}

/// Without dimensions, the one row is the total. What is not known is an empty cell.
fn as_csv(stats: &Stats, by: &[Dimension]) -> Result<String> {
    let mut csv = csv::Writer::from_writer(vec![]);
    csv.write_record(by.iter().map(Dimension::to_string).chain(CSV_FIGURES.map(String::from)))?;
    let labels = |group| by.iter().map(|&each| inert(label(group, each).unwrap_or_default())).collect();
    let rows = stats.groups.iter().map(|group| (labels(group), &group.figures));
    for (labels, figures) in rows.chain(by.is_empty().then_some((Vec::new(), &stats.total))) {
        let figures = serde_json::to_value(figures)?;
        let numbers = CSV_FIGURES.map(|name| figures.get(name).map(ToString::to_string).unwrap_or_default());
        csv.write_record(labels.into_iter().chain(numbers))?;
    }
    Ok(String::from_utf8(csv.into_inner()?)?)
}

/// A spreadsheet runs a cell that starts like a formula. Where its separator is the semicolon, it also starts a
/// cell after each of those.
fn inert(text: &str) -> String {
    let cell = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        let formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        format!("{}{part}", if formula { "'" } else { "" })
    };
    text.split_inclusive([';', '\t', '\r', '\n']).map(cell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_starts_like_a_formula() {
        let cases =
            [("=1+1", "'=1+1"), (" @x", "' @x"), ("a;-1", "a;'-1"), ("dev@example.com", "dev@example.com")];
        cases.iter().for_each(|(text, safe)| assert_eq!(inert(text), *safe));
    }
}
