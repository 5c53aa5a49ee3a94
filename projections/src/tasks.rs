//! Finding tasks.

use domain::{
    Aggregate, OrgId, RepoId, TaskId, WorkerId,
    task::{self, Status, Task},
};
use store::{Changes, Event, Kind, Result, Store, Table, Value};

use crate::{Projected, State, lookups::TaskOfChat};

impl Projected for Task {
    const TABLE: &'static Table = &Table {
        name: "tasks",
        columns: &[
            ("repo", Kind::Text),
            ("status", Kind::Text),
            ("archived", Kind::Int),
            ("busy_worker", Kind::Text),
        ],
        indexes: &[
            &["archived", "key"],
            &["status", "archived", "key"],
            &["repo", "archived", "key"],
            &["repo", "status", "archived", "key"],
            &["busy_worker", "key"],
        ],
    };

    fn columns(&self) -> Vec<Value> {
        let busy_worker = self.unfinished().then_some(self.worker.as_str());
        vec![
            self.repo.as_str().into(),
            self.status().to_string().into(),
            self.archived.into(),
            busy_worker.into(),
        ]
    }

    fn project_more(id: &str, event: &task::Event, _: &Event, changes: &mut Changes) {
        if let task::Event::ChatCreated { chat, .. } = event
            && let Ok(task) = id.parse()
        {
            changes.put(chat.to_string(), TaskOfChat(task));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `None` for every repository.
    pub repos: Option<Vec<RepoId>>,
    pub status: Option<Status>,
    pub include_archived: bool,
    /// Only tasks older than this one.
    pub before: Option<TaskId>,
}

/// Newest first.
pub async fn list(store: &Store, org: OrgId, filter: &Filter, limit: usize) -> Result<Vec<(TaskId, Task)>> {
    if filter.repos.as_ref().is_some_and(Vec::is_empty) {
        return Ok(vec![]);
    }
    let mut sql = String::new();
    let mut params: Vec<Value> = vec![];
    if let Some(repos) = &filter.repos {
        sql += &format!("AND repo IN ({}) ", vec!["?"; repos.len()].join(", "));
        params.extend(repos.iter().map(|repo| repo.as_str().into()));
    }
    if let Some(status) = filter.status {
        sql += "AND status = ? ";
        params.push(status.to_string().into());
    }
    if let Some(before) = filter.before {
        sql += "AND key < ? ";
        params.push(before.as_str().into());
    }
    sql += "AND archived = ? ORDER BY key DESC LIMIT ?";

    // One query for each value of `archived`, so that both read an index in order and stop at the limit.
    let mut tasks = vec![];
    for archived in [false, true].into_iter().filter(|&archived| !archived || filter.include_archived) {
        let params = [&params[..], &[archived.into(), (limit as u64).into()]].concat();
        tasks.extend(State::<Task>::select(store, org.as_str(), &sql, params).await?);
    }
    tasks.sort_by_key(|&(id, _)| std::cmp::Reverse(id));
    tasks.truncate(limit);
    Ok(tasks)
}

/// The worker's tasks that have a run, claimed or wanted, oldest first.
pub async fn agenda(store: &Store, org: OrgId, worker: WorkerId, limit: usize) -> Result<Vec<TaskId>> {
    let sql = "SELECT key FROM tasks WHERE org = ? AND busy_worker = ? ORDER BY key LIMIT ?";
    let rows =
        store.query(sql, vec![org.as_str().into(), worker.as_str().into(), (limit as u64).into()]).await?;
    let id = |row: Vec<Value>| match &row[0] {
        Value::Text(key) => key.parse().ok(),
        _ => None,
    };
    Ok(rows.into_iter().filter_map(id).collect())
}

/// How many tasks of all organisations have each status that is not final.
pub async fn unfinished_by_status(store: &Store) -> Result<Vec<(Status, i64)>> {
    let sql = "SELECT count(*) FROM tasks WHERE org IN (SELECT org FROM heads) AND status = ?";
    let mut counts = vec![];
    for &status in <Status as strum::VariantArray>::VARIANTS.iter().filter(|status| !status.is_final()) {
        let rows = store.query(sql, vec![status.to_string().into()]).await?;
        counts.push((status, rows[0][0].as_int().unwrap_or_default()));
    }
    Ok(counts)
}

/// How many of the worker's tasks have or want a slot, up to `limit`. One that waits for a person does neither.
pub async fn load(store: &Store, org: OrgId, worker: WorkerId, limit: usize) -> Result<usize> {
    let sql = "SELECT count(*) FROM (SELECT 1 FROM tasks WHERE org = ? AND busy_worker = ?
               AND status || '' NOT IN ('awaiting_input', 'awaiting_approval') ORDER BY key LIMIT ?) counted";
    let rows =
        store.query(sql, vec![org.as_str().into(), worker.as_str().into(), (limit as u64).into()]).await?;
    Ok(rows[0][0].as_int().unwrap_or_default() as usize)
}
