//! Bringing the log up to date with the forge.

use domain::{
    Code, Failure, Via,
    publication::{Publication, Work},
    pull_request::{Event, Observation, PullRequest, Snapshot, State},
    repo::Forge,
};

use super::site::Site;
use crate::{Actor, Result};

const ATTEMPTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    Bare,
    /// The same, for the operation that is editing the pull request.
    Editing,
    /// With the checks and the reviews.
    Full,
}

impl Site {
    /// The task's pull request as it is now, if it has one.
    pub async fn refresh(&self, depth: Depth) -> Result<Option<PullRequest>> {
        for _ in 0..ATTEMPTS {
            let known = match self.pull_request().await? {
                Some(known) if known.state != State::Merged => known,
                settled => return Ok(settled),
            };
            let forge = self.forge().await?;
            let deleted = || Snapshot { state: State::Closed, ..Snapshot::from(&known) };
            let snapshot = forge.read(known.number).await?.unwrap_or_else(deleted);
            let (mut seen, mut whole) = (Observation { snapshot, checks: None, reviews: None }, Ok(()));
            if depth == Depth::Full && seen.snapshot.state == State::Open {
                // If this fails, what has been seen is recorded all the same.
                whole = tokio::try_join!(forge.checks(&seen.snapshot), forge.reviews(known.number))
                    .map(|(checks, reviews)| (seen.checks, seen.reviews) = (Some(checks), Some(reviews)));
            }
            let (seen, revision) = (&seen, known.revision);
            let recorded = self
                .observer()
                .transact(|tx| async move {
                    let mut pull = tx.load::<PullRequest>(self.id).await?;
                    let mut events = self.changes(pull.state.as_ref(), seen);
                    // Someone else has recorded a look meanwhile, which may be the later of the two.
                    if pull.get()?.revision != revision && !events.is_empty() {
                        return Ok(None);
                    }
                    // A forge makes an edit field by field, so only the editor knows when it is whole.
                    let is_edit = |event: &Event| matches!(event, Event::PullRequestEdited { .. });
                    if depth != Depth::Editing
                        && events.iter().any(is_edit)
                        && tx.load::<Publication>(self.id).await?.state.is_some_and(is_editing)
                    {
                        events.retain(|event| !is_edit(event));
                    }
                    pull.emit(events);
                    Ok(pull.state)
                })
                .await?;
            if recorded.is_some() {
                return whole.map(|()| recorded);
            }
        }
        Err(Failure::new(Code::Unavailable, "the pull request keeps changing").hint("Try again shortly."))
    }

    /// The same, and if none is open it looks for one that a person opened on the forge.
    pub async fn discover(&self, depth: Depth) -> Result<Option<PullRequest>> {
        let known = self.refresh(depth).await?;
        let pushed =
            self.actor.find::<Publication>(self.id).await?.and_then(|publication| publication.pushed);
        let spent = |pull: &PullRequest| {
            pull.state == State::Closed || pull.state == State::Merged && Some(pull.head) != pushed
        };
        if self.repo.policy.forge == Forge::Plain || pushed.is_none() || !known.as_ref().is_none_or(spent) {
            return Ok(known);
        }
        match self.forge().await?.find(&self.task.branch, self.base_branch()).await? {
            Some(found) if known.as_ref().is_none_or(|known| known.number < found.number) => {
                self.adopt(found).await?;
                self.refresh(depth).await
            }
            _ => Ok(known),
        }
    }

    /// Makes it the task's pull request, unless it is that already.
    pub async fn adopt(&self, snapshot: Snapshot) -> Result<()> {
        let seen = &Observation { snapshot, checks: None, reviews: None };
        let key = (self.repo.policy.forge, seen.snapshot.number);
        self.observer()
            .transact(|tx| async move {
                let mut pull = tx.load::<PullRequest>(self.id).await?;
                if pull.state.as_ref().is_none_or(|known| (known.forge, known.number) != key) {
                    pull.emit(self.changes(None, seen));
                }
                Ok(())
            })
            .await
    }

    /// On the `plain` forge, recording an edit is making it.
    pub async fn edit_plain(&self, edited: Snapshot) -> Result<()> {
        let event = Event::PullRequestEdited { is_draft: edited.is_draft, text: edited.description };
        self.actor.decide(self.id, |_: &PullRequest| Ok([event.clone()])).await.map(drop)
    }

    fn changes(&self, known: Option<&PullRequest>, seen: &Observation) -> Vec<Event> {
        PullRequest::observe(known, self.task.repo, self.repo.policy.forge, seen)
    }

    /// What happened on the forge is not the doing of the member whose call came upon it.
    fn observer(&self) -> Actor {
        if self.actor.metadata.user.is_none() {
            return self.actor.clone();
        }
        let mut server = self.actor.app.actor(self.actor.org, Via::Server);
        server.metadata.correlation = self.actor.metadata.correlation;
        server
    }
}

fn is_editing(publication: Publication) -> bool {
    publication.running.is_some_and(|running| matches!(running.plan.work, Work::Update { .. }))
}
