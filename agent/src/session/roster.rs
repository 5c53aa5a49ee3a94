//! Named sessions: each directory has its own names.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Record, Session, journal, socket};
use crate::{Error, Options, Result};

const MAX_NAME_BYTES: usize = 64;
/// Limits on agents that start agents, which would otherwise multiply without a person's say.
const MAX_GENERATIONS: u8 = 2;
const MAX_RUNNING: usize = 16;

/// A place for named sessions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roster {
    root: PathBuf,
    /// Where their sockets go, if not beside their files.
    sockets: Option<PathBuf>,
}

pub struct Listed {
    pub name: String,
    pub session: Session,
    pub record: Record,
    pub written: Option<SystemTime>,
    pub running: bool,
}

impl Roster {
    /// Sessions under `root`, with their sockets in `$XDG_RUNTIME_DIR/task-agent` if there is such a directory.
    pub fn for_user(root: PathBuf) -> Self {
        Self { root: std::path::absolute(&root).unwrap_or(root), sockets: Self::user_sockets() }
    }

    pub(crate) fn user_sockets() -> Option<PathBuf> {
        let runtime = PathBuf::from(std::env::var_os("XDG_RUNTIME_DIR")?);
        (runtime.is_absolute() && runtime.is_dir()).then(|| runtime.join("task-agent"))
    }

    /// The session called `name` in the directory `cwd`.
    pub fn session(&self, cwd: &Path, name: &str) -> Result<Session> {
        let fits = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | ' ');
        if !name.starts_with(char::is_alphanumeric) || !name.chars().all(fits) || name.len() > MAX_NAME_BYTES
        {
            return Err(Error::new(format!(
                "{name:?} cannot name a session: start with a letter or digit, go on with those, spaces, `-`, `_` \
                 or `.`, and keep within {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(self.at(self.root.join(digest(cwd)).join(name)))
    }

    /// Every session that has run, by name. Sockets with nobody behind them are removed.
    pub async fn list(&self) -> Vec<Listed> {
        for path in self.sockets.iter().flat_map(|dir| entries(dir)) {
            if path.extension().is_some_and(|extension| extension == "sock") {
                socket::connect(&path).await;
            }
        }
        let mut listed = Vec::new();
        for session in self.all() {
            let Some(record) = session.record() else { continue };
            listed.push(Listed {
                name: session.dir.file_name().unwrap_or_default().to_string_lossy().into(),
                written: session.dir.join(journal::FILE).metadata().and_then(|file| file.modified()).ok(),
                running: session.is_running().await,
                record,
                session,
            });
        }
        listed.sort_by(|a, b| (&a.name, &a.record.cwd).cmp(&(&b.name, &b.record.cwd)));
        listed
    }

    fn all(&self) -> Vec<Session> {
        entries(&self.root).flat_map(|dir| entries(&dir)).map(|dir| self.at(dir)).collect()
    }

    fn at(&self, dir: PathBuf) -> Session {
        let Some(sockets) = &self.sockets else { return Session::at(dir) };
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        Session { socket: sockets.join(format!("{name}-{}.sock", digest(&dir))), dir }
    }
}

/// How an agent starts other agents.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offspring {
    program: PathBuf,
    roster: Roster,
    generation: u8,
}

impl Offspring {
    /// Sessions that are a person's to attach to and to stop. `program` is as for [`Session::start`].
    pub fn new(program: &Path, roster: Roster) -> Self {
        Self { program: program.into(), roster, generation: 0 }
    }

    pub(crate) fn is_fertile(&self) -> bool {
        self.generation < MAX_GENERATIONS
    }

    pub(crate) async fn start(&self, parent: &Options, name: &str, prompt: &str) -> Result<String> {
        let session = self.roster.session(&parent.cwd, name)?;
        let running =
            self.roster.list().await.into_iter().filter(|s| s.running && s.record.cwd == parent.cwd);
        if running.count() >= MAX_RUNNING {
            return Err(Error::new(format!("{MAX_RUNNING} sessions already run in this directory")));
        }
        let options = Options {
            attended: true,
            resume: None,
            offspring: Some(Self { generation: self.generation + 1, ..self.clone() }),
            ..parent.clone()
        };
        // One that already runs may have wider permissions than this agent.
        let supervisor = session.start_supervised(&self.program, &options).await?;
        let supervisor =
            supervisor.ok_or_else(|| Error::new(format!("a session called `{name}` already runs")))?;
        tokio::spawn(supervisor.run());

        session.deliver(prompt).await?;
        Ok(format!("Started the session `{name}`. It works on its own in this directory."))
    }
}

fn digest(path: &Path) -> String {
    hex::encode(&Sha256::digest(path.as_os_str().as_bytes())[..6])
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}
