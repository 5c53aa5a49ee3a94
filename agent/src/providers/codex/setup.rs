//! Settings under which Codex asks before every command and edit, and obeys nothing in the checkout.

use serde_json::{Map, Value, json};

use crate::files::Files;
use crate::{Confinement, Options};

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
    if options.confinement.as_ref().is_some_and(Confinement::is_enforced) {
        // In the sandbox there is no profile to read, and a snapshot of one would bring the keys back.
        config["allow_login_shell"] = false.into();
        config["features.shell_snapshot"] = false.into();
    }
    // It reads none from a project that it does not trust.
    let instructions = options.briefing() + &Files::new(&options.cwd).instructions(&["AGENTS.md"]);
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
