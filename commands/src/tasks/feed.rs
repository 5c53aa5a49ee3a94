//! Which of an organisation's tasks have changed, for pages that keep themselves current.

use std::{collections::BTreeSet, sync::Arc};

use domain::{Aggregate, OrgId, TaskId, split_stream, task::Task, transcript::Transcript};
use serde::Serialize;
use store::Notice;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::Caller;

pub struct Feed {
    org: OrgId,
    notices: Receiver<Arc<[Notice]>>,
    gathered: Changed,
}

#[derive(Default, PartialEq, Serialize)]
pub struct Changed {
    pub tasks: BTreeSet<TaskId>,
    /// Those of which more than the transcript changed.
    pub states: BTreeSet<TaskId>,
    /// More than a transcript or a pull request changed, so a list of tasks may look different.
    pub listed: bool,
    /// Too much changed to keep track.
    pub all: bool,
}

impl Feed {
    pub fn new(caller: &Caller) -> Self {
        Self { org: caller.org, notices: caller.app.store.notices(), gathered: Changed::default() }
    }

    /// Waits for the next commit and notes what it touched. It loses nothing when dropped.
    pub async fn gather(&mut self) {
        match self.notices.recv().await {
            Ok(notices) => {
                for notice in notices.iter().filter(|notice| notice.org == self.org.as_str()) {
                    let (category, id) = split_stream(&notice.stream);
                    self.gathered.tasks.extend(id.parse::<TaskId>());
                    self.gathered
                        .states
                        .extend(id.parse::<TaskId>().ok().filter(|_| category != Transcript::CATEGORY));
                    self.gathered.listed |= category == Task::CATEGORY;
                }
            }
            Err(RecvError::Lagged(_)) => (self.gathered.all, self.gathered.listed) = (true, true),
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.gathered == Changed::default()
    }

    /// What has been gathered, less what the caller may not see.
    pub async fn take(&mut self, caller: &Caller) -> Changed {
        let mut changed = std::mem::take(&mut self.gathered);
        for id in std::mem::take(&mut changed.tasks) {
            if caller.is_owner() || caller.task(id).await.is_ok() {
                changed.tasks.insert(id);
            }
        }
        changed.states.retain(|id| changed.tasks.contains(id));
        changed.listed &= changed.all || !changed.tasks.is_empty();
        changed
    }
}
