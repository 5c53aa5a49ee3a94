//! One request and its reply, of any size and duration, over messages that NATS never stores.
//!
//! ```text
//! asker      knock ─────────── part ─── last ─────────────────────── next ──────
//! answerer   ────── accept ─────── next ────── working working part ────── last
//! ```
//!
//! The knock holds no request, so it can be repeated to get past a paused gateway, and a paused process that
//! wakes up does nothing that was given up long ago. A part waits for `next`, so that a large reply never fills
//! the connection that others' signs of life must share.

use std::time::Duration;

use async_nats::Subscriber;
use domain::{Code, Failure};
use futures::StreamExt;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::{Nats, Result, unavailable};

const ACCEPT: u8 = b'A';
const PART: u8 = b'P';
const LAST: u8 = b'L';
const NEXT: u8 = b'N';
const WORKING: u8 = b'W';

/// Between knocks, and between signs of life.
const PULSE: Duration = Duration::from_millis(250);
const PART_BYTES: usize = 128 << 10;
const MAX_REQUEST: usize = 16 << 20;
/// The largest diff, even if JSON escapes every byte of it.
const MAX_REPLY: usize = 128 << 20;

/// One side's view of the way between a worker and the gateways.
pub(crate) struct Route {
    pub nats: Nats,
    pub outgoing: String,
    pub incoming: String,
    /// How long the other side may say nothing.
    pub silence: Duration,
}

impl Route {
    /// The outer error is the way's, and the inner one the other side's answer.
    pub async fn request(&self, request: impl Serialize + Send + 'static) -> Result<Result<Value>> {
        let request = match encode(request, MAX_REQUEST).await {
            Ok(request) => request,
            Err(failure) => return Ok(Err(failure)),
        };
        let mut exchange = self.patiently(self.knock()).await?;
        exchange.send(&request).await?;
        Ok(decode(exchange.receive(MAX_REPLY).await?).await.flatten())
    }

    /// Once `handle` has begun it is seen through, even if the asker has gone.
    pub async fn respond<Request, Reply>(
        self,
        knock: &[u8],
        handle: impl FnOnce(Request) -> Reply + Send + 'static,
    ) where
        Request: DeserializeOwned + Send + 'static,
        Reply: Future<Output = Result<Value>> + Send,
    {
        let responded = async {
            let mut exchange = self.patiently(self.accept(knock)).await?;
            let request = exchange.receive(MAX_REQUEST).await?;
            let mut work = tokio::spawn(async move {
                encode(Ok::<_, Failure>(handle(decode(request).await?).await?), MAX_REPLY).await
            });
            let reply = loop {
                tokio::select! {
                    reply = &mut work => break reply.map_err(internal).flatten(),
                    () = sleep(PULSE) => drop(exchange.say(WORKING, &[]).await),
                }
            };
            let failed = |failure| serde_json::json!(Err::<(), Failure>(failure)).to_string().into_bytes();
            exchange.send(&reply.unwrap_or_else(failed)).await
        };
        if let Err(failure) = responded.await {
            tracing::debug!(%failure, "an exchange broke off");
        }
    }

    async fn knock(&self) -> Result<Exchange<'_>> {
        let (id, mut frames) = self.listen().await?;
        loop {
            // With a reply subject, NATS says at once if nobody listens.
            let (door, own) = (format!("{}.open", self.outgoing), format!("{}.{id}", self.incoming));
            self.nats
                .client
                .publish_with_reply(door, own, id.to_string().into())
                .await
                .map_err(unavailable)?;
            if let Ok(frame) = timeout(PULSE, frames.next()).await {
                return match frame.as_ref().and_then(|frame| frame.payload.split_first()) {
                    Some((&ACCEPT, peer)) => self.exchange(frames, peer),
                    _ => Err(unavailable("nobody is listening")),
                };
            }
        }
    }

    async fn accept(&self, knock: &[u8]) -> Result<Exchange<'_>> {
        let (id, frames) = self.listen().await?;
        let exchange = self.exchange(frames, knock)?;
        exchange.say(ACCEPT, id.to_string().as_bytes()).await?;
        Ok(exchange)
    }

    async fn listen(&self) -> Result<(Uuid, Subscriber)> {
        self.nats.ensure_connected()?;
        let id = Uuid::new_v4();
        Ok((id, self.nats.subscribe(format!("{}.{id}", self.incoming)).await?))
    }

    fn exchange(&self, frames: Subscriber, peer: &[u8]) -> Result<Exchange<'_>> {
        let peer = Uuid::try_parse_ascii(peer).map_err(|_| out_of_turn())?;
        Ok(Exchange { route: self, frames, peer: format!("{}.{peer}", self.outgoing) })
    }

    async fn patiently<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.silence, step).await.map_err(|_| unavailable("the other side is silent"))?
    }
}

struct Exchange<'a> {
    route: &'a Route,
    frames: Subscriber,
    peer: String,
}

impl Exchange<'_> {
    async fn send(&mut self, body: &[u8]) -> Result<()> {
        let size = self.route.nats.client.max_payload().clamp(2, PART_BYTES) - 1;
        let mut parts = body.chunks(size);
        let last = parts.next_back().unwrap_or_default();
        for part in parts {
            self.say(PART, part).await?;
            if self.hear(&mut vec![]).await? != NEXT {
                return Err(out_of_turn());
            }
        }
        self.say(LAST, last).await
    }

    async fn receive(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut body = vec![];
        while body.len() <= limit {
            match self.hear(&mut body).await? {
                PART => self.say(NEXT, &[]).await?,
                LAST => return Ok(body),
                _ => return Err(out_of_turn()),
            }
        }
        Err(too_large(limit))
    }

    async fn say(&self, kind: u8, content: &[u8]) -> Result<()> {
        self.route.patiently(self.route.nats.publish(self.peer.clone(), [&[kind], content].concat())).await
    }

    /// The kind of the next frame that matters, whose content is added to `body`.
    async fn hear(&mut self, body: &mut Vec<u8>) -> Result<u8> {
        loop {
            let frame =
                self.route.patiently(async { self.frames.next().await.ok_or_else(out_of_turn) }).await?;
            match frame.payload.split_first() {
                // A repeated knock gets answers of its own.
                None | Some((&(ACCEPT | WORKING), _)) => {}
                Some((&kind, content)) => {
                    body.extend(content);
                    return Ok(kind);
                }
            }
        }
    }
}

/// On another thread, as is [`decode`], so that megabytes of JSON hold up no sign of life.
async fn encode(value: impl Serialize + Send + 'static, limit: usize) -> Result<Vec<u8>> {
    let json = tokio::task::spawn_blocking(move || serde_json::to_vec(&value).map_err(internal));
    Some(json.await.map_err(internal)??).filter(|json| json.len() <= limit).ok_or_else(|| too_large(limit))
}

async fn decode<T: DeserializeOwned + Send + 'static>(json: Vec<u8>) -> Result<T> {
    let value = tokio::task::spawn_blocking(move || serde_json::from_slice(&json));
    value.await.map_err(internal)?.map_err(|error| {
        internal(format_args!("a message on the bus cannot be read: {error}"))
            .hint("Run the same release of rivetd on gateways and workers.")
    })
}

fn internal(error: impl std::fmt::Display) -> Failure {
    Failure::new(Code::Internal, error.to_string())
}

fn too_large(limit: usize) -> Failure {
    Failure::new(Code::ResultTooLarge, format!("the bus carries at most {} MiB at once", limit >> 20))
}

fn out_of_turn() -> Failure {
    unavailable("the other side spoke out of turn")
}
