//! Everything about a task's way to its pull request, in one look.

use domain::{
    Code, Failure, PreparationId, Sha, TaskId,
    candidate::Candidate,
    draft::Draft,
    publication::{Publication, Work},
    publish::{GitState, Inspect},
    pull_request::{Check, PullRequest, Review, State, Verdict},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::site::Site;
use crate::{
    Actor, Caller, Result,
    fit::{BUDGET, Room, json_len},
};

/// After this, what is known is shown with a warning.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(15);

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Workspace {
    pub draft: DraftView,
    /// Absent when the checkout cannot be looked at. `warnings` says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<GitState>,
    /// The latest preparation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preparation_id: Option<PreparationId>,
    /// The action that has not ended yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_action: Option<String>,
    /// Why the last action failed, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_action_error: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestView>,
    /// Those of the pull request's head, the worst first.
    pub checks: Vec<Check>,
    pub total_checks: usize,
    pub reviews: Vec<Review>,
    /// Why a part is missing or may be out of date.
    pub warnings: Vec<Failure>,
    /// Whether a list or the pull request's body was cut to fit.
    pub truncated: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DraftView {
    /// 0 until it is first saved.
    pub revision: u64,
    pub title: String,
    pub body: String,
    pub base_branch: String,
    pub is_draft: bool,
    pub commit_message: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PullRequestView {
    pub number: u64,
    pub url: String,
    pub state: State,
    pub head_sha: Sha,
    /// Rises whenever its title, body, base branch or draft state changes, here or on the forge.
    pub metadata_revision: u64,
    pub title: String,
    /// Only `rivets_pr_workspace` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    pub base_branch: String,
    pub is_draft: bool,
    /// The worst state among its checks.
    pub checks_state: Verdict,
    /// A merge has been asked for and has not ended.
    pub merging: bool,
    /// This head was handed to the forge's merge queue, which may have turned it down since.
    pub queued: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_sha: Option<Sha>,
    /// Why the last merge failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_error: Option<String>,
}

impl From<&PullRequest> for PullRequestView {
    fn from(pull: &PullRequest) -> Self {
        Self {
            number: pull.number,
            url: pull.url.clone(),
            state: pull.state,
            head_sha: pull.head,
            metadata_revision: pull.metadata_revision,
            title: pull.description.title.clone(),
            body: None,
            base_branch: pull.description.base_branch.clone(),
            is_draft: pull.is_draft,
            checks_state: pull.verdict,
            merging: pull.merging.is_some(),
            queued: pull.queued,
            merge_sha: pull.merge_commit,
            merge_error: pull.merge_failure.as_ref().map(|failure| failure.message.clone()),
        }
    }
}

impl DraftView {
    /// With `base_branch` if the draft names none.
    pub fn new(Draft { revision, is_draft, text }: Draft, base_branch: &str) -> Self {
        let base_branch = text.base_branch.unwrap_or_else(|| base_branch.into());
        Self {
            revision,
            title: text.title,
            body: text.body,
            base_branch,
            is_draft,
            commit_message: text.commit_message,
        }
    }
}

/// As the log has it, without asking the forge. This checks no access.
pub async fn view(actor: &Actor, id: TaskId) -> Result<Option<PullRequestView>> {
    Ok(actor.find::<PullRequest>(id).await?.as_ref().map(Into::into))
}

/// Asks the worker and the forge. If one of them fails, the rest is still shown.
pub async fn workspace(caller: &Caller, id: TaskId) -> Result<Workspace> {
    let site = Site::to_read(caller, id).await?;
    let (draft, publication, candidate, known) = tokio::try_join!(
        caller.find::<Draft>(id),
        caller.find::<Publication>(id),
        caller.find::<Candidate>(id),
        site.pull_request()
    )?;
    let Publication { preparations, running, last, .. } = publication.unwrap_or_default();
    let open =
        known.as_ref().filter(|pull| pull.state == State::Open).map(|pull| &*pull.description.base_branch);
    let prepared = preparations.last();
    let base_branch = open.or(prepared.map(|prepared| &*prepared.base_branch)).unwrap_or(site.base_branch());
    let draft = DraftView::new(draft.unwrap_or_default(), base_branch);

    let base_branch = open.unwrap_or(&draft.base_branch);
    let inspect = async |fetch| {
        site.task.checkout()?;
        patiently(site.git(base_branch, Inspect { fetch })).await
    };
    let (mut git, seen) = tokio::join!(inspect(true), patiently(site.discover(super::observe::Depth::Full)));
    let mut warnings = vec![];
    if let Err(failure) = &git
        && !matches!(failure.code, Code::WorkerOffline | Code::WorktreeArchived | Code::CheckoutNotReady)
    {
        // It may be only the remote that cannot be reached.
        warnings.push(failure.clone());
        git = inspect(false).await;
    }
    let git = git.map_err(|failure| warnings.push(failure)).ok();
    let pull = match seen.map_err(|failure| warnings.push(failure)) {
        Ok(pull) => pull,
        // A look that fails may have recorded a part.
        Err(()) => site.pull_request().await?,
    };
    let latest = candidate.filter(|it| prepared.is_some_and(|prepared| prepared.id == it.order.preparation));
    warnings.extend(latest.and_then(|candidate| candidate.result?.err()));
    warnings.dedup();

    let pull_request = pull
        .as_ref()
        .map(|pull| PullRequestView { body: Some(pull.description.body.clone()), ..pull.into() });
    let (checks, reviews) = pull.map(|pull| (pull.checks, pull.reviews)).unwrap_or_default();
    let mut checks = Vec::from_iter(checks.into_values());
    checks.sort_by_key(|check| check.state);
    let running_action = running.map(|running| match running.plan.work {
        Work::Action { action, .. } => action.to_string(),
        Work::Update { .. } => "update".into(),
        Work::Discard => "discard".into(),
    });
    let (preparation_id, total_checks) = (prepared.map(|prepared| prepared.id), checks.len());
    Ok(Workspace {
        draft,
        git,
        preparation_id,
        last_action_error: last.filter(|_| running_action.is_none()).and_then(|last| last.result.err()),
        running_action,
        pull_request,
        checks,
        total_checks,
        reviews,
        warnings,
        truncated: false,
    })
}

pub(super) async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(Failure::new(Code::Unavailable, "the worker or the forge did not answer in time"));
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(late)
}

impl Workspace {
    /// The draft stays whole, since a caller saves it again. The lists and the body share what room is left.
    pub fn fit(mut self) -> Self {
        if json_len(&self) <= BUDGET {
            return self;
        }
        use std::mem::take;
        let (mut checks, mut reviews) = (take(&mut self.checks), take(&mut self.reviews));
        let mut body = self.pull_request.as_mut().and_then(|pull| pull.body.take());
        let lists = self.git.as_mut().map(|git| (take(&mut git.conflicts), take(&mut git.uncommitted_paths)));
        let (mut conflicts, mut uncommitted) = lists.unwrap_or_default();
        let mut left = BUDGET.saturating_sub(json_len(&self));
        // Each may take half of what is left, so that none crowds out those after it.
        let mut share = |fill: &mut dyn FnMut(&mut Room) -> bool| {
            let mut room = Room(left / 2);
            fill(&mut room);
            left -= left / 2 - room.0;
        };
        share(&mut |room| room.keep(&mut conflicts));
        share(&mut |room| room.keep(&mut checks));
        share(&mut |room| room.keep(&mut reviews));
        share(&mut |room| room.keep(&mut uncommitted));
        body.iter_mut().for_each(|body| _ = Room(left).cut(body));
        if let Some(git) = &mut self.git {
            (git.conflicts, git.uncommitted_paths) = (conflicts, uncommitted);
        }
        if let Some(pull) = &mut self.pull_request {
            pull.body = body;
        }
        Self { checks, reviews, truncated: true, ..self }
    }
}
