//! What is particular to Gemini CLI.

use std::fs;
use std::path::Path;

use crate::confinement::install;
use crate::permissions::resolve;
use crate::process::{self, Process};
use crate::providers::shared::utf8;
use crate::{Context, Error, Options, Result};

/// Outranks the user's and the built-in policies. Gemini waves through the commands that it thinks safe, whatever
/// a rule says, unless the rule has a pattern. Its sub-agents may use other models.
const POLICY: &str = r#"
[[rule]]
toolName = "run_shell_command"
argsPattern = ".*"
decision = "ask_user"
priority = 900

[[rule]]
toolName = ["write_file", "replace", "web_fetch", "google_web_search"]
decision = "ask_user"
priority = 900

[[rule]]
toolName = ["invoke_agent", "enter_plan_mode"]
decision = "deny"
priority = 900
"#;

pub fn spawn(context: &Context, settings: &Path) -> Result<Process> {
    let options = context.options();
    let policy = settings.join("policy.toml");
    fs::write(&policy, POLICY)?;
    let mut args = vec!["--approval-mode", "default", "--admin-policy", utf8(&policy)?];
    if !options.config.command.iter().any(|word| word == "--acp") {
        args.push("--acp");
    }
    let mut env = vec![
        // No settings, hooks, MCP servers or `.env` from the checkout, whatever the user trusts elsewhere.
        ("GEMINI_CLI_TRUST_WORKSPACE", "false"),
        ("GEMINI_RESTRICTED_MODE", "true"),
        ("NO_BROWSER", "true"),
        // Otherwise it starts a second copy of itself, for a larger heap.
        ("GEMINI_CLI_NO_RELAUNCH", "true"),
    ];
    env.extend(options.model.as_deref().map(|model| ("GEMINI_MODEL", model)));
    let path = path_to_confined_shell(context, settings)?;
    env.extend(path.as_deref().map(|path| ("PATH", path)));
    context.spawn(&args, &env)
}

/// Gemini runs its commands with the first `bash` on its `PATH`.
fn path_to_confined_shell(context: &Context, settings: &Path) -> Result<Option<String>> {
    let options = context.options();
    let Some((confined, bash)) = context.confined_shell()?.zip(process::find("bash", options)) else {
        return Ok(None);
    };
    let dir = utf8(settings)?;
    if dir.contains(':') {
        return Err(Error::new(format!(
            "Gemini cannot be confined under {dir}, since `PATH` cannot hold a colon"
        )));
    }
    let (confined, bash) = (shlex::try_quote(utf8(&confined)?).map_err(Error::new)?, utf8(&bash)?);
    // A script file is a version manager's launcher for Gemini itself. The list of background jobs that Gemini
    // wants written has no place in the sandbox, where they end with the command.
    let script = format!(
        "#!{bash}\n[[ $1 == /* && -f $1 ]] && exec {bash} \"$@\"\n\
         exec {confined} \"${{@/_bgpids_file=/_bgpids_file=/dev/null #}}\"\n"
    );
    install(&settings.join("bash"), &script)?;
    Ok(Some(format!("{dir}:{}", options.env.get("PATH").map_or("/usr/bin:/bin", String::as_str))))
}

/// Whether the running Gemini is sure to find our `bash` first. Its launcher may have changed `PATH`, and a
/// search passes over a file that may not run, as on a `noexec` mount.
pub async fn finds_confined_shell(context: &Context, settings: &Path) -> bool {
    if rustix::fs::access(settings.join("bash"), rustix::fs::Access::EXEC_OK).is_err() {
        return false;
    }
    let cwd = resolve(&context.options().cwd).unwrap_or_default();
    // A command could put a `bash` into the checkout later.
    let may_have_bash = |dir: &Path| {
        dir.is_relative() || dir.join("bash").exists() || resolve(dir).is_none_or(|dir| dir.starts_with(&cwd))
    };
    let leads_to_ours =
        |path: &String| path.split(':').map(Path::new).find(|dir| may_have_bash(dir)) == Some(settings);
    let paths = context.family().search_paths().await;
    !paths.is_empty() && paths.iter().all(leads_to_ours)
}

/// Its own `--delete-session` works only from the session's directory, which may be gone.
pub fn forget(options: &Options, session: &str) -> Result<()> {
    let home = ["GEMINI_CLI_HOME", "HOME"].iter().find_map(|name| options.env.get(*name));
    let (Some(home), Some(short)) = (home, session.get(..8)) else { return Ok(()) };
    let entries = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    for project in entries(&Path::new(home).join(".gemini/tmp")) {
        for chat in entries(&project.join("chats")) {
            if chat.file_stem().is_some_and(|name| name.to_string_lossy().ends_with(&format!("-{short}"))) {
                fs::remove_file(chat)?;
            }
        }
        for outputs in entries(&project.join("tool-outputs")) {
            if outputs.ends_with(format!("session-{session}")) {
                fs::remove_dir_all(outputs)?;
            }
        }
    }
    Ok(())
}
