//! `session.json`: the format of a session's files, and what it last ran with. It holds no secret.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Doing;
use crate::{Error, Options, Result, wire};

const FILE: &str = "session.json";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    format: u32,
    pub cwd: PathBuf,
    pub provider: String,
    pub model: Option<String>,
    /// The session's process. Like the next two, it is cleared once that and all it started are gone.
    pub pid: Option<u32>,
    pub socket: Option<PathBuf>,
    /// The mark of its process family.
    pub(super) mark: Option<u64>,
}

impl Record {
    pub(super) fn running(options: &Options, socket: Option<PathBuf>, mark: u64) -> Self {
        Self {
            format: FORMAT,
            cwd: options.cwd.clone(),
            provider: options.provider.clone(),
            model: options.model.clone(),
            pid: Some(std::process::id()),
            socket,
            mark: Some(mark),
        }
    }

    pub(super) fn ended(self) -> Self {
        Self { pid: None, socket: None, mark: None, ..self }
    }

    pub(super) fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(FILE);
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.doing(|| format!("cannot read {}", path.display()))?,
        };
        // It is not synced, so a power cut can leave it empty. The journal alone is enough to go on.
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(record) if record.format > FORMAT => Err(Error::new(format!(
                "{} was written by a newer release: upgrade to open it",
                path.display()
            ))),
            record => Ok(record.ok()),
        }
    }

    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        let write = || -> std::io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(dir)?;
            file.write_all(&wire::line(self))?;
            file.persist(dir.join(FILE))?;
            Ok(())
        };
        write().doing(|| format!("cannot write {FILE} in {}", dir.display()))
    }
}
