//! Finding the comments of a task's discussion. The rows hold only revisions: the text stays in the log.

use domain::{
    OrgId, TaskId, Time,
    discussion::{self, Delivery, Discussion, Standing},
};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Kind, Result, Store, Table, Value, View};
use uuid::Uuid;

use crate::state::projected;

pub(crate) const TABLES: &[&Table] = &[Comment::TABLE];

projected!(Discussion, "discussions", unfinished, project);

#[derive(Debug, Serialize, Deserialize)]
pub struct Comment {
    task: String,
    pub id: Uuid,
    pub at: Time,
    /// Sorts by the time of writing. It is also the cursor of a page.
    pub place: String,
    /// The revision of the event that has its latest words.
    pub words: u64,
    pub standing: Standing,
}

impl View for Comment {
    const TABLE: &'static Table = &Table {
        name: "comments",
        columns: &[("task", Kind::Text), ("place", Kind::Text)],
        indexes: &[&["task", "place"]],
    };

    fn columns(&self) -> Vec<Value> {
        vec![(&self.task).into(), (self.standing != Standing::Withdrawn).then_some(&self.place).into()]
    }
}

fn project(task: &str, event: &discussion::Event, stored: &Event, changes: &mut Changes) {
    use discussion::Event::*;

    let (standing, written_at) = match *event {
        CommentPosted { for_issue, .. } => {
            (Standing::Ours(for_issue.then_some(Delivery::Pending)), Some(stored.time))
        }
        CommentReceived { written_at, changed_at, .. } => (Standing::Theirs(changed_at), Some(written_at)),
        CommentDelivered { .. } => (Standing::Ours(Some(Delivery::Delivered)), None),
        CommentDeliveryFailed { .. } => (Standing::Ours(Some(Delivery::Failed)), None),
        CommentWithdrawn { .. } => (Standing::Withdrawn, None),
    };
    let (id, at, words) = (event.comment(), written_at.unwrap_or(stored.time), stored.revision);
    let place = format!("{:015}{words:012}", at.timestamp_millis());
    let first = Comment { task: task.into(), id, at, place, words, standing };
    changes.update(format!("{task}:{id}"), move |row: &mut Option<Comment>| {
        let row = row.get_or_insert(first);
        row.standing = standing;
        if written_at.is_some() {
            row.words = words;
        }
    });
}

pub async fn find(store: &Store, org: OrgId, task: TaskId, comment: Uuid) -> Result<Option<Comment>> {
    store.get(org.as_str(), &format!("{task}:{comment}")).await
}

/// Newest first, without those that were withdrawn.
pub async fn list(
    store: &Store,
    org: OrgId,
    task: TaskId,
    before: Option<&str>,
    limit: usize,
) -> Result<Vec<Comment>> {
    let params = vec![task.as_str().into(), before.unwrap_or("9").into(), (limit as u64).into()];
    store.select(org.as_str(), "AND task = ? AND place < ? ORDER BY place DESC LIMIT ?", params).await
}
