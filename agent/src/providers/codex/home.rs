//! The home directory that Codex is given: its user's login and settings, and nothing else of theirs.
//!
//! Codex runs a command unasked, past our deny rules, if its user once chose "always" for it. And what it deletes
//! of a conversation stays readable in its databases. Here it has no such rules, and its records go with ours.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::error::Doing;
use crate::providers::shared::private_dir;
use crate::{Options, Result};

/// Standing approvals, and records of conversations.
const NOT_SHARED: &str = "rules sessions archived_sessions history.jsonl session_index.jsonl memories shell_snapshots log tmp .tmp";

pub enum Home {
    Kept(PathBuf),
    Passing(TempDir),
}

impl Home {
    pub fn new(options: &Options) -> Result<Self> {
        let home = match &options.state_dir {
            Some(dir) => Self::Kept(dir.join("codex")),
            None => Self::Passing(private_dir(options)?),
        };
        let variable = |name: &str| options.env.get(name).filter(|value| !value.is_empty()).map(Path::new);
        let users =
            variable("CODEX_HOME").map(Path::to_owned).or_else(|| Some(variable("HOME")?.join(".codex")));
        home.link(users.and_then(|dir| dir.canonicalize().ok()))
            .doing(|| format!("cannot set up {}", home.path().display()))?;
        Ok(home)
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Kept(path) => path,
            Self::Passing(dir) => dir.path(),
        }
    }

    /// Links and not copies, so that a refreshed login reaches the user's own file.
    fn link(&self, users: Option<PathBuf>) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.path())?;
        // The user's home may have changed since the last start.
        for entry in fs::read_dir(self.path())?.flatten().filter(|entry| entry.path().is_symlink()) {
            fs::remove_file(entry.path())?;
        }
        let Some(users) = users else { return Ok(()) };
        let names = fs::read_dir(&users)?.flatten().map(|entry| entry.file_name());
        for name in names.filter(|name| is_shared(name)).chain(["auth.lock".into()]) {
            match symlink(users.join(&name), self.path().join(&name)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

fn is_shared(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    !name.contains(".sqlite") && !NOT_SHARED.split(' ').any(|kept| kept == name)
}
