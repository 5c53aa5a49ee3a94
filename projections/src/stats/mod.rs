//! Analytics: a row for each task, one for each turn, and their sums by day, repository, member, agent and model.
//!
//! A query adds up the sums, so its cost follows the number of days and not that of events.

mod tally;
mod views;

use chrono::NaiveDate;
use domain::{
    ChatId, Name, OrgId, RepoId, Sha, TaskId, Time, UserId,
    task::{Outcome, Usage},
};
use serde::{Deserialize, Serialize};
use store::{Kind, Result, Store, Table, Value, View};
pub(crate) use tally::{erase, project_pull, project_task};
pub(crate) use views::sql_views;

pub(crate) const TABLES: &[&Table] = &[tally::Tally::TABLE, Turn::TABLE, Daily::TABLE];

macro_rules! measures {
    ($($name:ident),*) => {
        /// What can be added up.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        pub struct Measures { $(pub $name: i64),* }

        const MEASURES: &[&str] = &[$(stringify!($name)),*];

        const DAILY_COLUMNS: &[(&str, Kind)] = &[
            ("day", Kind::Text), ("repo", Kind::Text), ("member", Kind::Text), ("agent", Kind::Text),
            ("model", Kind::Text), $((stringify!($name), Kind::Int)),*
        ];

        impl Measures {
            pub fn add(&mut self, times: i64, more: &Self) {
                $(self.$name = self.$name.wrapping_add(more.$name.wrapping_mul(times));)*
            }

            fn values(&self) -> Vec<Value> {
                vec![$(self.$name.into()),*]
            }

            fn read(values: &[Value]) -> Self {
                let mut values = values.iter();
                Self { $($name: values.next().and_then(Value::as_int).unwrap_or(0)),* }
            }
        }
    };
}

measures! {
    tasks, turns, done, limited, failed, cancelled, input_tokens, output_tokens, cost_micros, costed_turns,
    tool_calls, duration_ms, pull_requests, merged, merge_ms
}

/// The part of a row's key that differs within one task. Days are those of UTC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Slot {
    day: NaiveDate,
    agent: Name,
    model: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Daily {
    repo: RepoId,
    member: UserId,
    slot: Slot,
    measures: Measures,
}

impl View for Daily {
    const TABLE: &'static Table = &Table { name: "daily_stats", columns: DAILY_COLUMNS, indexes: &[] };

    fn columns(&self) -> Vec<Value> {
        let Slot { day, agent, model } = &self.slot;
        let key = [day.to_string().into(), self.repo.as_str().into(), self.member.as_str().into()];
        let agent = [agent.as_str().into(), model.clone().into()];
        key.into_iter().chain(agent).chain(self.measures.values()).collect()
    }
}

/// A run that has ended. A task's turns count from 1, across its conversations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub task: TaskId,
    pub number: u32,
    pub chat: ChatId,
    pub agent: Name,
    pub model: Option<String>,
    pub outcome: Outcome,
    pub usage: Usage,
    pub checkpoint: Option<Sha>,
    pub started_at: Time,
    pub ended_at: Time,
    /// Of the event that ended it.
    pub position: u64,
}

impl View for Turn {
    const TABLE: &'static Table = &Table {
        name: "turn_stats",
        columns: &[
            ("task", Kind::Text),
            ("turn", Kind::Int),
            ("chat", Kind::Text),
            ("agent", Kind::Text),
            ("model", Kind::Text),
            ("outcome", Kind::Text),
            ("started_ms", Kind::Int),
            ("ended_ms", Kind::Int),
            ("input_tokens", Kind::Int),
            ("output_tokens", Kind::Int),
            ("cost_micros", Kind::Int),
            ("tool_calls", Kind::Int),
        ],
        indexes: &[],
    };

    fn columns(&self) -> Vec<Value> {
        vec![
            self.task.as_str().into(),
            self.number.into(),
            self.chat.as_str().into(),
            self.agent.as_str().into(),
            self.model.clone().into(),
            self.outcome.to_string().into(),
            self.started_at.timestamp_millis().into(),
            self.ended_at.timestamp_millis().into(),
            self.usage.input_tokens.into(),
            self.usage.output_tokens.into(),
            self.usage.cost_micros.into(),
            self.usage.tool_calls.into(),
        ]
    }
}

fn turn_key(task: &str, number: u32) -> String {
    format!("{task}:{number:010}")
}

/// The last `limit` turns up to number `last`, oldest first.
pub async fn turns(store: &Store, org: OrgId, task: TaskId, last: u32, limit: usize) -> Result<Vec<Turn>> {
    let params = vec![turn_key(task.as_str(), 1).into(), turn_key(task.as_str(), last).into(), limit.into()];
    let rest = "AND key >= ? AND key <= ? ORDER BY key DESC LIMIT ?";
    let mut turns: Vec<Turn> = store.select(org.as_str(), rest, params).await?;
    turns.reverse();
    Ok(turns)
}

#[derive(
    Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Dimension {
    Day,
    Repo,
    Member,
    Agent,
    Model,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `None` for every repository.
    pub repos: Option<Vec<RepoId>>,
    pub member: Option<UserId>,
    pub since: Option<NaiveDate>,
    pub until: Option<NaiveDate>,
}

/// For each group, in order, its value of each dimension and its sums.
pub async fn sums(
    store: &Store,
    org: OrgId,
    filter: &Filter,
    by: &[Dimension],
) -> Result<Vec<(Vec<Option<String>>, Measures)>> {
    let names: Vec<_> = by.iter().map(Dimension::to_string).collect();
    let sums = MEASURES.iter().map(|name| format!("CAST(sum({name}) AS BIGINT)"));
    let columns: Vec<_> = names.iter().cloned().chain(sums).collect();
    let mut sql = format!("SELECT {} FROM daily_stats WHERE org = ?", columns.join(", "));
    let mut params: Vec<Value> = vec![org.as_str().into()];
    // A key starts with its day and a colon.
    let conditions = [
        ("key > ?", filter.since.map(|day| day.to_string())),
        ("key < ?", filter.until.map(|day| format!("{day};"))),
        ("member = ?", filter.member.map(|member| member.to_string())),
    ];
    for (condition, value) in conditions.into_iter().filter(|(_, value)| value.is_some()) {
        sql += &format!(" AND {condition}");
        params.push(value.into());
    }
    if let Some(repos) = &filter.repos {
        sql += &format!(" AND repo IN (NULL{})", ", ?".repeat(repos.len()));
        params.extend(repos.iter().map(|repo| repo.as_str().into()));
    }
    if !by.is_empty() {
        sql += &format!(" GROUP BY {}", names.join(", "));
    }
    let group = |row: Vec<Value>| {
        let (values, sums) = row.split_at(by.len());
        (values.iter().map(|value| value.as_text().map(String::from)).collect(), Measures::read(sums))
    };
    let mut groups: Vec<(Vec<_>, _)> = store.query(&sql, params).await?.into_iter().map(group).collect();
    groups.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(groups)
}
