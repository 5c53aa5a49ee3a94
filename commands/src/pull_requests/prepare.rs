//! Capturing what is to be published, and having an agent word it.

use domain::{
    Digest, Failure, Name, PreparationId, Sha, TaskId,
    candidate::{Candidate, Order, OrderText, Wording},
    checkout::FileChange,
    publication::Publication,
    publish::{Capture, Captured, WriteCandidate},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Deadline, OperationState, reactors, site::Site};
use crate::{
    Caller, Result,
    fit::{BUDGET, Room, json_len},
    input, mint, workers,
};

#[derive(Clone, Debug, Default)]
pub struct Prepare {
    pub base_branch: String,
    /// The uncommitted files or folders to take. `None` takes all of them.
    pub paths: Option<Vec<String>>,
    pub refresh: bool,
    pub generate: Option<Generate>,
}

#[derive(Clone, Debug, Default)]
pub struct Generate {
    pub provider: Option<Name>,
    pub model: Option<String>,
    pub template_path: Option<String>,
    pub infer_commit_convention: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prepared {
    pub preparation_id: PreparationId,
    /// The commit that it builds on.
    pub head_sha: Sha,
    pub base_branch: String,
    /// Whether it holds uncommitted work, which `commit`, `commit-push` and `create` commit.
    pub needs_commit: bool,
    /// All that the pull request would change.
    pub files: Vec<FileChange>,
    pub total_files: usize,
    /// A proposal. It becomes the draft only if you save it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<Wording>,
    /// `running` while the agent writes: repeat the call, without `refresh`, to get the candidate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<OperationState>,
    /// Why there is no candidate. The preparation stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate_error: Option<Failure>,
}

pub async fn prepare(caller: &Caller, id: TaskId, request: Prepare) -> Result<Prepared> {
    let deadline = Deadline::new(caller);
    let site = Site::to_change(caller, id).await?;
    let Prepare { base_branch, paths, refresh, generate } = request;
    let base_branch = input::branch("baseBranch", &base_branch)?;
    if base_branch == site.task.branch {
        return Err(Failure::invalid("baseBranch is the task's own branch"));
    }
    input::paths("paths", paths.as_deref().unwrap_or_default())?;
    let captured = Deadline::look(site.git(&base_branch, Capture { paths })).await?;

    let (new, seen, base) = (mint(), &captured, &base_branch);
    let preparation = caller
        .transact(|tx| async move {
            let mut publication = tx.load::<Publication>(id).await?;
            let (preparation, event) =
                publication.state.get_or_insert_default().prepare(new, seen, base, refresh);
            publication.emit(event);
            Ok(preparation)
        })
        .await?;
    let Captured { head, tree, files, total_files } = captured;
    let mut prepared = Prepared {
        preparation_id: preparation,
        head_sha: head,
        base_branch,
        needs_commit: tree.is_some(),
        files: vec![],
        total_files,
        candidate: None,
        state: None,
        candidate_error: None,
    };
    if let Some(generate) = generate {
        match candidate(caller, &site, &prepared, tree, generate, deadline).await {
            Ok(Some(candidate)) => prepared.candidate = Some(candidate),
            Ok(None) => prepared.state = Some(OperationState::Running),
            Err(failure) => prepared.candidate_error = Some(failure),
        }
    }
    let mut room = Room(BUDGET.saturating_sub(json_len(&prepared)));
    prepared.files = files;
    room.keep(&mut prepared.files);
    Ok(prepared)
}

/// `None` while it is being written.
async fn candidate(
    caller: &Caller,
    site: &Site,
    prepared: &Prepared,
    tree: Option<Sha>,
    generate: Generate,
    deadline: Deadline,
) -> Result<Option<Wording>> {
    let own = site.task.chats.first().ok_or_else(|| Failure::not_found("the task's agent"))?;
    let provider = generate.provider.unwrap_or(own.provider);
    workers::may_run(caller, &site.task, Some(provider)).await?;
    let model = input::optional_line("model", generate.model.as_deref())?;
    let text = &OrderText {
        base_branch: prepared.base_branch.clone(),
        model: model.or_else(|| own.model.clone().filter(|_| provider == own.provider)),
        template_path: input::optional_line("templatePath", generate.template_path.as_deref())?,
    };
    let (id, preparation, head) = (site.id, prepared.preparation_id, prepared.head_sha);
    let order = Order {
        preparation,
        head,
        tree,
        provider,
        infer_commit_convention: generate.infer_commit_convention,
    };
    let attempt = caller
        .transact(|tx| async move {
            let mut candidate = tx.load::<Candidate>(id).await?;
            candidate.emit(Candidate::request(candidate.state.as_ref(), order, text));
            Ok(candidate.get()?.attempt)
        })
        .await?;
    reactors::CANDIDATES.prompt(caller, id);
    let settled = |now: &Candidate| now.result.is_some() || now.attempt != attempt;
    match deadline.wait(caller, id, || caller.get::<Candidate>(id), settled).await? {
        now if now.attempt == attempt => now.result.transpose(),
        _ => Err(Failure::new(domain::Code::StalePreparation, "a later request took this one's place")),
    }
}

/// The reactor's part.
pub(super) async fn write(site: &Site) -> Result<()> {
    let Some(Candidate { order, text, attempt, result: None }) = site.actor.find(site.id).await? else {
        return Ok(());
    };
    let (job, step) = (Digest::of_json(&(site.id, attempt, order)), WriteCandidate { order, text });
    let written = reactors::persist(site, || site.job(job, &step.text.base_branch, step.clone()));
    let superseded = |now: &Candidate| now.attempt != attempt;
    let Some(result) = reactors::unless(site, superseded, written).await? else { return Ok(()) };
    site.actor.decide(site.id, |now: &Candidate| Ok(now.answer(attempt, result.clone()))).await.map(drop)
}
