//! Running a command.

use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use crate::providers::builtin::clip::Clip;
use crate::{Action, Context, Error, Result, Verdict};

const DEFAULT_SECONDS: u64 = 600;
const MAX_SECONDS: u64 = 1500;
/// How long output is awaited after the exit, since a background process may hold the pipe open.
const DRAIN: Duration = Duration::from_millis(100);

/// Runs a command in a new shell in the working directory, without input, and shows its output. The user may be
/// asked first, so prefer the other tools for files. Background processes end with your turn at the latest.
#[derive(Deserialize, JsonSchema)]
pub struct Bash {
    command: String,
    /// When to kill it: 600 unless given, 1500 at most.
    #[serde(default)]
    timeout_seconds: u64,
}

impl Bash {
    pub(super) async fn run(self, context: &Context, dir: &Path, max_bytes: usize) -> Result<String> {
        if let Verdict::Deny(reason) = context.permit(Action::Confined(self.command.clone())).await {
            return Err(Error::new(reason));
        }
        // One pipe for both streams keeps them in order.
        let (reader, writer) = std::io::pipe()?;
        let mut child = context
            .shell(&self.command)?
            .current_dir(dir)
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
        let seconds =
            if self.timeout_seconds == 0 { DEFAULT_SECONDS } else { self.timeout_seconds.min(MAX_SECONDS) };

        let mut output = Clip::new(max_bytes);
        let ended = timeout(Duration::from_secs(seconds), async {
            tokio::select! {
                status = child.wait() => status,
                () = collect(&mut reader, &mut output) => child.wait().await,
            }
        })
        .await;
        if let (Err(_), Some(group)) = (&ended, group) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        if timeout(DRAIN, collect(&mut reader, &mut output)).await.is_err() {
            // A server started in the background must not die of a closed pipe.
            tokio::spawn(async move { tokio::io::copy(&mut reader, &mut tokio::io::sink()).await });
        }

        let output = output.into_text();
        match ended {
            Err(_) => Err(Error::new(format!("{output}\n[killed after {seconds} s]"))),
            Ok(status) => match status? {
                status if !status.success() => Err(Error::new(format!("{output}\n[{status}]"))),
                _ if output.trim().is_empty() => Ok("[no output]".into()),
                _ => Ok(output),
            },
        }
    }
}

async fn collect(reader: &mut pipe::Receiver, output: &mut Clip) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(read @ 1..) = reader.read(&mut buffer).await {
        output.push(&buffer[..read]);
    }
}
