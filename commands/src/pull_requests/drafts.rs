//! Saving a task's draft. It reaches neither the worker nor the forge.

use domain::{
    TaskId,
    draft::{Draft, Edit},
    task::Task,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Caller, Result, input};

#[derive(Debug, Serialize, JsonSchema)]
pub struct Saved {
    /// The draft's new revision.
    pub revision: u64,
}

pub async fn save_draft(
    caller: &Caller,
    id: TaskId,
    expected_revision: u64,
    mut edit: Edit,
) -> Result<Saved> {
    let base_branch = input::present(edit.base_branch.as_deref());
    edit.base_branch = base_branch.map(|name| input::branch("baseBranch", name)).transpose()?;
    let edit = &edit;
    caller
        .transact(|tx| async move {
            let (task, mut draft) = tokio::try_join!(biased; tx.load::<Task>(id), tx.load::<Draft>(id))?;
            caller.require_sight(id, task.get()?).await?;
            task.get()?.open_for_work()?;
            draft.emit([draft.state.as_ref().unwrap_or(&Draft::default()).save(expected_revision, edit)?]);
            Ok(Saved { revision: draft.revision })
        })
        .await
}
