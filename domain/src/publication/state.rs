//! What a publication's events fold into.

use serde::{Deserialize, Serialize};

use super::{Event, Inputs, Plan, Work};
use crate::{Aggregate, Digest, Failure, PreparationId, Sha, TaskId, Time};

const PREPARATIONS_KEPT: usize = 20;

/// The default is that of a task that has published nothing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Publication {
    /// The latest ones, oldest first.
    pub preparations: Vec<Preparation>,
    pub running: Option<Operation>,
    /// How the last operation ended.
    pub last: Option<Settled>,
    /// The head that was pushed last.
    pub pushed: Option<Sha>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preparation {
    pub id: PreparationId,
    pub head: Sha,
    pub tree: Option<Sha>,
    pub base_branch: String,
    pub(super) inputs: Digest,
    /// The operation that committed it, and the commit.
    pub committed: Option<(Digest, Sha)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub key: Digest,
    /// Once the commit is made, `head` is that commit and `tree` is gone.
    pub plan: Plan,
    pub inputs: Inputs,
    pub pushed: bool,
    /// The date of its commit, so that making it again gives the same commit.
    pub at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settled {
    pub key: Digest,
    /// The conflicted or the discarded files.
    pub result: Result<Vec<String>, Failure>,
}

impl Aggregate for Publication {
    const CATEGORY: &'static str = "publication";
    type Id = TaskId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self::default())
    }

    fn apply(&mut self, event: &Event, at: Time) {
        match event.clone() {
            Event::PrPrepared { preparation: id, head, tree, inputs, text } => {
                if self.preparations.len() == PREPARATIONS_KEPT {
                    self.preparations.remove(0);
                }
                self.preparations.push(Preparation {
                    id,
                    head,
                    tree,
                    base_branch: text,
                    inputs,
                    committed: None,
                });
            }
            Event::OperationRequested { operation, plan, text } => {
                self.running = Some(Operation { key: operation, plan, inputs: text, pushed: false, at });
            }
            Event::ChangesCommitted { commit } => {
                let Some(running) = &mut self.running else { return };
                (running.plan.head, running.plan.tree) = (commit, None);
                if let Work::Action { preparation, .. } = running.plan.work
                    && let Some(used) = self.preparations.iter_mut().find(|kept| kept.id == preparation)
                {
                    used.committed = Some((running.key, commit));
                }
            }
            Event::BranchPushed { head } => {
                self.pushed = Some(head);
                self.running.iter_mut().for_each(|running| running.pushed = true);
            }
            Event::OperationFinished { operation, text, .. } => self.settle(operation, Ok(text)),
            Event::OperationFailed { operation, code, text: (message, hint) } => {
                self.settle(operation, Err(Failure { code, message, hint }));
            }
        }
    }

    fn unfinished(&self) -> bool {
        self.running.is_some()
    }
}

impl Publication {
    fn settle(&mut self, key: Digest, result: Result<Vec<String>, Failure>) {
        (self.running, self.last) = (None, Some(Settled { key, result }));
    }
}
