//! Starting a session's process, and starting it again when it dies.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::{Session, private_dir, private_file};
use crate::error::Doing;
use crate::{Error, Options, Result, basic_env, wire};

/// The one argument of a session's process.
pub const HOST_ARGUMENT: &str = "agent-session";
const RESTART_DELAYS: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(5)];

/// What a session's process reads from its standard input, where no other user can see the keys in it.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    program: PathBuf,
    pub session: Session,
    pub options: Options,
    pub idle_exit: Option<Duration>,
}

/// What it answers, before it closes its standard output.
#[derive(Serialize, Deserialize)]
pub enum Greeting {
    Listening,
    AlreadyRunning,
    Failed(String),
}

impl Launch {
    pub fn new(session: &Session, program: &Path, options: &Options, idle_exit: Option<Duration>) -> Self {
        Self { program: program.into(), session: session.clone(), options: options.clone(), idle_exit }
    }

    /// Starts the session because someone asked for it. `None` if it runs.
    pub async fn first(&self) -> Result<Option<Child>> {
        self.session.clear_stop();
        if self.session.is_running().await { Ok(None) } else { self.spawn().await }
    }

    async fn spawn(&self) -> Result<Option<Child>> {
        let log = self.session.log();
        private_dir(&self.session.dir)?;
        log.parent().map(private_dir).transpose()?;
        let orders = serde_json::to_vec(self).doing(|| "cannot start a session".into())?;
        let mut command = Command::new(&self.program);
        command.arg(HOST_ARGUMENT).current_dir("/").env_clear().envs(basic_env());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(private_file(&log)?);
        let mut child = command.spawn().doing(|| format!("cannot run {}", self.program.display()))?;

        let (Some(mut stdin), Some(mut stdout)) = (child.stdin.take(), child.stdout.take()) else {
            unreachable!("both are piped")
        };
        // If it does not take its orders it does not greet either, which is reported below.
        let _ = stdin.write_all(&orders).await;
        drop(stdin);
        let mut greeting = Vec::new();
        stdout.read_to_end(&mut greeting).await?;
        let failure = match serde_json::from_slice(&greeting) {
            Ok(Greeting::Listening) => return Ok(Some(child)),
            Ok(Greeting::AlreadyRunning) => None,
            Ok(Greeting::Failed(reason)) => Some(reason),
            Err(_) => Some(format!("the session's process did not start; see {}", log.display())),
        };
        child.wait().await?;
        failure.map_or(Ok(None), |reason| Err(Error::new(reason)))
    }

    fn note(&self, text: &str) {
        if let Ok(mut log) = private_file(&self.session.log()) {
            let _ = log.write_all(format!("{} {text}\n", chrono::Utc::now().format("%FT%T%.3fZ")).as_bytes());
        }
    }
}

impl Greeting {
    pub fn send(&self) {
        let mut stdout = std::io::stdout();
        // Whoever started the session may be gone already.
        let _ = stdout.write_all(&wire::line(self)).and_then(|()| stdout.flush());
        let _ = std::fs::File::options().write(true).open("/dev/null").map(rustix::stdio::dup2_stdout);
    }
}

/// Waits on a session that this process started.
pub struct Supervisor {
    pub(super) launch: Launch,
    pub(super) child: Child,
}

impl Supervisor {
    /// Answers each abnormal exit with a restart, three times at most. Fails if the session is left down.
    pub async fn run(self) -> Result<()> {
        let Self { launch, mut child } = self;
        let session = &launch.session;
        let mut tries = (1..).zip(RESTART_DELAYS);
        loop {
            let mut trouble = match child.wait().await? {
                status if status.success() => return Ok(()),
                status => format!("the session died ({status})"),
            };
            child = loop {
                let Some((number, delay)) = tries.next() else {
                    let text = format!("{trouble}; left down after {} restarts", RESTART_DELAYS.len());
                    launch.note(&text);
                    // Leaves no process and no open turn behind.
                    session.find(0).await?;
                    return Err(Error::new(text));
                };
                tokio::time::sleep(delay).await;
                if session.was_stopped() || !session.dir.is_dir() {
                    return Ok(());
                }
                if session.is_running().await {
                    launch.note(&format!("{trouble}; not restarted, since another process has its socket"));
                    return Ok(());
                }
                launch.note(&format!(
                    "{trouble}; restart {number} of {} after {delay:?}",
                    RESTART_DELAYS.len()
                ));
                match launch.spawn().await {
                    Ok(Some(child)) => break child,
                    Ok(None) => return Ok(()),
                    Err(error) => trouble = error.to_string(),
                }
            };
        }
    }
}
