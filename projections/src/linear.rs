//! Finding the tasks of an issue, and those whose issue has yet to hear what happened.

use domain::{
    linear::{
        intake::Intake,
        source::{self, Source},
        write::Write,
    },
    split_stream,
};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Kind, Table, Value, View};

use crate::{Projected, state::projected};

pub(crate) const TABLES: &[&Table] = &[Milestones::TABLE];

projected!(Intake, "linear_intakes");
projected!(Write, "linear_writes", unfinished);

/// The events after which a task may have come to a stop.
pub const STOPS: [&str; 3] = ["RunEnded", "RunAbandoned", "QueuedRunCancelled"];

/// Whether an issue that started a task may need to be told of this event.
pub fn is_milestone(kind: &str) -> bool {
    STOPS.contains(&kind) || matches!(kind, "PullRequestOpened" | "PullRequestMerged")
}

/// Keyed by the id of a task that came from Linear.
#[derive(Serialize, Deserialize)]
pub struct Milestones {
    pub task: String,
    /// The position of the latest.
    pub latest: u64,
    pub unreported: bool,
}

impl View for Milestones {
    const TABLE: &'static Table = &Table {
        name: "linear_milestones",
        columns: &[("unreported", Kind::Int)],
        indexes: &[&["unreported"]],
    };

    fn columns(&self) -> Vec<Value> {
        vec![self.unreported.into()]
    }
}

impl Projected for Source {
    const TABLE: &'static Table = &Table {
        name: "sources",
        columns: &[("issue", Kind::Text), ("unfinished", Kind::Int)],
        indexes: &[&["issue"], &["unfinished"]],
    };

    fn columns(&self) -> Vec<Value> {
        vec![self.issue.to_string().into(), self.link_is_due.into()]
    }

    fn project_more(task: &str, event: &source::Event, _: &Event, changes: &mut Changes) {
        match *event {
            source::Event::IssueLinked { from_linear: true, .. } => {
                changes.put(task.into(), Milestones { task: task.into(), latest: 0, unreported: false });
            }
            source::Event::ProgressReported { through, .. } => {
                amend(task, changes, move |row| row.unreported = row.latest > through);
            }
            _ => {}
        }
    }
}

pub(crate) fn note_milestone(event: &Event, changes: &mut Changes) {
    if event.kind == store::TEXT_ERASED {
        // The task no longer knows its issue.
        changes.delete::<Milestones>(split_stream(&event.stream).1.into());
    } else if is_milestone(&event.kind) {
        let position = event.position;
        amend(split_stream(&event.stream).1, changes, move |row| {
            (row.latest, row.unreported) = (position, true)
        });
    }
}

fn amend(task: &str, changes: &mut Changes, change: impl FnOnce(&mut Milestones) + Send + 'static) {
    changes.update(task.into(), move |row: &mut Option<Milestones>| _ = row.as_mut().map(change));
}
