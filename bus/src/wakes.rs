//! Word that there is something new. None of it holds more than a task's id.
//!
//! Each worker has a durable consumer, which the gateways make and which wants no acknowledgements. So a worker
//! needs no right to JetStream's API, whose replies go to any subject that the asker names.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use async_nats::jetstream::{
    consumer::{AckPolicy, push},
    message::PublishMessage,
    stream,
};
use domain::TaskId;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Address, Nats, RESYNC, Result, unavailable};

/// Tells the other gateways to look at the log.
const POKE: &str = "rivetd.poke";
/// How long a consumer is taken to be there before it is made sure of again.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// A gateway's wake-ups on their way out. Adding one never waits.
#[derive(Default)]
pub struct Wakes {
    /// Each with the position of its latest cause.
    waiting: Mutex<HashMap<(Address, TaskId), u64>>,
    added: Notify,
    missed: Notify,
}

impl Wakes {
    pub fn add(&self, worker: Address, task: TaskId, position: u64) {
        self.waiting.lock().insert((worker, task), position);
        self.added.notify_one();
    }

    pub fn add_all(&self) {
        self.missed.notify_one();
    }

    /// Never returns.
    pub async fn send(&self, nats: &Nats) {
        tokio::join!(self.send_each(nats), self.send_resyncs(nats));
    }

    async fn send_each(&self, nats: &Nats) {
        let (mut consumers, mut connections) = (HashMap::new(), nats.connections.clone());
        let mut failing = false;
        loop {
            self.added.notified().await;
            let wakes = std::mem::take(&mut *self.waiting.lock());
            if connections.has_changed().unwrap_or_default() {
                connections.mark_unchanged();
                consumers.clear();
            }
            let stored = store(nats, &wakes, &mut consumers).await;
            if let Err(failure) = &stored {
                if !failing {
                    tracing::warn!(%failure, "JetStream takes no wake-ups; workers that are connected still get them");
                }
                consumers.clear();
                for (worker, task) in wakes.into_keys() {
                    _ = nats.publish(doorbell(worker), task.as_str().into()).await;
                }
            }
            failing = stored.is_err();
        }
    }

    /// At the start, too: while no gateway ran, nobody woke anyone.
    async fn send_resyncs(&self, nats: &Nats) {
        let mut connections = nats.connections.clone();
        loop {
            connections.mark_unchanged();
            _ = nats.publish(RESYNC.into(), vec![]).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            tokio::select! {
                () = self.missed.notified() => {}
                Ok(()) = connections.changed() => {}
            }
        }
    }
}

async fn store(
    nats: &Nats,
    wakes: &HashMap<(Address, TaskId), u64>,
    consumers: &mut HashMap<Address, Instant>,
) -> Result<()> {
    nats.ensure_connected()?;
    consumers.retain(|_, made| made.elapsed() < TRUSTED_FOR);
    for &(worker, _) in wakes.keys() {
        if let std::collections::hash_map::Entry::Vacant(entry) = consumers.entry(worker) {
            make_consumer(nats, worker).await?;
            entry.insert(Instant::now());
        }
    }
    let publish = async |(&(worker, task), position): (&(Address, TaskId), &u64)| {
        // Every gateway sends every wake-up, so that it outlives any of them. The id makes them one.
        let message = PublishMessage::build().message_id(format!("{}.{position}", worker.org));
        let message = message.payload(task.to_string().into());
        nats.jetstream.send_publish(worker.subject("wake"), message).await?.await.map(drop)
    };
    let publishing: Vec<_> = wakes.iter().map(publish).collect();
    futures::stream::iter(publishing).buffer_unordered(256).try_collect().await.map_err(unavailable)
}

async fn make_consumer(nats: &Nats, worker: Address) -> Result<()> {
    let stream = nats.stream(stream::Config {
        name: "RIVETD_WAKES".into(),
        subjects: vec!["rivetd.wake.*.*".into()],
        max_age: Duration::from_secs(600),
        // Over before a restored log, whose positions repeat, can be served.
        duplicate_window: Duration::from_secs(2),
        ..Default::default()
    });
    let consumer = push::Config {
        durable_name: Some(format!("{}-{}", worker.org, worker.worker)),
        filter_subject: worker.subject("wake"),
        deliver_subject: doorbell(worker),
        ack_policy: AckPolicy::None,
        inactive_threshold: Duration::from_secs(24 * 3600),
        ..Default::default()
    };
    stream.await?.create_consumer(consumer).await.map(drop).map_err(unavailable)
}

fn doorbell(worker: Address) -> String {
    worker.subject("down") + ".wake"
}

impl Nats {
    /// A worker's wake-ups from now on. `None` stands for any that may have been lost.
    pub async fn wakes(
        &self,
        worker: Address,
    ) -> Result<impl futures::Stream<Item = Option<TaskId>> + use<>> {
        let rung = futures::stream::select(
            self.subscribe(doorbell(worker)).await?,
            self.subscribe(RESYNC.into()).await?,
        );
        let reconnected = futures::stream::unfold(self.connections.clone(), |mut connections| async move {
            connections.changed().await.ok().map(|()| (None, connections))
        });
        Ok(futures::stream::select(
            rung.map(|rung| str::from_utf8(&rung.payload).ok()?.parse().ok()),
            reconnected,
        ))
    }

    pub async fn poke(&self) {
        _ = self.publish(POKE.into(), vec![]).await;
    }

    /// The other gateways' pokes.
    pub async fn pokes(&self) -> Result<impl futures::Stream<Item = ()> + use<>> {
        Ok(self.subscribe(POKE.into()).await?.map(drop))
    }
}
