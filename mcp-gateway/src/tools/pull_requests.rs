//! Tools that commit a task's work, and open and merge its pull request.

use commands::pull_requests::{self, Generate, MergeRequest, Prepare};
use domain::{Name, PreparationId, Sha, TaskId, draft::Edit, publication::Action, pull_request::Method};

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<PrWorkspace>();
    registry.add::<PreparePr>();
    registry.add::<SavePrDraft>();
    registry.add::<RunPrAction>();
    registry.add::<UpdatePr>();
    registry.add::<MergePullRequest>();
    registry.add::<DiscardChanges>();
}

/// Shows a task's saved draft, how its checkout stands against the remote, and its pull request with checks and
/// reviews, fresh from the forge.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PrWorkspace {
    /// The task.
    worktree_id: TaskId,
}

impl Tool for PrWorkspace {
    const NAME: &'static str = "rivets_pr_workspace";
    const SCOPE: Option<Scope> = Some(Scope::TasksRead);
    const EFFECT: Effect = Effect::Read;
    const OPEN_WORLD: bool = true;
    type Reply = pull_requests::Workspace;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        Ok(pull_requests::workspace(caller, self.worktree_id).await?.fit())
    }
}

/// Takes a snapshot of the work to publish, and changes nothing in the checkout. A commit made from it holds
/// exactly this content, whatever is edited later. Next: `rivets_save_pr_draft`, then `rivets_run_pr_action`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PreparePr {
    /// The task.
    worktree_id: TaskId,
    /// The branch that the pull request is to go into, usually the task's `baseBranch`.
    base_branch: String,
    /// Whether an agent is to propose a title, a description and a commit message. It never changes the draft.
    generate: bool,
    /// Take only these uncommitted files or folders, named literally; for a renamed file, give both names. An
    /// empty list takes only what is committed. The default is everything.
    paths: Option<Vec<String>>,
    /// Make a new preparation, and a new proposal, even if nothing has changed.
    refresh: Option<bool>,
    /// The agent that writes the proposal, from `rivets_list_workers`. The default is the task's.
    provider_id: Option<Name>,
    /// That agent's model.
    model: Option<String>,
    /// A file in the checkout for the description to follow. The default is the repository's pull request template.
    template_path: Option<String>,
    /// Whether the proposal is to follow the style of the repository's recent commits. The default is false.
    infer_commit_convention: Option<bool>,
}

impl Tool for PreparePr {
    const NAME: &'static str = "rivets_prepare_pr";
    const SCOPE: Option<Scope> = Some(Scope::GitWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = pull_requests::Prepared;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { base_branch, paths, provider_id: provider, model, template_path, .. } = self;
        let infer_commit_convention = self.infer_commit_convention.unwrap_or_default();
        let generate =
            self.generate.then_some(Generate { provider, model, template_path, infer_commit_convention });
        let request = Prepare { base_branch, paths, refresh: self.refresh.unwrap_or_default(), generate };
        pull_requests::prepare(caller, self.worktree_id, request).await
    }
}

/// Stores what the next commit and the pull request are to say. Nothing reaches the forge until `create` or
/// `rivets_update_pr`. A field that is left out keeps its value.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SavePrDraft {
    /// The task.
    worktree_id: TaskId,
    /// The revision that this replaces: 0 at first, then what the last save or `rivets_pr_workspace` gave.
    expected_revision: u64,
    /// One line of at most 250 characters.
    title: Option<String>,
    /// Markdown, up to 40,000 bytes.
    body: Option<String>,
    /// The branch that the pull request is to go into. At first it is the preparation's.
    base_branch: Option<String>,
    /// Whether the pull request is marked as not ready. Such a one cannot be merged.
    is_draft: Option<bool>,
    /// Up to 8,000 bytes. If it is empty, the title is used.
    commit_message: Option<String>,
}

impl Tool for SavePrDraft {
    const NAME: &'static str = "rivets_save_pr_draft";
    const SCOPE: Option<Scope> = Some(Scope::GitWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    type Reply = pull_requests::Saved;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { worktree_id, expected_revision, title, body, base_branch, is_draft, commit_message } =
            self;
        let edit = Edit { title, body, base_branch, is_draft, commit_message };
        pull_requests::save_draft(caller, worktree_id, expected_revision, edit).await
    }
}

