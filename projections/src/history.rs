//! The views behind audit, search, analytics and retention.

use std::any::TypeId;

use domain::{
    Aggregate, OrgId, TaskId, Time,
    erasure::{Erasure, Holder},
    pull_request::PullRequest,
    split_stream,
    task::{self, Task},
    transcript::{self, Transcript},
};
use serde::{Deserialize, Serialize};
use store::{Changes, Dialect, Event, Kind, Projector, Result, Rows, Searchable, Store, Table, Value, View};

use crate::{
    EachAggregate, Projected, State,
    audit::{self, Facet},
    decode, each_aggregate, stats,
};

pub(crate) struct History;

impl Projector for History {
    fn name(&self) -> &'static str {
        "history"
    }

    fn version(&self) -> u32 {
        1
    }

    fn tables(&self) -> Vec<&'static Table> {
        [audit::TABLES, stats::TABLES, &[Fork::TABLE, Archived::TABLE]].concat()
    }

    fn project(&self, event: &Event, changes: &mut Changes) {
        if audit::OUTPUT.contains(&event.kind.as_str()) {
            return;
        }
        audit::project(event, changes);
        let (category, id) = split_stream(&event.stream);
        match category {
            Task::CATEGORY => {
                if let (Ok(id), Ok(decoded)) = (id.parse(), decode(event)) {
                    project_task(id, &decoded, event, changes);
                    stats::project_task(id, decoded, event, changes);
                }
            }
            PullRequest::CATEGORY => stats::project_pull(id, event, changes),
            _ if event.kind == store::TEXT_ERASED => stats::erase(id, changes),
            _ => {}
        }
    }

    fn sql_views(&self, dialect: Dialect) -> Vec<(&'static str, String)> {
        stats::sql_views(dialect)
    }

    fn search_version(&self) -> u32 {
        2
    }

    fn searchable_streams(&self) -> &'static str {
        Transcript::CATEGORY
    }

    fn searchable(&self, event: &Event, rows: &mut Rows) -> Option<Searchable> {
        let (Transcript::CATEGORY, task) = split_stream(&event.stream) else { return None };
        let (_, text) = decode::<transcript::Event>(event).ok()?.into_entry();
        let repo = rows.get::<State<Task>>(task)?.into_state().ok()??.repo;
        Some(Searchable { text, tags: vec![repo.to_string(), task.into()] })
    }
}

fn project_task(id: TaskId, event: &task::Event, stored: &Event, changes: &mut Changes) {
    match *event {
        task::Event::TaskForked { from, .. } => {
            changes.put(format!("{from}:{id}"), Fork(id));
            audit::mark(&Facet::Task(from), stored.position, changes);
        }
        task::Event::TaskArchived {} => changes.put(id.to_string(), Archived { task: id, at: stored.time }),
        task::Event::TaskRestored {} | task::Event::TaskErased {} => {
            changes.delete::<Archived>(id.to_string())
        }
        _ => {}
    }
}

/// Whether its streams are named after tasks.
pub(crate) fn is_of_tasks<A: Aggregate>() -> bool {
    TypeId::of::<A::Id>() == TypeId::of::<TaskId>()
}

/// Every stream that is named after the task, whether or not it has events.
pub fn streams_of(task: TaskId) -> Vec<String> {
    struct Streams(TaskId, Vec<String>);
    impl EachAggregate for Streams {
        fn visit<A: Projected>(&mut self) {
            self.1.extend(is_of_tasks::<A>().then(|| format!("{}-{}", A::CATEGORY, self.0)));
        }
    }

    let mut streams = Streams(task, vec![]);
    each_aggregate(&mut streams);
    streams.1
}

/// Keyed by the original's id and then the fork's.
#[derive(Serialize, Deserialize)]
struct Fork(TaskId);

impl View for Fork {
    const TABLE: &'static Table = &Table { name: "forks", columns: &[], indexes: &[] };
}

pub async fn forks_of(store: &Store, org: OrgId, task: TaskId) -> Result<Vec<TaskId>> {
    let params = vec![format!("{task}:").into(), format!("{task};").into()];
    let forks = store.select::<Fork>(org.as_str(), "AND key > ? AND key < ? ORDER BY key", params).await?;
    Ok(forks.into_iter().map(|Fork(id)| id).collect())
}

/// An archived task that still has its text.
#[derive(Serialize, Deserialize)]
pub struct Archived {
    pub task: TaskId,
    pub at: Time,
}

impl View for Archived {
    const TABLE: &'static Table =
        &Table { name: "archivals", columns: &[("archived_at", Kind::Int)], indexes: &[&["archived_at"]] };

    fn columns(&self) -> Vec<Value> {
        vec![self.at.timestamp_millis().into()]
    }
}

/// Longest archived first.
pub async fn archived_before(store: &Store, org: OrgId, time: Time, limit: usize) -> Result<Vec<Archived>> {
    let params = vec![time.timestamp_millis().into(), limit.into()];
    store.select(org.as_str(), "AND archived_at < ? ORDER BY archived_at LIMIT ?", params).await
}

impl Projected for Erasure {
    /// `waits_for` is `store` or a worker's id.
    const TABLE: &'static Table =
        &Table { name: "erasures", columns: &[("waits_for", Kind::Text)], indexes: &[&["waits_for", "key"]] };

    fn columns(&self) -> Vec<Value> {
        let name = self.waiting.first().map(|&holder| match self.worker {
            Some(worker) if holder == Holder::Worker => worker.to_string(),
            _ => holder.to_string(),
        });
        vec![name.into()]
    }
}

/// The ids of all streams in which an intent waits for its outcome.
pub async fn unfinished(store: &Store, org: OrgId) -> Result<std::collections::BTreeSet<String>> {
    struct Queries(Vec<String>);
    impl EachAggregate for Queries {
        fn visit<A: Projected>(&mut self) {
            if A::TABLE.columns.iter().any(|(name, _)| *name == "unfinished") {
                self.0.push(format!("SELECT key FROM {} WHERE org = ? AND unfinished = 1", A::TABLE.name));
            }
        }
    }

    let mut queries = Queries(vec![
        "SELECT key FROM tasks WHERE org = ? AND busy_worker IS NOT NULL".into(),
        "SELECT key FROM linear_milestones WHERE org = ? AND unreported = 1".into(),
    ]);
    each_aggregate(&mut queries);
    let mut ids = std::collections::BTreeSet::new();
    for sql in queries.0 {
        let rows = store.query(&sql, vec![org.as_str().into()]).await?;
        ids.extend(rows.iter().filter_map(|row| row[0].as_text().map(String::from)));
    }
    Ok(ids)
}
