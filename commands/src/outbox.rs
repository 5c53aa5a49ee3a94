//! Publishes every organisation's events, without their text. The log is the outbox, and one gateway relays it.
//!
//! The stream itself says how far it has come, so whatever JetStream loses is published again.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use bus::{EventStream, Mark, Nats, Published};
use domain::OrgId;
use serde::{Deserialize, Serialize};
use store::Event;
use tokio::time::{sleep, timeout};

use crate::{App, OrFail, Result};

const LEASE: &str = "outbox";
const PAGE: usize = 512;
/// After a commit, so that a round covers many.
const LINGER: Duration = Duration::from_millis(50);
const REVIEW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Outbox {
    lag: AtomicU64,
}

/// Stands in for the stream's word once an organisation's last message has aged out of it.
#[derive(Serialize, Deserialize)]
struct Reached {
    stream_created: i128,
    mark: Mark,
}

impl Outbox {
    /// The events yet to be published. 0 on every gateway but the one that relays.
    pub fn lag(&self) -> u64 {
        self.lag.load(Ordering::Relaxed)
    }

    /// Returns when the server is stopping.
    pub async fn run(&self, app: &App, nats: &Nats) {
        while !app.stopping.is_cancelled() {
            let relay = async { Ok(app.stopping.run_until_cancelled(self.relay(app, nats)).await) };
            _ = app.holding(LEASE, relay).await;
            self.lag.store(0, Ordering::Relaxed);
            app.stopping.run_until_cancelled(sleep(Duration::from_secs(1))).await;
        }
    }

    async fn relay(&self, app: &App, nats: &Nats) {
        let mut relay = Relay { app, lag: &self.lag, marks: HashMap::new(), failing: false };
        loop {
            if let Err(failure) = relay.follow(nats).await {
                if !std::mem::replace(&mut relay.failing, true) {
                    tracing::warn!(%failure, "events are not being published; they wait in the log");
                }
                _ = relay.behind().await;
                sleep(Duration::from_millis(500)).await;
            }
        }
    }
}

struct Relay<'a> {
    app: &'a App,
    lag: &'a AtomicU64,
    marks: HashMap<OrgId, Mark>,
    failing: bool,
}

impl Relay<'_> {
    /// Returns when the stream is no longer as it was left.
    async fn follow(&mut self, nats: &Nats) -> Result<()> {
        let (mut stream, mut notices) = (EventStream::open(nats).await?, self.app.store.notices());
        for org in self.app.organization_ids().await? {
            let mark = self.resume(&stream, org).await?;
            self.marks.insert(org, mark);
        }
        let (mut reviewed, mut unsaved) = (Instant::now(), HashMap::new());
        loop {
            notices = notices.resubscribe();
            let behind = self.behind().await?;
            for &(org, from) in &behind {
                let events = self.app.store.read_log(org.as_str(), from.position, PAGE).await.or_fail()?;
                let Some(last) = events.last() else { continue };
                stream
                    .publish(events.iter().map(|event| published(org, from.epoch, event)).collect())
                    .await?;
                let mark = Mark { position: last.position, ..from };
                self.marks.insert(org, mark);
                unsaved.insert(org, mark);
            }
            if std::mem::take(&mut self.failing) {
                tracing::info!("events are being published again");
            }
            if reviewed.elapsed() >= REVIEW {
                for (org, mark) in unsaved.drain() {
                    let note = serde_json::to_string(&Reached { stream_created: stream.created(), mark });
                    self.app
                        .store
                        .put_note(&note_key(org), &note.unwrap_or_default(), None)
                        .await
                        .or_fail()?;
                }
                if !stream.is_current().await? {
                    return Ok(());
                }
                reviewed = Instant::now();
            }
            if behind.is_empty() {
                _ = timeout(REVIEW, notices.recv()).await;
            }
            if self.lag.load(Ordering::Relaxed) < PAGE as u64 {
                sleep(LINGER).await;
            }
        }
    }

    async fn resume(&self, stream: &EventStream, org: OrgId) -> Result<Mark> {
        if let Some(mark) = stream.last(org).await? {
            return Ok(mark);
        }
        let note = self.app.store.note(&note_key(org)).await.or_fail()?;
        let reached = note.and_then(|note| serde_json::from_str::<Reached>(&note).ok());
        Ok(reached
            .filter(|noted| noted.stream_created == stream.created())
            .map_or_else(Mark::default, |noted| noted.mark))
    }

    /// The organisations with events to publish, and where those begin. A new epoch is published from its start.
    async fn behind(&self) -> Result<Vec<(OrgId, Mark)>> {
        let (mut behind, mut lag) = (vec![], 0);
        for head in self.app.store.heads().await.or_fail()? {
            let Ok(org) = head.org.parse() else { continue };
            let known = self.marks.get(&org).filter(|mark| mark.epoch == head.epoch);
            let from = known.copied().unwrap_or(Mark { epoch: head.epoch, position: 0 });
            if from.position < head.position {
                lag += head.position - from.position;
                behind.push((org, from));
            }
        }
        self.lag.store(lag, Ordering::Relaxed);
        Ok(behind)
    }
}

fn note_key(org: OrgId) -> String {
    format!("outbox:{org}")
}

fn published(org: OrgId, epoch: u64, event: &Event) -> Published<'_> {
    Published {
        org,
        mark: Mark { epoch, position: event.position },
        stream: &event.stream,
        revision: event.revision,
        id: event.id,
        kind: &event.kind,
        version: event.version,
        time: event.time,
        metadata: serde_json::from_str(&event.metadata).ok(),
        data: serde_json::from_str(&event.data).ok(),
    }
}