/// Runs a git action on a task. One that changes the checkout is refused while an agent is at work in it.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RunPrAction {
    /// The task.
    worktree_id: TaskId,
    /// Make up a new one, such as a UUID, for each action. After `running`, a failure or a lost reply, repeat the
    /// call unchanged: nothing is done twice.
    operation_id: String,
    /// `commit` commits the preparation, `push` pushes what is committed, and `commit-push` does both. `create`
    /// does both and opens the pull request. `sync-base` merges the base branch in, and `sync-upstream` what others
    /// pushed to the task's branch. After conflicts, `continue-sync` finishes that merge and `abort-sync` undoes it.
    action: Action,
    /// From `rivets_prepare_pr`. The four sync actions also take one whose HEAD has moved.
    preparation_id: PreparationId,
    /// The draft's current revision, which is 0 if it was never saved.
    draft_revision: u64,
}

impl Tool for RunPrAction {
    const NAME: &'static str = "rivets_run_pr_action";
    const SCOPE: Option<Scope> = Some(Scope::GitWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    const OPEN_WORLD: bool = true;
    type Reply = pull_requests::OperationOutcome;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { worktree_id, operation_id, action, preparation_id, draft_revision } = self;
        pull_requests::run_action(caller, worktree_id, &operation_id, action, preparation_id, draft_revision)
            .await
    }
}

/// Gives the open pull request the saved draft's title, body, base branch and draft state.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct UpdatePr {
    /// The task.
    worktree_id: TaskId,
    /// Make up a new one, such as a UUID, for each update. Reuse it only to retry.
    operation_id: String,
    /// The draft's current revision.
    draft_revision: u64,
    /// The pull request's `metadataRevision` as you last saw it. If someone has edited it since, nothing is changed.
    expected_metadata_revision: u64,
}

impl Tool for UpdatePr {
    const NAME: &'static str = "rivets_update_pr";
    const SCOPE: Option<Scope> = Some(Scope::GitWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    const OPEN_WORLD: bool = true;
    type Reply = pull_requests::OperationOutcome;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { worktree_id, operation_id, draft_revision, expected_metadata_revision } = self;
        pull_requests::update(caller, worktree_id, &operation_id, draft_revision, expected_metadata_revision)
            .await
    }
}

/// Merges a task's pull request at the head that you reviewed. All of the task's work must be pushed, the pull
/// request must be no draft, and its checks must have passed. Repeating the call is safe.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct MergePullRequest {
    /// The task.
    worktree_id: TaskId,
    /// The pull request's `headSha` when you reviewed it, in full.
    expected_head_sha: Sha,
    /// The default is `merge`.
    method: Option<Method>,
}

impl Tool for MergePullRequest {
    const NAME: &'static str = "rivets_merge_pull_request";
    const SCOPE: Option<Scope> = Some(Scope::GitWrite);
    const EFFECT: Effect = Effect::Destructive;
    const OPEN_WORLD: bool = true;
    type Reply = pull_requests::MergeOutcome;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let (reviewed, method) = (self.expected_head_sha, self.method.unwrap_or_default());
        pull_requests::merge(caller, self.worktree_id, MergeRequest { reviewed, method, anyway: false }).await
    }
}

/// Throws away the uncommitted changes to some files: a new file is deleted, and any other is put back as the last
/// commit has it. It cannot be undone, and is refused while an agent is at work in the task.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DiscardChanges {
    /// The task.
    worktree_id: TaskId,
    /// From 1 to 1,000 files, named literally: no patterns and no folders. For a renamed file, give both names.
    paths: Vec<String>,
    /// Must be true.
    confirm: bool,
}

impl Tool for DiscardChanges {
    const NAME: &'static str = "rivets_discard_changes";
    const SCOPE: Option<Scope> = Some(Scope::GitWrite);
    const EFFECT: Effect = Effect::Destructive;
    type Reply = pull_requests::Discarded;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        pull_requests::discard(caller, self.worktree_id, self.paths, self.confirm).await
    }
}
