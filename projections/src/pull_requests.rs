//! Drafts, operations and pull requests, and finding the open ones.

use domain::{
    Aggregate, OrgId, RepoId, Sha, TaskId, Time,
    candidate::Candidate,
    draft::Draft,
    publication::{Publication, receipt::OperationReceipt},
    pull_request::{self, PullRequest, numbers::Numbers},
};
use store::{Kind, Store, Table, Value};

use crate::{Projected, state::projected};

projected!(Draft, "drafts");
projected!(Publication, "publications", unfinished);
projected!(OperationReceipt, "operations");
projected!(Candidate, "candidates", unfinished);
projected!(Numbers, "pull_request_numbers");

impl Projected for PullRequest {
    const TABLE: &'static Table = &Table {
        name: "pull_requests",
        columns: &[
            ("unfinished", Kind::Int),
            ("repo", Kind::Text),
            ("number", Kind::Int),
            ("head", Kind::Text),
            ("is_open", Kind::Int),
            ("updated", Kind::Int),
        ],
        indexes: &[
            &["unfinished"],
            &["repo", "number"],
            &["head"],
            &["is_open", "updated"],
            &["is_open", "key"],
        ],
    };

    fn columns(&self) -> Vec<Value> {
        vec![
            self.unfinished().into(),
            self.repo.as_str().into(),
            self.number.into(),
            self.head.as_str().into(),
            (self.state == pull_request::State::Open).into(),
            self.updated_at.timestamp().into(),
        ]
    }
}

/// Which tasks' pull requests are wanted.
pub enum Wanted {
    Numbered(RepoId, u64),
    WithHead(RepoId, Sha),
    /// Open, the most recently changed first.
    ChangedSince(Time),
    /// Open, in the order of the tasks' ids.
    OpenAfter(Option<TaskId>),
}

pub async fn tasks(store: &Store, org: OrgId, wanted: Wanted, limit: usize) -> store::Result<Vec<TaskId>> {
    let (rest, params): (_, Vec<Value>) = match wanted {
        Wanted::Numbered(repo, number) => {
            ("repo = ? AND number = ?", vec![repo.as_str().into(), number.into()])
        }
        Wanted::WithHead(repo, head) => {
            ("head = ? AND repo = ?", vec![head.as_str().into(), repo.as_str().into()])
        }
        Wanted::ChangedSince(time) => {
            ("is_open = 1 AND updated >= ? ORDER BY updated DESC", vec![time.timestamp().into()])
        }
        Wanted::OpenAfter(task) => {
            ("is_open = 1 AND key > ? ORDER BY key", vec![task.as_ref().map_or("", TaskId::as_str).into()])
        }
    };
    keys::<PullRequest>(store, org, &format!("{rest} LIMIT {limit}"), params).await
}

/// The tasks in which an intent of this kind has no outcome yet.
pub async fn unfinished<A: Projected<Id = TaskId>>(store: &Store, org: OrgId) -> store::Result<Vec<TaskId>> {
    keys::<A>(store, org, "unfinished = 1", vec![]).await
}

async fn keys<A: Projected>(
    store: &Store,
    org: OrgId,
    rest: &str,
    mut params: Vec<Value>,
) -> store::Result<Vec<TaskId>> {
    params.insert(0, org.as_str().into());
    let rows =
        store.query(&format!("SELECT key FROM {} WHERE org = ? AND {rest}", A::TABLE.name), params).await?;
    Ok(rows.iter().filter_map(|row| row.first()?.as_text()?.parse().ok()).collect())
}
