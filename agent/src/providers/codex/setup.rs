//! Settings under which Codex asks before every command and edit, and obeys nothing in the checkout.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tempfile::TempDir;

use crate::error::Doing;
use crate::files::Files;
use crate::providers::shared::{private_dir, utf8};
use crate::{Options, Result};

pub fn thread_settings(options: &Options) -> Value {
    // Unless told otherwise Codex trusts a directory that it may write to, records that in the user's
    // configuration, and starts the hooks and MCP servers that it finds there.
    let real = options.cwd.canonicalize().unwrap_or_default();
    let dirs = options.cwd.ancestors().chain(real.ancestors());
    let projects: Map<_, _> =
        dirs.map(|dir| (dir.display().to_string(), json!({"trust_level": "untrusted"}))).collect();
    let mut config = json!({
        "projects": projects,
        // Keeps keys and tokens from commands.
        "shell_environment_policy.ignore_default_excludes": false,
        // Reads any file without asking.
        "features.view_image": false,
        // These pick other models, start turns, or install servers by themselves.
        "features.multi_agent": false,
        "features.multi_agent_v2": false,
        "features.goals": false,
        "features.skill_mcp_dependency_install": false,
        // An endpoint that is down must end the turn.
        "features.unbounded_connection_retries": false,
    });
    if !options.tools {
        config["features.shell_tool"] = false.into();
        config["web_search"] = "disabled".into();
    }
    // It reads none from a project that it does not trust.
    let instructions = Files::new(&options.cwd).instructions(&["AGENTS.md"]);
    json!({
        "cwd": options.cwd.to_string_lossy(),
        "model": options.model,
        "approvalPolicy": "untrusted",
        "approvalsReviewer": "user",
        // Its sandbox would add nothing: it does not hold a command that has been approved.
        "sandbox": "danger-full-access",
        "developerInstructions": Some(instructions).filter(|text| !text.is_empty()),
        "config": config,
    })
}

/// Where Codex finds its user's files.
pub struct Home(Option<(TempDir, PathBuf)>);

impl Home {
    /// Codex runs a command unasked, past our deny rules, if its user once chose "always" for it. It keeps those
    /// choices in `rules`. Where there are any, it gets a home of links to everything else.
    pub fn without_rules(options: &Options) -> Result<Self> {
        let variable = |name: &str| options.env.get(name).filter(|value| !value.is_empty()).map(Path::new);
        let real =
            variable("CODEX_HOME").map(Path::to_owned).or_else(|| Some(variable("HOME")?.join(".codex")));
        let has_rules =
            |home: &PathBuf| fs::read_dir(home.join("rules")).is_ok_and(|mut rules| rules.next().is_some());
        let Some(real) = real.filter(has_rules) else { return Ok(Self(None)) };

        let links = private_dir(options)?;
        let link_all = || -> std::io::Result<()> {
            fs::create_dir_all(real.join("sessions"))?;
            for entry in fs::read_dir(real.canonicalize()?)? {
                let entry = entry?;
                if entry.file_name() != "rules" {
                    std::os::unix::fs::symlink(entry.path(), links.path().join(entry.file_name()))?;
                }
            }
            Ok(())
        };
        link_all().doing(|| format!("cannot use {}", real.display()))?;
        Ok(Self(Some((links, real))))
    }

    pub fn env(&self) -> Result<Vec<(&str, &str)>> {
        let Some((links, real)) = &self.0 else { return Ok(Vec::new()) };
        Ok(vec![("CODEX_HOME", utf8(links.path())?), ("CODEX_SQLITE_HOME", utf8(real)?)])
    }
}
