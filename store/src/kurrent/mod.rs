//! A live copy of the log in KurrentDB, and the way back from it.
//!
//! KurrentDB has no append over several streams, so each organisation has a stream of marks that says how
//! far the copy is whole. Keeping them there, not here, means that an empty server is simply filled again.

mod copy;
mod import;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use eventstore::{Client, ClientSettings, ReadStreamOptions, RecordedEvent, StreamPosition};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MARKS: &str = "rivetd-copy.";
const PATIENCE: Duration = Duration::from_secs(30);

/// A KurrentDB server or cluster. Nothing connects until it is used.
#[derive(Clone)]
pub struct KurrentDb {
    settings: ClientSettings,
    lag: Arc<AtomicU64>,
}

impl KurrentDb {
    /// Takes a connection string such as `kurrentdb://user:password@host:2113`.
    pub fn new(url: &str) -> Result<KurrentDb> {
        // The client's own message may quote the password.
        let refusal =
            "the KurrentDB URL is not valid; it looks like kurrentdb://user:password@host:2113?tls=true";
        let settings = url.trim().parse().map_err(|_| Error::Invalid(refusal.into()))?;
        Ok(KurrentDb { settings, lag: Arc::default() })
    }

    /// How many events this process has yet to copy. 0 while another process is the one that copies.
    pub fn lag(&self) -> u64 {
        self.lag.load(Ordering::Relaxed)
    }

    /// A client that has failed to connect stays closed, so each attempt makes its own.
    fn client(&self) -> Result<Client> {
        Client::new(self.settings.clone()).map_err(|error| Error::Invalid(format!("KurrentDB: {error}")))
    }
}

/// How far an organisation has been copied.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Mark {
    reached: Point,
    /// The last point that was a head, and so splits no append. It is in an earlier epoch until a new
    /// one has been copied that far.
    whole: Option<Point>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Point {
    epoch: u64,
    position: u64,
    hash: String,
}

/// Positions and revisions may repeat in a new epoch, so each has streams of its own.
fn prefix(org: &str, epoch: u64) -> String {
    format!("rivetd.{org}.{epoch}.")
}

/// An organisation's last mark and its revision.
async fn last_mark(client: &Client, org: &str) -> Result<Option<(Mark, u64)>> {
    let Some(event) = last_event(client, &format!("{MARKS}{org}")).await? else { return Ok(None) };
    let mark = serde_json::from_slice(&event.data)
        .map_err(|error| Error::Invalid(format!("the last event of {MARKS}{org} is not a mark: {error}")))?;
    Ok(Some((mark, event.revision)))
}

async fn last_event(client: &Client, stream: &str) -> Result<Option<RecordedEvent>> {
    let options = ReadStreamOptions::default().position(StreamPosition::End).backwards().max_count(1);
    patiently(async {
        match client.read_stream(stream, &options).await?.next().await {
            Err(eventstore::Error::ResourceNotFound) => Ok(None),
            last => Ok(last?.and_then(|resolved| resolved.event)),
        }
    })
    .await
}

async fn patiently<T>(call: impl Future<Output = eventstore::Result<T>>) -> Result<T> {
    let answer =
        tokio::time::timeout(PATIENCE, call).await.unwrap_or(Err(eventstore::Error::DeadlineExceeded));
    answer.map_err(|error| Error::Unavailable(format!("KurrentDB: {error}")))
}
