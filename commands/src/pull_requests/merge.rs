//! Merging exactly what was reviewed.

use std::sync::atomic::{AtomicBool, Ordering};

use chrono::TimeDelta;
use domain::{
    Failure, Sha, TaskId,
    publication::{self, Publication},
    publish::Inspect,
    pull_request::{Event, Merge, Merging, Method, PullRequest, Refusal, State},
    repo::Forge,
};
use integrations::forge::Merged;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Deadline, PullRequestView, observe::Depth, reactors, site::Site};
use crate::{Caller, Result, workers};

/// For this long, the look that came before the intent still holds.
const FRESH: TimeDelta = TimeDelta::seconds(1);

#[derive(Clone, Copy, Debug)]
pub struct MergeRequest {
    /// The head that the caller reviewed.
    pub reviewed: Sha,
    pub method: Method,
    /// Whatever the checks say, and although work may be unpublished. Only a person can ask for that.
    pub anyway: bool,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MergeOutcome {
    pub merged: bool,
    /// The commit on the base branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_sha: Option<Sha>,
    /// While it is `running`, repeat the same call. `queued` means that the forge's merge queue has it.
    pub state: MergeState,
    pub pull_request: PullRequestView,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MergeState {
    Done,
    Running,
    Queued,
}

pub async fn merge(caller: &Caller, id: TaskId, request: MergeRequest) -> Result<MergeOutcome> {
    let deadline = Deadline::new(caller);
    let site = Site::to_read(caller, id).await?;
    if request.anyway {
        caller.require_person()?;
    }
    let known = site.pull_request().await?;
    let settled = |pull: &PullRequest| pull.state == State::Merged && pull.head == request.reviewed;
    let under_way = |pull: &PullRequest| pull.merging.as_ref().is_some_and(|it| it.head == request.reviewed);
    if !known.as_ref().is_some_and(|pull| settled(pull) || under_way(pull)) {
        Deadline::look(ask(caller, &site, known, request)).await?;
    }
    reactors::PULL_REQUESTS.prompt(caller, id);
    let pull =
        deadline.wait(caller, id, || caller.get::<PullRequest>(id), |pull| pull.merging.is_none()).await?;
    let state = match &pull.merge_failure {
        _ if settled(&pull) => MergeState::Done,
        _ if pull.merging.is_some() => MergeState::Running,
        _ if pull.queued => MergeState::Queued,
        Some(failure) => return Err(failure.clone()),
        None => return Err(Refusal::HeadChanged(pull.head).into()),
    };
    let merged = state == MergeState::Done;
    Ok(MergeOutcome { merged, merge_sha: pull.merge_commit, state, pull_request: (&pull).into() })
}

async fn ask(caller: &Caller, site: &Site, known: Option<PullRequest>, request: MergeRequest) -> Result<()> {
    let MergeRequest { reviewed, method, anyway } = request;
    site.task.checkout()?;
    match site.repo.policy.forge {
        Forge::Plain => workers::may_use_worker(caller, &site.task).await?,
        _ => caller.repo(site.task.repo).await.and(site.forge().await).map(drop)?,
    }
    let base_branch = known.as_ref().map_or(site.base_branch(), |pull| &pull.description.base_branch);
    let inspect = async {
        if anyway { Ok(None) } else { site.git(base_branch, Inspect { fetch: true }).await.map(Some) }
    };
    let (pull, checkout) = tokio::join!(site.discover(depth(anyway)), inspect);
    let pull = pull?.ok_or(Refusal::NotOpened)?;
    if pull.state == State::Merged && pull.head == reviewed {
        return Ok(());
    }
    pull.mergeable_at(reviewed)?;
    let (checkout, email, no_checks) = (checkout?, &*caller.member.email, site.repo.policy.no_checks);
    let merge = Merge { reviewed, method, email, no_checks, checkout: checkout.as_ref() };
    caller
        .transact(|tx| async move {
            if tx.load::<Publication>(site.id).await?.state.is_some_and(|now| now.running.is_some()) {
                return Err(publication::Refusal::Busy.into());
            }
            let mut pull = tx.load::<PullRequest>(site.id).await?;
            pull.emit(pull.get()?.merge(merge)?);
            Ok(())
        })
        .await
}

fn depth(anyway: bool) -> Depth {
    if anyway { Depth::Bare } else { Depth::Full }
}

/// The reactor's part.
pub(super) async fn carry_out(site: &Site, merging: &Merging) -> Result<()> {
    let fresh = AtomicBool::new((crate::now() - merging.at).abs() < FRESH);
    let outcome = match reactors::persist(site, || {
        attempt(site, merging, fresh.swap(false, Ordering::Relaxed))
    })
    .await
    {
        Ok(Some(Merged::Done(commit))) => Event::PullRequestMerged { head: merging.head, commit },
        Ok(Some(Merged::Queued)) => Event::MergeQueued {},
        Ok(None) => return Ok(()),
        Err(Failure { code, message, hint }) => Event::MergeFailed { code, text: (message, hint) },
    };
    let unanswered = |now: &PullRequest| Ok((now.merging.as_ref() == Some(merging)).then(|| outcome.clone()));
    site.actor.decide(site.id, unanswered).await.map(drop)
}

/// `None` if a look at the forge found it merged, and has recorded that.
async fn attempt(site: &Site, merging: &Merging, fresh: bool) -> Result<Option<Merged>> {
    let pull = if fresh { site.pull_request().await? } else { site.refresh(depth(merging.anyway)).await? };
    let pull = pull.ok_or(Refusal::NotOpened)?;
    if pull.state == State::Merged {
        return Ok(None);
    }
    // After a crash or an outage, what allowed it then may no longer hold.
    pull.mergeable_at(merging.head)?;
    if !merging.anyway {
        pull.checks_pass(site.repo.policy.no_checks)?;
    }
    let failure = match site.forge().await?.merge(&(&pull).into(), merging).await {
        Ok(merged) => return Ok(Some(merged)),
        Err(failure) => failure,
    };
    // A refusal may only mean that an earlier attempt got through.
    match site.refresh(Depth::Bare).await {
        Ok(Some(now)) if now.state == State::Merged => Ok(None),
        Ok(Some(now)) if now.head != merging.head => Err(Refusal::HeadChanged(now.head).into()),
        Err(unseen) if reactors::is_passing(&unseen) => Err(unseen),
        _ => Err(failure),
    }
}
