//! A provider's program: starting it, talking to it in JSON lines, and ending all that it started.

mod family;

use std::collections::VecDeque;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

pub use family::Family;

use crate::error::Doing;
use crate::lines::{self, Line, Lines, MAX_LINE};
use crate::{Context, Error, Options, Result, wire};

/// How much of a program's standard error is kept, to explain its exit.
const STDERR_TAIL: usize = 2000;
/// How long output is awaited after an exit, since a child that lives on may hold the pipes open.
const DRAIN: Duration = Duration::from_millis(250);
const RUN_LIMIT: Duration = Duration::from_secs(60);

/// A running program that speaks JSON lines. Dropping it closes its standard input.
pub struct Process {
    context: Context,
    child: Child,
    stdin: mpsc::UnboundedSender<Vec<u8>>,
    stdout: Lines<ChildStdout>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    stderr_reader: JoinHandle<()>,
    /// How it exited, and when it was last heard since.
    exit: Option<(ExitStatus, Instant)>,
}

impl Process {
    pub(crate) fn spawn(mut command: Command, context: Context) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let name = &context.options().provider;
        let mut child = context.family().lead(&mut command).doing(|| format!("cannot start {name}"))?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(mut pipe), Some(stdout), Some(errors)) = pipes else { unreachable!("all three are piped") };

        // A task of its own, so that a program which does not read cannot hold up a cancel.
        let (stdin, mut queued) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(line) = queued.recv().await
                && pipe.write_all(&line).await.is_ok()
            {}
        });
        let stderr = Arc::<Mutex<VecDeque<u8>>>::default();
        let stderr_reader = tokio::spawn(keep_tail(errors, stderr.clone()));
        Ok(Self { context, child, stdin, stdout: Lines::new(stdout), stderr, stderr_reader, exit: None })
    }

    /// Queues a line. If the program is gone, [`next`](Self::next) says so.
    pub fn send(&self, message: &impl Serialize) {
        let _ = self.stdin.send(wire::line(message));
    }

    /// The next line that is a `T`; others are skipped. The program's exit is an error that explains it.
    /// Cancel-safe.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        loop {
            let Some(line) = self.line().await? else { return Err(self.obituary().await) };
            self.context.heard();
            match line {
                Line::Text(text) => match lines::parse(&text) {
                    Ok(message) => return Ok(message),
                    Err(error) => tracing::debug!(%error, "skipped a line from the provider"),
                },
                Line::TooLong => {
                    let name = &self.context.options().provider;
                    self.context
                        .info(format!("skipped a line of over {} MiB from {name}", MAX_LINE >> 20))
                        .await;
                }
            }
        }
    }

    async fn line(&mut self) -> Result<Option<Line>> {
        loop {
            let deadline = self.exit.map(|(_, heard)| heard + DRAIN);
            tokio::select! {
                biased;
                line = self.stdout.next() => {
                    if let (Some((_, heard)), Ok(Some(_))) = (&mut self.exit, &line) {
                        *heard = Instant::now();
                    }
                    return Ok(line?);
                }
                status = self.child.wait(), if deadline.is_none() => self.exit = Some((status?, Instant::now())),
                () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => {
                    return Ok(None);
                }
            }
        }
    }

    async fn obituary(&mut self) -> Error {
        let how = match timeout(4 * DRAIN, self.child.wait()).await {
            Ok(Ok(status)) => format!("ended unexpectedly ({status})"),
            _ => "closed its output".to_owned(),
        };
        if !self.stderr_reader.is_finished() {
            let _ = timeout(DRAIN, &mut self.stderr_reader).await;
        }
        let said = String::from_utf8_lossy(self.stderr.lock().make_contiguous()).trim().to_owned();
        let colon = if said.is_empty() { "" } else { ": " };
        Error::new(format!("{} {how}{colon}{said}", self.context.options().provider))
    }
}

async fn keep_tail(mut pipe: ChildStderr, tail: Arc<Mutex<VecDeque<u8>>>) {
    let mut buffer = vec![0; 8192];
    while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
        let mut tail = tail.lock();
        tail.extend(&buffer[..read]);
        let excess = tail.len().saturating_sub(STDERR_TAIL);
        tail.drain(..excess);
    }
}

/// Runs the provider's program to its end, outside any conversation: for a probe or a clean-up.
pub async fn run(options: &Options, args: &[&str]) -> Result<Output> {
    let mut command = provider_command(options)?;
    let family = Family::new();
    family.enrol(command.args(args).stdin(Stdio::null()));
    let output = timeout(RUN_LIMIT, command.output()).await;
    family.end_all().await;
    let doing = || format!("cannot run {}", options.provider);
    output.doing(doing)?.doing(doing)
}

/// Where the provider's program is, or why it cannot be started.
pub fn locate(options: &Options) -> Result<PathBuf> {
    let program = options.config.command.first().map_or("", String::as_str);
    find(program, options).ok_or_else(|| {
        let name = &options.provider;
        Error::new(format!(
            "`{program}` was not found: install it, or set `command` under [providers.{name}]"
        ))
    })
}

pub(crate) fn provider_command(options: &Options) -> Result<Command> {
    let program = locate(options)?;
    let mut command = match &options.confinement {
        Some(confinement) => confinement.provider(options, program)?,
        None => Command::new(program),
    };
    command.args(&options.config.command[1..]).current_dir(&options.cwd).env_clear().envs(&options.env);
    Ok(command)
}

pub(crate) fn find(program: &str, options: &Options) -> Option<PathBuf> {
    if program.contains('/') {
        return Some(options.cwd.join(program)).filter(|path| is_program(path));
    }
    find_on(options.env.get("PATH").map_or("/usr/local/bin:/usr/bin:/bin", String::as_str), program)
}

/// Relative entries of `path` are passed over, since they would lead into the checkout.
pub(crate) fn find_on(path: &str, program: &str) -> Option<PathBuf> {
    let dirs = path.split(':').map(Path::new).filter(|dir| dir.is_absolute());
    dirs.map(|dir| dir.join(program)).find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
