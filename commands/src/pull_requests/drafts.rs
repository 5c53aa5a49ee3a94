//! Saving a task's draft. It reaches neither the worker nor the forge.

use domain::{
    TaskId,
    draft::{Draft, Edit},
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
    caller.task(id).await?.open_for_work()?;
    let base_branch = input::present(edit.base_branch.as_deref());
    edit.base_branch = base_branch.map(|name| input::branch("baseBranch", name)).transpose()?;
    let edit = &edit;
    caller
        .transact(|tx| async move {
            let mut draft = tx.load::<Draft>(id).await?;
            draft.emit([draft.state.as_ref().unwrap_or(&Draft::default()).save(expected_revision, edit)?]);
            Ok(Saved { revision: draft.revision })
        })
        .await
}
