//! Reactors finish intents: they look at the state and at the world, act, and append the outcome.
//!
//! They keep no position in the log. An event prompts a look at once, and a sweep finds whatever a crash or
//! another gateway left undone, so a replay starts no effect. A lease keeps two processes off one intent.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use async_trait::async_trait;
use domain::{Code, Failure, OrgId, Via};
use futures::FutureExt;
use parking_lot::Mutex;
use store::Notice;
use tokio::{sync::broadcast::error::RecvError, time::MissedTickBehavior};

use crate::{Actor, App, OrFail, Result};

const LEASE: Duration = Duration::from_secs(9);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// The reactors that a server runs.
pub(crate) fn all() -> Vec<Arc<dyn Reactor>> {
    vec![
        Arc::new(crate::linear::Outbox),
        Arc::new(crate::linear::Writer),
        Arc::new(crate::tasks::Waker),
        Arc::new(crate::history::Erasures),
        Arc::new(crate::history::Expiry),
        Arc::new(crate::pull_requests::OPERATIONS),
        Arc::new(crate::pull_requests::PULL_REQUESTS),
        Arc::new(crate::pull_requests::CANDIDATES),
        Arc::new(crate::pull_requests::Poll),
        Arc::new(crate::workers::Moving),
    ]
}

#[async_trait]
pub trait Reactor: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    /// What this event may have given it to do, as an id.
    fn subject(&self, notice: &Notice) -> Option<String>;

    /// Every subject with something to do. It is asked all the time, so it must read an index.
    async fn pending(&self, actor: &Actor) -> Result<Vec<String>>;

    /// Asked before the lease is taken, which costs writes. For a reactor that most events do not concern.
    async fn has_work(&self, _actor: &Actor, _subject: &str) -> Result<bool> {
        Ok(true)
    }

    /// Does whatever is still to be done, which may be nothing. It can be cut off anywhere and run again. An
    /// error is retried with a growing pause, so a final failure is to be appended as the outcome instead.
    async fn react(&self, actor: &Actor, subject: &str) -> Result<()>;

    /// Whether it runs under a lease. What is prompted while another process holds that is left to a sweep.
    fn is_exclusive(&self) -> bool {
        true
    }

    fn sweep_every(&self) -> Duration {
        Duration::from_secs(3)
    }
}

/// The subjects in hand, by lease name, and whether each has been prompted again since it was last looked at.
#[derive(Default)]
pub(crate) struct Reactions(Mutex<HashMap<String, bool>>);

impl App {
    /// Has the subject looked at, in the background. A use case calls it when it waits for the outcome, since
    /// it may be running in a command with no server behind it.
    pub fn prompt(&self, reactor: Arc<dyn Reactor>, org: OrgId, subject: String) {
        let lease = format!("{}:{org}:{subject}", reactor.name());
        if self.reactions.0.lock().insert(lease.clone(), true).is_some() {
            return;
        }
        let app = self.clone();
        tokio::spawn(async move {
            let mut pause = FIRST_RETRY;
            while app.take_prompt(&lease) {
                let actor = app.actor(org, Via::Server);
                let reaction = async {
                    match reactor.has_work(&actor, &subject).await?
                        && !crate::history::is_held(&app, org, &subject).await?
                    {
                        true if !reactor.is_exclusive() => reactor.react(&actor, &subject).await.map(Some),
                        true => app.holding(&lease, reactor.react(&actor, &subject)).await,
                        false => Ok(None),
                    }
                };
                // A panic would otherwise leave the subject marked as in hand for ever.
                let reaction = async {
                    match AssertUnwindSafe(reaction).catch_unwind().await {
                        Ok(ended) => ended,
                        Err(_) => Err(Failure::new(Code::Internal, "the reactor panicked")),
                    }
                };
                match app.stopping.run_until_cancelled(reaction).await {
                    Some(Err(failure)) => {
                        tracing::warn!(reactor = reactor.name(), subject, %failure, "will try again");
                        app.reactions.0.lock().insert(lease.clone(), true);
                        tokio::time::sleep(pause).await;
                        pause = LAST_RETRY.min(pause * 2);
                    }
                    Some(Ok(_)) => pause = FIRST_RETRY,
                    None => return,
                }
            }
        });
    }

    /// For a command that has its outcome and is about to exit: a lease that it left would hold up the next one.
    pub async fn wind_down(&self) {
        let idle = async {
            while !self.reactions.0.lock().is_empty() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), idle).await;
    }

    fn take_prompt(&self, lease: &str) -> bool {
        let mut reactions = self.reactions.0.lock();
        let prompted = reactions.get_mut(lease).is_some_and(std::mem::take);
        if !prompted {
            reactions.remove(lease);
        }
        prompted
    }

    /// Does `work` under a lease. `None` if another process holds it, or took it over meanwhile.
    pub async fn holding<T>(&self, lease: &str, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let holder = &self.settings.instance;
        let take = || self.store.lease(lease, holder, LEASE);
        if !take().await.or_fail()? {
            return Ok(None);
        }
        let keep = async {
            loop {
                tokio::time::sleep(LEASE / 3).await;
                if !take().await.or_fail()? {
                    return Ok(None);
                }
            }
        };
        let outcome = tokio::select! {
            done = work => done.map(Some),
            lost = keep => lost,
        };
        // If this fails, the lease runs out by itself.
        let _ = self.store.release(lease, holder).await;
        outcome
    }

    pub(crate) async fn drive(&self, reactor: Arc<dyn Reactor>) {
        let mut notices = self.store.notices();
        let mut sweeps = tokio::time::interval(reactor.sweep_every());
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = sweeps.tick() => if let Err(failure) = self.sweep(&reactor).await {
                    tracing::debug!(reactor = reactor.name(), %failure, "could not look for unfinished work");
                },
                received = notices.recv() => match received {
                    Ok(notices) => for notice in notices.iter() {
                        if let Some(subject) = reactor.subject(notice) && let Ok(org) = notice.org.parse() {
                            self.prompt(reactor.clone(), org, subject);
                        }
                    },
                    Err(RecvError::Lagged(_)) => sweeps.reset_immediately(),
                    Err(RecvError::Closed) => return,
                },
            }
        }
    }

    async fn sweep(&self, reactor: &Arc<dyn Reactor>) -> Result<()> {
        for org in self.organization_ids().await? {
            for subject in reactor.pending(&self.actor(org, Via::Server)).await? {
                self.prompt(reactor.clone(), org, subject);
            }
        }
        Ok(())
    }
}
