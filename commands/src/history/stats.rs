//! Figures about tasks, turns and pull requests.

use std::collections::HashMap;

use chrono::NaiveDate;
use domain::{Failure, RepoId, UserId, member::Member, repo::Repo};
use projections::stats::{Dimension, Filter, Measures};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    Caller, OrFail, Result,
    fit::{BUDGET, Room, json_len},
};

#[derive(Clone, Debug, Default)]
pub struct StatsQuery {
    pub by: Vec<Dimension>,
    pub repo: Option<RepoId>,
    pub member: Option<UserId>,
    /// Both days are included, and are those of UTC.
    pub since: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Stats {
    pub total: Figures,
    /// One for each combination of the dimensions that were asked for.
    pub groups: Vec<Group>,
    /// Groups were left out to fit. `total` still counts them.
    pub truncated: bool,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_id: Option<String>,
    /// The email address of the member who created the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Absent where it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub tasks: i64,
    pub turns: i64,
    /// Turns with this outcome, like the next three.
    pub done: i64,
    pub limit: i64,
    pub failed: i64,
    pub cancelled: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    /// Of the turns in `costedTurns`. Absent if no agent reported a cost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    pub costed_turns: i64,
    pub tool_calls: i64,
    /// Of all turns together.
    pub duration_seconds: f64,
    pub pull_requests: i64,
    /// Of those pull requests, whenever it happened.
    pub merged: i64,
    /// From 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_rate: Option<f64>,
    /// The mean, from opening.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_to_merge: Option<f64>,
}

pub async fn stats(caller: &Caller, query: &StatsQuery) -> Result<Stats> {
    let &StatsQuery { repo, member, since, until, .. } = query;
    let filter = Filter { repos: caller.visible_repos(repo).await?, member, since, until };
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Failure::invalid("since is after until"));
    }
    let mut by = vec![];
    query.by.iter().for_each(|each| by.extend((!by.contains(each)).then_some(*each)));
    let sums = projections::stats::sums(&caller.app.store, caller.org, &filter, &by).await.or_fail()?;

    let mut names = HashMap::new();
    if by.contains(&Dimension::Repo) {
        let repos = caller.all::<Repo>().await?.into_iter();
        names.extend(repos.map(|(id, repo)| (id.to_string(), repo.settings.name)));
    }
    if by.contains(&Dimension::Member) {
        let members = caller.all::<Member>().await?.into_iter();
        names.extend(members.map(|(id, member)| (id.to_string(), member.email)));
    }
    let (mut total, mut groups) = (Measures::default(), vec![]);
    for (values, measures) in sums {
        total.add(1, &measures);
        let mut group = Group { figures: measures.into(), ..Group::default() };
        for (dimension, value) in by.iter().zip(values) {
            let name = value.as_ref().and_then(|id| names.get(id)).cloned();
            match dimension {
                Dimension::Day => group.day = value,
                Dimension::Repo => (group.repo, group.repo_id) = (name, value),
                Dimension::Member => (group.member, group.member_id) = (name, value),
                Dimension::Agent => group.agent = value,
                Dimension::Model => group.model = value,
            }
        }
        groups.extend((!by.is_empty()).then_some(group));
    }
    Ok(Stats { total: total.into(), groups, truncated: false })
}

impl Stats {
    /// Keeps the last groups, which by day are the latest.
    pub fn fit(mut self) -> Self {
        self.groups.reverse();
        self.truncated = Room(BUDGET - json_len(&self.total)).keep(&mut self.groups);
        self.groups.reverse();
        self
    }
}

impl From<Measures> for Figures {
    fn from(sums: Measures) -> Self {
        let ratio = |part: i64, whole: i64| (whole > 0).then(|| part as f64 / whole as f64);
        Self {
            tasks: sums.tasks,
            turns: sums.turns,
            done: sums.done,
            limit: sums.limited,
            failed: sums.failed,
            cancelled: sums.cancelled,
            input_tokens: sums.input_tokens,
            output_tokens: sums.output_tokens,
            cost_usd: (sums.costed_turns > 0).then(|| sums.cost_micros as f64 / 1e6),
            costed_turns: sums.costed_turns,
            tool_calls: sums.tool_calls,
            duration_seconds: sums.duration_ms as f64 / 1e3,
            pull_requests: sums.pull_requests,
            merged: sums.merged,
            merge_rate: ratio(sums.merged, sums.pull_requests),
            seconds_to_merge: ratio(sums.merge_ms, sums.merged * 1000),
        }
    }
}
