//! The reactors that finish a task's intents, and how long they keep trying.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use domain::{
    Aggregate, Code, Failure, TaskId, candidate::Candidate, publication::Publication,
    pull_request::PullRequest, split_stream,
};
use futures::future::BoxFuture;
use projections::{Projected, State};
use store::Notice;
use tokio::time::Instant;

use super::{merge, perform, plain, prepare, site::Site};
use crate::{Actor, OrFail, Result, reactor::Reactor};

/// How long an effect is tried while the worker or the forge is away. An intent holds up the task's next one, and
/// should not take effect long after its caller has stopped expecting it.
const PATIENCE: Duration = Duration::from_secs(10 * 60);

pub(crate) const OPERATIONS: Finisher<Publication> =
    Finisher { prompted_by: &["OperationRequested"], finish: |site, _| Box::pin(perform::perform(site)) };

pub(crate) const CANDIDATES: Finisher<Candidate> =
    Finisher { prompted_by: &["CandidateRequested"], finish: |site, _| Box::pin(prepare::write(site)) };

pub(crate) const PULL_REQUESTS: Finisher<PullRequest> = Finisher {
    prompted_by: &["MergeRequested", "ChecksObserved"],
    finish: |site, pull| match &pull.merging {
        Some(merging) => Box::pin(merge::carry_out(site, merging)),
        None => Box::pin(plain::run_checks(site, pull)),
    },
};

/// Finishes the intents in one kind of a task's streams.
pub(crate) struct Finisher<A> {
    prompted_by: &'static [&'static str],
    finish: for<'a> fn(&'a Site, &'a A) -> BoxFuture<'a, Result<()>>,
}

impl<A: Projected<Id = TaskId>> Finisher<A> {
    pub fn prompt(self, actor: &Actor, id: TaskId) {
        actor.app.prompt(Arc::new(self), actor.org, id.to_string());
    }
}

#[async_trait]
impl<A: Projected<Id = TaskId>> Reactor for Finisher<A> {
    fn name(&self) -> &'static str {
        A::CATEGORY
    }

    fn subject(&self, notice: &Notice) -> Option<String> {
        let (category, id) = split_stream(&notice.stream);
        (category == A::CATEGORY && self.prompted_by.contains(&&*notice.kind)).then(|| id.into())
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        let ids = projections::pull_requests::unfinished::<A>(&actor.app.store, actor.org).await.or_fail()?;
        Ok(ids.iter().map(TaskId::to_string).collect())
    }

    async fn react(&self, actor: &Actor, subject: &str) -> Result<()> {
        let Some(row) = actor.view::<State<A>>(subject).await? else { return Ok(()) };
        // The intent is also the cause of what follows in the task's other streams.
        let mut actor = actor.clone();
        if let Some(cause) = row.causes.last() {
            (actor.metadata.correlation, actor.metadata.causation) = (cause.correlation, Some(cause.event));
        }
        let Some(state) = row.into_state()?.filter(Aggregate::unfinished) else { return Ok(()) };
        (self.finish)(&Site::load(&actor, subject.parse()?).await?, &state).await
    }
}

/// Whether it may pass by itself, and leaves open what was done.
pub(super) fn is_passing(failure: &Failure) -> bool {
    matches!(failure.code, Code::Unavailable | Code::WorkerOffline)
}

/// Repeats an attempt that can run twice, until its result is one to record.
pub(super) async fn persist<T, F: Future<Output = Result<T>>>(
    site: &Site,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let (started, mut pause, mut unsure) = (Instant::now(), Duration::from_millis(100), false);
    loop {
        match attempt().await {
            Err(failure)
                if failure.code == Code::WorkerOffline
                    && site.actor.is_revoked(site.task.worker).await == Ok(true) =>
            {
                return Err(failure);
            }
            Err(failure) if is_passing(&failure) && started.elapsed() < PATIENCE => {
                tracing::debug!(%failure, "will try again");
                unsure = true;
            }
            // A rate limit is a plain no, unless it keeps us from seeing what an earlier attempt did.
            Err(failure)
                if failure.code == Code::UpstreamRateLimited && unsure && started.elapsed() < PATIENCE => {}
            result => return result,
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(15));
    }
}

/// Does `work`, or gives `None` as soon as the stream's state makes it `pointless`.
pub(super) async fn unless<A: Projected<Id = TaskId>, T>(
    site: &Site,
    pointless: impl Fn(&A) -> bool,
    work: impl Future<Output = T>,
) -> Result<Option<T>> {
    let overtaken = async {
        let mut watch = site.actor.app.watch(site.id);
        while site.actor.find::<A>(site.id).await?.is_some_and(|now| !pointless(&now)) {
            watch.changed().await;
        }
        Ok(None)
    };
    tokio::select! {
        done = work => Ok(Some(done)),
        none = overtaken => none,
    }
}
