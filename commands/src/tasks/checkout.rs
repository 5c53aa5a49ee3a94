//! Questions about a task's files, which its worker answers.

use domain::{
    TaskId,
    checkout::{Changes, Checkout, Extent, FileText, ListChanges, ReadFile},
    task::Task,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    Caller, Result,
    fit::{BUDGET, Room, json_len},
    input,
};

const MAX_DIFF_BYTES: usize = 40_000;
const MAX_CHARACTERS: usize = 40_000;
/// More than ever fit a result.
const MAX_FILES: usize = 600;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FilePage {
    #[serde(flatten)]
    pub file: FileText,
    /// Present when the file goes on: pass it as `offset`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
}

pub fn checkout_of(id: TaskId, task: &Task) -> Result<Checkout> {
    let (base, base_branch) = task.checkout()?;
    Ok(Checkout {
        task: id,
        repo: task.repo,
        branch: task.branch.clone(),
        base_branch: base_branch.into(),
        base,
    })
}

pub async fn list_changes(
    caller: &Caller,
    id: TaskId,
    paths: Vec<String>,
    include_diff: bool,
) -> Result<Changes> {
    Ok(fit(
        changes(caller, id, paths, Extent::first(MAX_FILES, include_diff.then_some(MAX_DIFF_BYTES))).await?
    ))
}

pub async fn changes(caller: &Caller, id: TaskId, paths: Vec<String>, extent: Extent) -> Result<Changes> {
    input::paths("paths", &paths)?;
    let task = caller.task(id).await?;
    caller.ask(task.worker, ListChanges { checkout: checkout_of(id, &task)?, paths, extent }).await
}

/// Naming every file matters more than showing any diff, but a long list leaves the diffs a third of the room.
fn fit(mut changes: Changes) -> Changes {
    let diffs: Vec<_> = changes.files.iter_mut().map(|file| file.diff.take()).collect();
    let kept_back = json_len(&diffs.iter().flatten().collect::<Vec<_>>()).min(BUDGET / 3);
    let mut room = Room(BUDGET - kept_back);
    changes.truncated |= room.keep(&mut changes.files);
    room.0 += kept_back;
    for (file, diff) in changes.files.iter_mut().zip(diffs) {
        let Some(mut diff) = diff else { continue };
        let fits = room.take(&r#""diff":"""#);
        changes.truncated |= !fits || room.cut(&mut diff);
        file.diff = fits.then_some(diff);
    }
    changes
}

pub async fn read_file(caller: &Caller, id: TaskId, path: String, offset: u64) -> Result<FilePage> {
    input::paths("path", std::slice::from_ref(&path))?;
    let task = caller.task(id).await?;
    let request =
        ReadFile { checkout: checkout_of(id, &task)?, path, offset, max_characters: MAX_CHARACTERS };
    let mut file = caller.ask(task.worker, request).await?;
    file.truncated |= Room(BUDGET - json_len(&file.path)).cut(&mut file.content);
    let next_offset = file.truncated.then(|| offset + file.content.chars().count() as u64);
    Ok(FilePage { file, next_offset })
}
