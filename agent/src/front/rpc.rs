//! RPC mode: one JSON object for each line in, and one for each line out.

use std::io;

use tokio::io::{AsyncWriteExt, stdin, stdout};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

use crate::lines::Lines;
use crate::{Agent, AgentEvent, PROTOCOL, Prompt, Request, Usage, wire};

/// Runs until a `shutdown`, or until standard input has closed and the last turn has ended.
pub async fn rpc(Agent { input, mut events }: Agent) -> io::Result<()> {
    let mut out = stdout();
    let mut write = async |bytes: Vec<u8>| {
        out.write_all(&bytes).await?;
        out.flush().await
    };
    write(wire::line(&AgentEvent::Ready { protocol: PROTOCOL })).await?;

    let remote = input.clone();
    let (complain, mut complaints) = mpsc::channel(16);
    let reader = tokio::spawn(async move {
        let mut lines = Lines::new(stdin());
        while let Ok(Some(line)) = lines.next().await {
            match Request::from_line(line) {
                Some(Ok(request)) => drop(input.send(request).await),
                Some(Err(text)) => drop(complain.send(AgentEvent::Error { text }).await),
                None => {}
            }
        }
        let _ = input.send(Request::Finish).await;
    });

    let mut result = Ok(());
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            biased;
            Some(complaint) = complaints.recv() => batch.push(complaint),
            count = events.recv_many(&mut batch, 256) => if count == 0 { break },
        }
        let lines: Vec<_> = batch.drain(..).filter_map(on_a_pipe).map(|event| wire::line(&event)).collect();
        if result.is_ok() {
            result = write(lines.concat()).await;
            // With nobody listening, a prompt would wait for ever.
            if result.is_err() {
                let input = remote.clone();
                tokio::spawn(async move { input.send(Request::Shutdown).await });
            }
        }
    }
    reader.abort();
    result
}

/// A pipe gets exactly the events and fields of [`PROTOCOL`].
fn on_a_pipe(event: AgentEvent) -> Option<AgentEvent> {
    use AgentEvent::*;

    match event {
        AskUser(prompt) => Some(AskUser(Prompt { key: String::new(), command: None, ..prompt })),
        TurnOutcome(turn) => {
            let usage = Usage { cost_usd: None, model: None, tool_calls: 0, ..turn.usage };
            Some(TurnOutcome(crate::TurnOutcome { usage, last_message: None, ..turn }))
        }
        MessageAccepted { .. } | TurnStarted | PromptClosed { .. } | Resumable { .. } | Unknown => None,
        event => Some(event),
    }
}

/// Joins standard input and output to a session's socket, until the session ends.
/// When standard input closes, it goes on watching.
pub async fn relay(stream: UnixStream) -> io::Result<()> {
    let (mut from, mut to) = stream.into_split();
    let forward = tokio::spawn(async move { tokio::io::copy(&mut stdin(), &mut to).await });
    let copied = tokio::io::copy(&mut from, &mut stdout()).await;
    forward.abort();
    match copied {
        // The session ended with a request unread, or the reader has seen enough.
        Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe) => {
            Ok(())
        }
        copied => copied.map(drop),
    }
}
