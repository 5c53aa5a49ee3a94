//! Which preparation and which operation may follow.

use super::{Action, Event, Inputs, Operation, Plan, Preparation, Publication, Work};
use crate::{
    Code, Digest, Failure, PreparationId, Refuses, Sha, draft::Draft, publish::Captured,
    pull_request::Description,
};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("preparation {0} is not among this task's latest")]
    NoSuchPreparation(PreparationId),
    #[error("HEAD has moved: this preparation is already committed as {0}")]
    Committed(Sha),
    #[error("the preparation is against {prepared}, but the draft's base branch is {drafted}")]
    OtherBase { prepared: String, drafted: String },
    #[error("this preparation holds nothing that is uncommitted")]
    NothingToCommit,
    #[error("another operation of this task has not finished")]
    Busy,
    #[error("this operationId was used with other inputs")]
    Mismatch,
}

impl Refuses for Refusal {
    fn code(&self) -> Code {
        match self {
            Self::NoSuchPreparation(_) | Self::Committed(_) | Self::OtherBase { .. } => {
                Code::StalePreparation
            }
            Self::NothingToCommit => Code::InvalidArgument,
            Self::Busy => Code::OperationRunning,
            Self::Mismatch => Code::OperationMismatch,
        }
    }

    fn hint(&self) -> Option<&'static str> {
        Some(match self {
            Self::NoSuchPreparation(_) | Self::Committed(_) | Self::OtherBase { .. } => {
                "Call rivets_prepare_pr again."
            }
            Self::NothingToCommit => "Use push or create to publish what is already committed.",
            Self::Busy => "rivets_pr_workspace shows it. Try again when it has ended.",
            Self::Mismatch => "Repeat the first inputs exactly, or use a new operationId.",
        })
    }
}

impl Publication {
    /// The preparation for what was captured: an earlier one if nothing differs, else `new` with its event.
    pub fn prepare(
        &self,
        new: PreparationId,
        captured: &Captured,
        base_branch: &str,
        refresh: bool,
    ) -> (PreparationId, Option<Event>) {
        let Captured { head, tree, .. } = *captured;
        let inputs = Digest::of_json(&(head, tree, base_branch));
        let same = |earlier: &&Preparation| earlier.inputs == inputs && earlier.committed.is_none();
        match self.preparations.iter().rfind(same) {
            Some(earlier) if !refresh => (earlier.id, None),
            _ => (
                new,
                Some(Event::PrPrepared { preparation: new, head, tree, inputs, text: base_branch.into() }),
            ),
        }
    }

    pub fn preparation(&self, id: PreparationId) -> Result<&Preparation, Refusal> {
        self.preparations.iter().find(|kept| kept.id == id).ok_or(Refusal::NoSuchPreparation(id))
    }

    /// What the operation `key` has to do for `action`. The member's address is still to be filled in.
    pub fn plan(
        &self,
        key: Digest,
        action: Action,
        preparation: PreparationId,
        draft: &Draft,
    ) -> Result<(Plan, Inputs), Failure> {
        use Action::*;

        let prepared = self.preparation(preparation)?;
        let (head, tree) = match (action, prepared.committed) {
            (SyncBase | SyncUpstream | ContinueSync | AbortSync, _) | (Push, None) => (prepared.head, None),
            (Commit | CommitPush, Some((by, commit))) if by != key => Err(Refusal::Committed(commit))?,
            (_, Some((_, commit))) => (commit, None),
            (Commit, None) if prepared.tree.is_none() => Err(Refusal::NothingToCommit)?,
            (Commit | CommitPush | Create, None) => (prepared.head, prepared.tree),
        };
        let mut inputs = Inputs::default();
        if tree.is_some() {
            inputs.commit_message = draft.commit_message()?.into();
        }
        inputs.description.base_branch.clone_from(&prepared.base_branch);
        if action == Create {
            inputs.description = Description::drafted(draft, &prepared.base_branch)?;
            let (prepared, drafted) = (prepared.base_branch.clone(), inputs.description.base_branch.clone());
            if prepared != drafted {
                Err(Refusal::OtherBase { prepared, drafted })?;
            }
        }
        let work = Work::Action { action, preparation, draft_revision: draft.revision };
        Ok((Plan { work, head, tree, is_draft: draft.is_draft }, inputs))
    }

    pub fn request(&self, operation: Digest, plan: Plan, inputs: Inputs) -> Result<Event, Refusal> {
        match self.running {
            Some(_) => Err(Refusal::Busy),
            None => Ok(Event::OperationRequested { operation, plan, text: inputs }),
        }
    }

    /// The operation as it stands now, if `earlier` is still the one that runs.
    pub fn still_running(&self, earlier: &Operation) -> Option<&Operation> {
        self.running.as_ref().filter(|now| (now.key, now.at) == (earlier.key, earlier.at))
    }
}

impl Description {
    /// What the draft says, with `base_branch` if it names none.
    pub fn drafted(draft: &Draft, base_branch: &str) -> Result<Self, crate::draft::Refusal> {
        let base_branch = draft.text.base_branch.as_deref().unwrap_or(base_branch).into();
        Ok(Self { title: draft.title()?.into(), body: draft.text.body.clone(), base_branch })
    }
}
