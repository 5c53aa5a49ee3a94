//! One client of a session. It is served from the journal at its own pace, so it can never hold up a turn.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;

use super::attachment::Snapshot;
use super::host::Hub;
use super::journal;
use crate::agent::not_open;
use crate::lines::Lines;
use crate::{AgentEvent, PROTOCOL, Request, wire};

/// How much of the journal's end a snapshot carries.
const TAIL_BYTES: u64 = 512 << 10;
const CHUNK: u64 = 64 << 10;
/// How often a watcher that no longer writes is checked for having left.
const WATCHER_CHECK: Duration = Duration::from_secs(5);

/// What concerns one client alone, and so has no `seq`.
enum Aside {
    Line(Vec<u8>),
    Resume(u64),
}

pub async fn serve(mut stream: UnixStream, hub: Arc<Hub>) {
    let (reader, writer) = stream.split();
    let (aside, asides) = mpsc::channel(16);
    let mut listening = std::pin::pin!(listen(reader, &hub, aside));
    let mut telling = std::pin::pin!(tell(writer, &hub, asides));
    tokio::select! {
        // The greeting goes first, so that it does not already show this client's own message.
        biased;
        // A client that wrote and left at once is still heard out.
        told = &mut telling => if told.is_err() { listening.await },
        () = &mut listening => drop(telling.await),
    }
}

async fn listen(reader: ReadHalf<'_>, hub: &Hub, aside: mpsc::Sender<Aside>) {
    let mut lines = Lines::new(reader);
    while let Ok(Some(line)) = lines.next().await {
        let reply = match Request::from_line(line) {
            None => continue,
            Some(Err(text)) => Aside::Line(wire::line(&AgentEvent::Error { text })),
            Some(Ok(request)) => match screen(hub, request) {
                Ok(request) => {
                    let _ = hub.input.send(request).await;
                    continue;
                }
                Err(Some(reply)) => reply,
                Err(None) => continue,
            },
        };
        let _ = aside.send(reply).await;
    }
}

/// The request for the agent, or what the session answers by itself.
fn screen(hub: &Hub, request: Request) -> Result<Request, Option<Aside>> {
    let journal = hub.journal.lock();
    let summary = &journal.as_ref().ok_or(None)?.summary;
    match request {
        Request::UserMessage { text, id } => {
            let id = id.unwrap_or_else(wire::new_message_id);
            if summary.accepted.contains(&id) {
                let again = json!({"event": "message_accepted", "id": id, "text": text, "duplicate": true});
                return Err(Some(Aside::Line(wire::line(&again))));
            }
            let first = hub.forwarded.lock().insert(id.clone());
            first.then_some(Request::UserMessage { text, id: Some(id) }).ok_or(None)
        }
        Request::Permission { id, .. } if !summary.pending.iter().any(|prompt| prompt.is(&id)) => {
            Err(Some(Aside::Line(wire::line(&not_open(&id)))))
        }
        Request::Resume { after } => Err(Some(Aside::Resume(after))),
        request => Ok(request),
    }
}

async fn tell(mut writer: WriteHalf<'_>, hub: &Hub, mut asides: mpsc::Receiver<Aside>) -> io::Result<()> {
    let file = File::open(hub.session.dir.join(journal::FILE))?;
    let mut written = hub.written.clone();
    let Some((greeting, mut offset)) = greet(hub, &file)? else { return Ok(()) };
    writer.write_all(&greeting).await?;
    drop(greeting);

    let (mut read_only, mut ended) = (false, false);
    loop {
        let end = *written.borrow_and_update();
        while offset < end {
            let chunk = read(&file, offset, end.min(offset + CHUNK))?;
            writer.write_all(&chunk).await?;
            offset += chunk.len() as u64;
        }
        if ended {
            return Ok(());
        }
        tokio::select! {
            biased;
            aside = asides.recv(), if !read_only => match aside {
                Some(Aside::Line(line)) => writer.write_all(&line).await?,
                Some(Aside::Resume(after)) => {
                    offset = journal::offset_after(&hub.session.dir, after).await?;
                    writer.write_all(&wire::line(&json!({"event": "resumed", "after": after}))).await?;
                }
                None => read_only = true,
            },
            changed = written.changed() => ended = changed.is_err(),
            () = tokio::time::sleep(WATCHER_CHECK), if read_only => {}
        }
        if read_only && writer.ready(Interest::WRITABLE).await?.is_write_closed() {
            return Ok(());
        }
    }
}

/// `ready` and the snapshot, and where in the journal the live stream goes on from them.
fn greet(hub: &Hub, file: &File) -> io::Result<Option<(Vec<u8>, u64)>> {
    let journal = hub.journal.lock();
    let Some(summary) = journal.as_ref().map(|journal| &journal.summary) else { return Ok(None) };
    let start = summary.bytes.saturating_sub(TAIL_BYTES);
    let tail = read(file, start, summary.bytes)?;
    let whole_lines = tail.split(|&byte| byte == b'\n').skip(usize::from(start > 0));
    let snapshot = Snapshot {
        busy: summary.is_busy(),
        tail: whole_lines.filter_map(|line| serde_json::from_slice::<&RawValue>(line).ok()).collect(),
        pending: summary.pending.clone(),
        last_seq: summary.last_seq,
        provider: hub.record.provider.clone(),
        model: hub.record.model.clone(),
        cwd: hub.record.cwd.clone(),
    };
    let lines = [wire::line(&AgentEvent::Ready { protocol: PROTOCOL }), wire::line(&snapshot)];
    Ok(Some((lines.concat(), summary.bytes)))
}

fn read(file: &File, from: u64, to: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (to - from) as usize];
    file.read_exact_at(&mut bytes, from)?;
    Ok(bytes)
}
