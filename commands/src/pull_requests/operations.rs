//! Asking for a git action, an update of the pull request or a discard, and waiting for it.

use domain::{
    Aggregate, Digest, Failure, PreparationId, Sha, TaskId,
    draft::Draft,
    publication::{
        Action, Inputs, Plan, Publication, Work,
        receipt::{self, OperationReceipt, Standing},
    },
    publish::{Capture, Ping},
    pull_request::{self, Description, PullRequest},
    receipt::Request,
    task::{self, Task},
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Deadline, PullRequestView, observe::Depth, reactors, site::Site};
use crate::{Caller, Result, input};

const MAX_DISCARDED: usize = 1000;
const MAX_DISCARDED_BYTES: usize = 100_000;

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperationOutcome {
    pub operation_id: String,
    /// While it is `running`, repeat the same call. After `conflicts`, have the files resolved and run
    /// `continue-sync`, or run `abort-sync`.
    pub state: OperationState,
    pub head_sha: Sha,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflicts: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequestView>,
    /// Whether an earlier call with this id had started it.
    pub replayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OperationState {
    Done,
    Running,
    Conflicts,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Discarded {
    pub state: OperationState,
    /// The files that had changes.
    pub discarded: Vec<String>,
}

/// What an operation is planned from, all at one moment.
struct Moment<'a> {
    publication: &'a Publication,
    draft: &'a Draft,
    pull: Option<&'a PullRequest>,
    /// The same operation has failed before.
    again: bool,
}

struct Ended {
    state: OperationState,
    head: Sha,
    files: Vec<String>,
    replayed: bool,
}

pub async fn run_action(
    caller: &Caller,
    id: TaskId,
    operation_id: &str,
    action: Action,
    preparation: PreparationId,
    draft_revision: u64,
) -> Result<OperationOutcome> {
    let site = Site::to_change(caller, id).await?;
    let request = request(caller, id, "run_pr_action", operation_id, &(action, preparation, draft_revision))?;
    // An intent that cannot begin would only hold up the next.
    let ready = async {
        if action == Action::Create {
            site.forge().await?;
        }
        site.git(site.base_branch(), Ping {}).await
    };
    let plan =
        |now: Moment| now.publication.plan(request.key, action, preparation, now.draft.at(draft_revision)?);
    operate(caller, id, request, ready, plan).await?.outcome(&site, operation_id).await
}

pub async fn update(
    caller: &Caller,
    id: TaskId,
    operation_id: &str,
    draft_revision: u64,
    metadata_revision: u64,
) -> Result<OperationOutcome> {
    let site = Site::to_change(caller, id).await?;
    let request = request(caller, id, "update_pr", operation_id, &(draft_revision, metadata_revision))?;
    // No forge can make an edit conditional, so the revision is compared with what the forge has this moment.
    let ready = async { site.refresh(Depth::Bare).await.map(drop) };
    let plan = |now: Moment| {
        let pull = now.pull.filter(|pull| pull.forge == site.repo.policy.forge);
        let (pull, draft) = (pull.ok_or(pull_request::Refusal::NotOpened)?, now.draft.at(draft_revision)?);
        let description = Description::drafted(draft, &pull.description.base_branch)?;
        let half_done = now.again && description == pull.description;
        pull.editable_at(if half_done { pull.metadata_revision } else { metadata_revision })?;
        let work = Work::Update { metadata_revision, draft_revision };
        Ok((
            Plan { work, head: pull.head, tree: None, is_draft: draft.is_draft },
            Inputs { description, ..Inputs::default() },
        ))
    };
    operate(caller, id, request, ready, plan).await?.outcome(&site, operation_id).await
}

pub async fn discard(caller: &Caller, id: TaskId, paths: Vec<String>, confirm: bool) -> Result<Discarded> {
    let site = Site::to_change(caller, id).await?;
    if !confirm {
        return Err(Failure::invalid("confirm must be true, since discarded changes are gone"));
    }
    if !(1..=MAX_DISCARDED).contains(&paths.len()) || crate::fit::json_len(&paths) > MAX_DISCARDED_BYTES {
        let message =
            format!("paths must name 1 to {MAX_DISCARDED} files, in at most {MAX_DISCARDED_BYTES} bytes");
        return Err(Failure::invalid(message));
    }
    if paths.iter().any(|path| path.trim_matches(['.', '/']).is_empty() && !path.starts_with("...")) {
        return Err(Failure::invalid("paths must name files, not the whole checkout"));
    }
    require_no_agent(&site.task)?;
    // The intent names the content, so that finishing it after a crash cannot take later work along.
    let captured =
        Deadline::look(site.git(site.base_branch(), Capture { paths: Some(paths.clone()) })).await?;
    let plan = |_: Moment| {
        let plan = Plan { work: Work::Discard, head: captured.head, tree: captured.tree, is_draft: false };
        Ok((plan, Inputs { paths: paths.clone(), ..Inputs::default() }))
    };
    let request = request(caller, id, "discard_changes", &uuid::Uuid::new_v4().to_string(), &())?;
    let Ended { state, files, .. } = operate(caller, id, request, async { Ok(()) }, plan).await?;
    Ok(Discarded { state, discarded: files })
}

fn request(
    caller: &Caller,
    id: TaskId,
    tool: &str,
    operation_id: &str,
    arguments: &impl Serialize,
) -> Result<Request> {
    let operation_id = input::line("operationId", operation_id)?;
    Ok(Request::new(caller.user, &format!("{tool} {id}"), &operation_id, arguments))
}

fn require_no_agent(task: &Task) -> Result<()> {
    if task.unfinished() { Err(task::Refusal::Running.into()) } else { Ok(()) }
}

/// Starts the operation once it is `ready`, unless it has been started before, and waits for it.
async fn operate(
    caller: &Caller,
    id: TaskId,
    Request { key, arguments }: Request,
    ready: impl Future<Output = Result<()>>,
    plan: impl Fn(Moment) -> Result<(Plan, Inputs)>,
) -> Result<Ended> {
    let (deadline, plan) = (Deadline::new(caller), &plan);
    let answered =
        |receipt: Option<OperationReceipt>| receipt.map_or(Ok(false), |receipt| receipt.answers(arguments));
    let publication = || async { Ok(caller.find::<Publication>(id).await?.unwrap_or_default()) };
    let mut replayed = answered(caller.find(key).await?)?;
    if !replayed {
        let free = |now: &Publication| now.running.as_ref().is_none_or(|running| running.key == key);
        Deadline::look(async { deadline.wait(caller, id, publication, free).await.and(ready.await) }).await?;
        replayed = caller
            .transact(|tx| async move {
                let mut receipt = tx.load::<OperationReceipt>(key).await?;
                if answered(receipt.state)? {
                    return Ok(true);
                }
                let (task, mut publication) = (tx.load::<Task>(id).await?, tx.load::<Publication>(id).await?);
                let (draft, pull) = (tx.load::<Draft>(id).await?, tx.load::<PullRequest>(id).await?);
                task.get()?.open_for_work()?;
                let (state, draft) =
                    (publication.state.get_or_insert_default(), &draft.state.unwrap_or_default());
                let again = receipt.state.is_some();
                let (plan, mut inputs) =
                    plan(Moment { publication: state, draft, pull: pull.state.as_ref(), again })?;
                if plan.changes_the_checkout() {
                    require_no_agent(task.get()?)?;
                }
                inputs.email.clone_from(&caller.member.email);
                let requested = state.request(key, plan, inputs)?;
                publication.emit([requested]);
                receipt.emit([receipt::Event::OperationAccepted { task: id, arguments }]);
                Ok(again)
            })
            .await?;
    }
    wait_for(caller, id, key, deadline, replayed).await
}

async fn wait_for(
    caller: &Caller,
    id: TaskId,
    key: Digest,
    deadline: Deadline,
    replayed: bool,
) -> Result<Ended> {
    // Both change in one append. Read in this order, the publication is never the older of the two.
    let read = || async {
        Ok((caller.get::<OperationReceipt>(key).await?.standing, caller.get::<Publication>(id).await?))
    };
    reactors::OPERATIONS.prompt(caller, id);
    let agree = |(standing, now): &(Standing, Publication)| {
        *standing != Standing::Running || now.running.as_ref().is_some_and(|running| running.key == key)
    };
    let mut seen = deadline.wait(caller, id, read, |(standing, _)| *standing != Standing::Running).await?;
    if !agree(&seen) {
        seen = read().await?;
    }
    let (standing, publication) = seen;
    let result = publication.last.filter(|last| last.key == key).map(|last| last.result);
    let (state, head) = match (standing, publication.running) {
        (Standing::Finished { head, conflicts: true }, _) => (OperationState::Conflicts, head),
        (Standing::Finished { head, conflicts: false }, _) => (OperationState::Done, head),
        (Standing::Running, Some(running)) => (OperationState::Running, running.plan.head),
        (Standing::Running, None) => return Err(Failure::not_found("the operation")),
        (Standing::Failed { code }, _) => {
            return Err(result
                .and_then(Result::err)
                .unwrap_or_else(|| Failure::new(code, "the operation failed")));
        }
    };
    Ok(Ended { state, head, files: result.and_then(Result::ok).unwrap_or_default(), replayed })
}

impl Ended {
    async fn outcome(self, site: &Site, operation_id: &str) -> Result<OperationOutcome> {
        Ok(OperationOutcome {
            operation_id: operation_id.into(),
            state: self.state,
            head_sha: self.head,
            conflicts: (self.state == OperationState::Conflicts).then_some(self.files),
            pull_request: site.pull_request().await?.as_ref().map(Into::into),
            replayed: self.replayed,
        })
    }
}
