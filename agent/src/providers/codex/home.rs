//! The home directory that Codex is given: its user's login and settings, and nothing else of theirs.
//!
//! Codex runs a command unasked, past our deny rules, if its user once chose "always" for it. And what it deletes
//! of a conversation stays readable in its databases. Here it has no such rules, and its records go with ours.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::providers::links;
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
        let users = links::users_folder(options, "CODEX_HOME", ".codex");
        let lock = users.as_ref().map(|users| users.join("auth.lock"));
        links::share(home.path(), links::entries(users.as_deref(), is_shared).chain(lock))?;
        Ok(home)
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Kept(path) => path,
            Self::Passing(dir) => dir.path(),
        }
    }
}

fn is_shared(name: &str) -> bool {
    !name.contains(".sqlite") && !NOT_SHARED.split(' ').any(|kept| kept == name)
}
