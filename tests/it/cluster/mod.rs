//! Several gateways and workers, on real PostgreSQL and NATS.

mod bus;
mod faults;
mod gateways;
mod operations;
mod workers;

use std::time::{Duration, Instant};

use async_nats::{ConnectOptions, jetstream};
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use testkit::{eventually, nats};

/// A busy machine can make any one try late, but not all of them.
async fn best_of_five(mut timed: impl AsyncFnMut() -> Duration, goal: Duration) {
    let mut times = vec![];
    while times.last().is_none_or(|took| *took > goal) {
        assert!(times.len() < 5, "{times:?} are all over {goal:?}");
        times.push(timed().await);
    }
}

async fn time(work: impl Future) -> Duration {
    let started = Instant::now();
    work.await;
    started.elapsed()
}

/// Every message that a stream holds, as a user's own consumer would read it. Empty if there is no stream yet.
async fn stored(server: &nats::Server, stream: &str) -> Vec<async_nats::Message> {
    let login = ConnectOptions::with_user_and_password(nats::LOGIN.0.into(), nats::LOGIN.1.into());
    let context = jetstream::new(login.connect(&server.address).await.unwrap());
    let Ok(stream) = context.get_stream(stream).await else { return vec![] };
    let count = stream.cached_info().state.messages as usize;
    let consumer = stream.create_consumer(jetstream::consumer::pull::Config {
        ack_policy: jetstream::consumer::AckPolicy::None,
        ..Default::default()
    });
    let messages = consumer.await.unwrap().messages().await.unwrap();
    messages.take(count).map_ok(|message| message.message).try_collect().await.unwrap()
}

/// The published events, once they reach the end of `log`, and no further than that.
async fn published(server: &nats::Server, log: &[Value]) -> Vec<Value> {
    eventually("the log is published", async || {
        let messages = stored(server, "RIVETD_EVENTS").await;
        let mut events: Vec<Value> =
            messages.iter().map(|message| serde_json::from_slice(&message.payload).unwrap()).collect();
        let last = events.iter().position(|event| event["id"] == log.last().unwrap()["id"])?;
        events.truncate(last + 1);
        Some(events)
    })
    .await
}

async fn get(url: String) -> (u16, String) {
    let reply = testkit::Client::new("", "").http.get(url).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

/// The value of the series with this name and these labels.
async fn metric(server: &testkit::Rivetd, series: &str) -> Option<f64> {
    let (_, metrics) = get(format!("{}/metrics", server.url)).await;
    metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}
