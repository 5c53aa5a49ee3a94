//! Running an operator's shell command, such as `--setup`, on a checkout's untrusted content.

use std::{
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use agent::{Confinement, process::Family};
use domain::Failure;
use tokio::{io::AsyncReadExt, net::unix::pipe, process::Child};

use crate::worker::internal;

const MAX_SILENCE: Duration = Duration::from_secs(30 * 60);

/// A running command. It is confined where that is possible, and has a clean environment.
pub struct Script {
    child: Child,
    output: pipe::Receiver,
    open: bool,
    status: Option<ExitStatus>,
    /// The start of a character that the next read completes.
    bytes: Vec<u8>,
}

pub enum Step {
    /// From standard output or error.
    Printed(String),
    /// All its processes are gone.
    Exited(ExitStatus),
}

impl Script {
    /// Whoever drops a script before it has exited must call `family.end_all()`.
    pub fn start(
        text: &str,
        cwd: &Path,
        confinement: &Confinement,
        family: &Family,
    ) -> Result<Self, Failure> {
        let shell = crate::git::on_path("bash").unwrap_or_else(|| "/bin/sh".into());
        let mut command = confinement.command(cwd, shell).map_err(internal)?;
        command.args(["-c", "--", text]).env_clear().envs(agent::basic_env()).kill_on_drop(true);
        family.enrol(&mut command);
        let mut start = || {
            let (reader, writer) = std::io::pipe()?;
            let child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
            let output = pipe::Receiver::from_owned_fd(reader.into())?;
            std::io::Result::Ok(Self { child, output, open: true, status: None, bytes: vec![] })
        };
        start().map_err(|error| internal(format!("the command could not be started: {error}")))
    }

    /// Cancel-safe.
    pub async fn next(&mut self, family: &Family) -> Result<Step, Failure> {
        loop {
            self.bytes.reserve(16 << 10);
            let patience = if self.status.is_some() { Duration::from_secs(1) } else { MAX_SILENCE };
            tokio::select! {
                read = self.output.read_buf(&mut self.bytes), if self.open => {
                    self.open = read.map_err(internal)? > 0;
                    let whole = if self.open { crate::text::whole_characters(&self.bytes) } else { self.bytes.len() };
                    if whole > 0 {
                        return Ok(Step::Printed(String::from_utf8_lossy(self.bytes.drain(..whole).as_slice()).into()));
                    }
                }
                status = self.child.wait(), if self.status.is_none() => {
                    // What it left in the background would hold the pipe open.
                    family.end_all().await;
                    self.status = Some(status.map_err(internal)?);
                }
                () = tokio::time::sleep(patience), if self.open || self.status.is_none() => match self.status {
                    Some(status) => return Ok(Step::Exited(status)),
                    None => return Err(internal(format!("the command printed nothing for {} s", patience.as_secs()))),
                },
                else => return Ok(Step::Exited(self.status.unwrap_or_default())),
            }
        }
    }
}
