//! Calls that appended nothing are gathered per token and written behind the reply, once a second.

use std::{sync::atomic::Ordering, time::Duration};

use domain::{
    OrgId, TokenId, UserId, Via,
    calls::{Call, Calls, Counted, Event},
};
use foldhash::HashMap;
use parking_lot::Mutex;
use store::Priority;

use crate::{Actor, App};

const CALLS_PER_EVENT: usize = 500;

type Who = (OrgId, TokenId, Option<UserId>);

#[derive(Default)]
pub(crate) struct Trace {
    gathered: Mutex<HashMap<Who, HashMap<Call, u64>>>,
}

impl Actor {
    /// Records a token's call once, unless it succeeded and its own events already tell of it.
    pub fn trace(&self, call: Call) {
        let recorded = self.recorded.swap(true, Ordering::Relaxed);
        if let Some(token) = self.metadata.token.filter(|_| !recorded || call.code.is_some()) {
            self.app.trace.add((self.org, token, self.metadata.user), [(call, 1)]);
        }
    }
}

impl Trace {
    fn add(&self, who: Who, calls: impl IntoIterator<Item = (Call, u64)>) {
        let mut gathered = self.gathered.lock();
        let counts = gathered.entry(who).or_default();
        calls.into_iter().for_each(|(call, count)| *counts.entry(call).or_default() += count);
    }
}

impl App {
    pub(crate) async fn keep_tracing(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            // A task of its own, so that a shutdown cannot drop calls that were taken but not yet handed over.
            let app = self.clone();
            let _ = tokio::spawn(async move { app.flush_trace().await }).await;
        }
    }

    pub(crate) async fn flush_trace(&self) {
        let gathered = std::mem::take(&mut *self.trace.gathered.lock());
        futures::future::join_all(gathered.into_iter().map(|(who, calls)| self.write_trace(who, calls)))
            .await;
    }

    async fn write_trace(&self, who @ (org, token, user): Who, calls: HashMap<Call, u64>) {
        let mut actor = self.actor(org, Via::Mcp);
        (actor.metadata.token, actor.metadata.user) = (Some(token), user);
        let counted: Vec<_> = calls.iter().map(|(&call, &count)| Counted { call, count }).collect();
        let written = actor.transact_at(Priority::Output, |tx| {
            let events =
                counted.chunks(CALLS_PER_EVENT).map(|calls| Event::CallsTraced { calls: calls.into() });
            tx.append::<Calls>(token, events);
            std::future::ready(Ok(()))
        });
        if let Err(failure) = written.await {
            tracing::warn!(%failure, "could not write the trace of calls; it is kept for the next try");
            self.trace.add(who, calls);
        }
    }
}
