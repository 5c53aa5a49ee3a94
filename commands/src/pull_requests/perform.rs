//! Carrying out a task's operation. Each step that has an effect is recorded before the next begins.

use domain::{
    Code, Failure, Sha,
    publication::{
        Action, Event, Operation, Publication, Work,
        receipt::{self, OperationReceipt, Standing},
    },
    publish::{AbortSync, Commit, ContinueSync, Discard, Push, Signature, StartSync, Synced},
    pull_request::{Check, CheckState, PullRequest, Refusal, Snapshot, State},
    repo::Forge,
};

use super::{observe::Depth, reactors, site::Site};
use crate::Result;

/// The head that an operation leaves, and the files that it has to name.
type Finished = (Sha, Vec<String>);

pub(super) async fn perform(site: &Site) -> Result<()> {
    let Some(Publication { running: Some(first), .. }) = site.actor.find(site.id).await? else {
        return Ok(());
    };
    let first = &first;
    let attempt = || async {
        let publication: Publication = site.actor.get(site.id).await?;
        let taken_over =
            || Failure::new(Code::RevisionConflict, "another server has finished this operation");
        step(site, publication.still_running(first).ok_or_else(taken_over)?).await
    };
    let operation = first.key;
    let (event, standing) = match reactors::persist(site, attempt).await {
        Ok((head, text)) => {
            let conflicts = first.plan.work != Work::Discard && !text.is_empty();
            (
                Event::OperationFinished { operation, head, conflicts, text },
                Standing::Finished { head, conflicts },
            )
        }
        Err(Failure { code, message, hint }) => {
            (Event::OperationFailed { operation, code, text: (message, hint) }, Standing::Failed { code })
        }
    };
    record(site, first, &event, Some(standing)).await
}

async fn record(site: &Site, operation: &Operation, event: &Event, standing: Option<Standing>) -> Result<()> {
    site.actor
        .transact(|tx| async move {
            let mut publication = tx.load::<Publication>(site.id).await?;
            if publication.get()?.still_running(operation).is_some() {
                publication.emit([event.clone()]);
                if let Some(standing) = standing {
                    tx.append::<OperationReceipt>(
                        operation.key,
                        [receipt::Event::OperationSettled { standing }],
                    );
                }
            }
            Ok(())
        })
        .await
}

async fn step(site: &Site, running: &Operation) -> Result<Finished> {
    let Operation { key: operation, plan, ref inputs, at, .. } = *running;
    let (base, author) = (&*inputs.description.base_branch, Signature { email: inputs.email.clone(), at });
    let action = match plan.work {
        Work::Action { action, .. } => action,
        Work::Update { metadata_revision, .. } => return update(site, running, metadata_revision).await,
        Work::Discard => {
            let discard = Discard { head: plan.head, tree: plan.tree, paths: inputs.paths.clone() };
            return Ok((plan.head, site.git(site.base_branch(), discard).await?));
        }
    };
    let Synced { head, conflicts } = match action {
        Action::SyncBase | Action::SyncUpstream => {
            let branch = if action == Action::SyncBase { base } else { &site.task.branch }.into();
            let landed = site.pull_request().await?.and_then(|pull| pull.landed);
            site.git(base, StartSync { operation, branch, author, landed }).await?
        }
        Action::ContinueSync => site.git(base, ContinueSync { operation, author }).await?,
        Action::AbortSync => site.git(base, AbortSync { operation }).await?,
        Action::Commit | Action::CommitPush | Action::Push | Action::Create => {
            return Ok((publish(site, running, action, author).await?, vec![]));
        }
    };
    Ok((head, conflicts))
}

async fn publish(site: &Site, running: &Operation, action: Action, author: Signature) -> Result<Sha> {
    let (base, mut head) = (&running.inputs.description.base_branch, running.plan.head);
    if let Some(tree) = running.plan.tree {
        let message = running.inputs.commit_message.clone();
        head = site.git(base, Commit { head, tree, message, author }).await?;
        record(site, running, &Event::ChangesCommitted { commit: head }, None).await?;
    }
    if action == Action::Commit {
        return Ok(head);
    }
    if !running.pushed {
        site.git(base, Push { head }).await?;
        record(site, running, &Event::BranchPushed { head }, None).await?;
    }
    if action == Action::Create {
        create(site, running, head).await?;
    }
    // The work is done. If this look fails, a later one brings the pull request up to date.
    if let Ok(Some(pull)) = site.refresh(Depth::Full).await
        && action == Action::Push
    {
        retry_failed_checks(site, &pull).await?;
    }
    Ok(head)
}

async fn create(site: &Site, running: &Operation, head: Sha) -> Result<()> {
    let known = site.refresh(Depth::Bare).await?;
    match &known {
        Some(pull) if pull.state == State::Open => return Ok(()),
        Some(pull) if pull.state == State::Merged && pull.head == head => Err(Refusal::NotOpen(pull.state))?,
        _ => {}
    }
    let (forge, text, branch) = (site.forge().await?, &running.inputs.description, &site.task.branch);
    // What an earlier attempt opened may have been closed or merged since.
    let is_ours = |found: &Snapshot| {
        found.state == State::Open
            || found.head == head && known.as_ref().is_none_or(|it| it.number < found.number)
    };
    let opened = match forge.find(branch, &text.base_branch).await?.filter(is_ours) {
        Some(found) => found,
        None => match forge.open(branch, text, running.plan.is_draft).await {
            Ok(opened) => opened,
            // A duplicate is refused like any other fault.
            Err(refusal) if refusal.code == Code::ForgeRefused => {
                forge.find(branch, &text.base_branch).await?.filter(is_ours).ok_or(refusal)?
            }
            Err(failure) => return Err(failure),
        },
    };
    site.adopt(opened).await
}

async fn update(site: &Site, running: &Operation, metadata_revision: u64) -> Result<Finished> {
    let (text, is_draft) = (&running.inputs.description, running.plan.is_draft);
    let pull = site.refresh(Depth::Editing).await?.ok_or(Refusal::NotOpened)?;
    if (&pull.description, pull.is_draft) == (text, is_draft) {
        return Ok((pull.head, vec![]));
    }
    // On GitHub the text and the draft state are two calls, and an earlier attempt may have made the first.
    pull.editable_at(if pull.description == *text { pull.metadata_revision } else { metadata_revision })?;
    let updated = site.forge().await?.update(&Snapshot::from(&pull), text, is_draft).await;
    if site.repo.policy.forge == Forge::Plain {
        site.edit_plain(updated?).await?;
    } else {
        // Also after a failure, since part of it may have been done.
        let seen = site.refresh(Depth::Editing).await;
        updated.and(seen)?;
    }
    Ok((pull.head, vec![]))
}

/// With nobody else to run them again, a push of the same head does so on the `plain` forge.
async fn retry_failed_checks(site: &Site, pull: &PullRequest) -> Result<()> {
    let failed = pull.checks.values().filter(|check| check.state == CheckState::Failure);
    let again = Vec::from_iter(failed.map(|check| Check::new(&check.name, CheckState::Pending)));
    if pull.forge == Forge::Plain && pull.state == State::Open && !again.is_empty() {
        site.actor.decide(site.id, |now: &PullRequest| Ok(now.report(pull.head, again.clone()))).await?;
    }
    Ok(())
}
