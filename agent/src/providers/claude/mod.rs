//! Claude Code, over its stream-json interface.

pub(super) mod turn;

use std::path::PathBuf;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::shared::{private_dir, utf8};
use crate::files::Files;
use crate::process::{self, Process};
use crate::{Context, Conversation, Ending, Error, Options, Provider, Readiness, Result, Steering};

/// The tools that it is given. Left out are those that outlive a turn or leave the checkout, such as cron jobs.
const TOOLS: &str = "Agent,Bash,Edit,Glob,Grep,NotebookEdit,Read,TodoWrite,WebFetch,WebSearch,Write";
/// An `ask` rule beats the user's `allow` rules and Claude's own idea of a harmless command.
const ASKED: [&str; 10] =
    ["Bash", "Edit", "Glob", "Grep", "NotebookEdit", "Read", "WebFetch", "WebSearch", "Write", "mcp__*"];
const FLAGS: &str = "-p --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
    --permission-prompt-tool stdio --permission-mode manual --disable-slash-commands";
/// The checkout's settings, hooks and MCP servers are the agent's to write, so they must not be loaded.
const DISTRUST: &str = "--setting-sources user --strict-mcp-config";
/// `AGENTS.md` too, which a `CLAUDE.md` often does no more than import.
const INSTRUCTIONS: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"];
const ENV: [(&str, &str); 4] = [
    // Otherwise `@/a/path` in a message reads that file unasked.
    ("CLAUDE_CODE_DISABLE_ATTACHMENTS", "1"),
    ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
    ("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1"),
    ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
];

pub struct Claude;

/// What a later process needs.
#[derive(Serialize, Deserialize)]
struct Saved {
    session: Uuid,
}

#[async_trait]
impl Provider for Claude {
    fn env_prefixes(&self) -> &'static [&'static str] {
        &[
            "ANTHROPIC_",
            "CLAUDE_CONFIG_DIR",
            "CLAUDE_CODE_OAUTH_TOKEN",
            "CLAUDE_CODE_DISABLE_",
            "DISABLE_",
            // These choose a cloud's endpoint. Without them it would turn to Anthropic's, with any login that it finds.
            "CLAUDE_CODE_USE_",
            "CLAUDE_CODE_SKIP_",
            "AWS_REGION",
            "AWS_PROFILE",
            "AWS_BEARER_TOKEN_BEDROCK",
            "CLOUD_ML_REGION",
            "VERTEX_REGION_",
        ]
    }

    async fn probe(&self, options: &Options) -> Readiness {
        let asked = tokio::try_join!(
            process::run(options, &["--version"]),
            process::run(options, &["auth", "status"])
        );
        match asked {
            Ok((version, status)) if status.status.success() => Readiness::Ready {
                version: String::from_utf8_lossy(&version.stdout).split_whitespace().next().map(String::from),
            },
            Ok(_) => Readiness::NotLoggedIn("run `claude auth login`, or set ANTHROPIC_API_KEY".into()),
            Err(error) => Readiness::NotInstalled(error.to_string()),
        }
    }

    async fn start(&self, context: Context) -> Result<Box<dyn Conversation>> {
        let options = context.options();
        let saved = context.resume().and_then(|state| serde_json::from_value::<Saved>(state).ok());
        let kept =
            saved.as_ref().filter(|saved| transcripts(options, saved).iter().any(|path| path.is_file()));
        if saved.is_some() && kept.is_none() {
            context.info("Claude Code no longer has this conversation, so a new one starts.").await;
        }
        let session = kept.map_or_else(Uuid::new_v4, |saved| saved.session);

        let (id, cwd) = (session.to_string(), options.cwd.to_string_lossy());
        // With a sandbox of its own it would not ask about commands.
        let mut settings =
            json!({"permissions": {"ask": ASKED}, "sandbox": {"autoAllowBashIfSandboxed": false}});
        if options.confinement.is_some() {
            // A hook of the user's could run a script from the checkout, unconfined.
            settings["disableAllHooks"] = true.into();
            settings["sandbox"]["enabled"] = false.into();
        }
        let settings = settings.to_string();
        let model = options.model.as_ref().map(|model| format!("--model={model}"));
        let mut args: Vec<&str> =
            FLAGS.split(' ').chain(DISTRUST.split(' ')).chain(model.as_deref()).collect();
        args.extend(["--settings", &settings, "--tools", if options.tools { TOOLS } else { "" }]);
        args.extend([if kept.is_some() { "--resume" } else { "--session-id" }, &id]);
        let (mut env, briefing) = (ENV.to_vec(), options.briefing());
        let dir = options.confinement.is_some().then(|| private_dir(options)).transpose()?;
        let file = dir.as_ref().map(|dir| dir.path().join("briefing"));
        if let Some(file) = &file {
            // It would follow a link named `CLAUDE.md` to anything that it can read, such as its own login.
            let instructions = Files::new(&options.cwd).instructions(&INSTRUCTIONS);
            std::fs::write(file, format!("{briefing}{instructions}"))?;
            args.extend(["--append-system-prompt-file", utf8(file)?]);
        } else {
            // Brings back the `CLAUDE.md` of a person's own directory.
            args.extend(["--add-dir", &cwd]);
            env.push(("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1"));
        }
        if !briefing.is_empty() {
            // Its own `git status` would obey a submodule's configuration, which commands can write.
            env.push(("GIT_DIR", "/dev/null"));
        }
        let mut process = context.spawn(&args, &env)?;

        process.send(
            &json!({"type": "control_request", "request_id": "start", "request": {"subtype": "initialize"}}),
        );
        loop {
            let line: Value = process.next().await?;
            match line["type"].as_str() {
                Some("control_response") => break,
                Some("result") => return Err(Error::new(turn::failure(&line))),
                _ => {}
            }
        }
        let shell = context.confined_shell()?;
        Ok(Box::new(Running { context, process, session, shell, _briefing: dir }))
    }

    async fn forget(&self, options: &Options, state: &Value) -> Result<()> {
        for path in transcripts(options, &Saved::deserialize(state)?) {
            if path.is_dir() { std::fs::remove_dir_all(path)? } else { std::fs::remove_file(path)? }
        }
        Ok(())
    }
}

struct Running {
    context: Context,
    process: Process,
    session: Uuid,
    /// What its commands are made to run through.
    shell: Option<PathBuf>,
    _briefing: Option<tempfile::TempDir>,
}

#[async_trait]
impl Conversation for Running {
    async fn turn(&mut self, text: String, steering: &Steering) -> Result<Ending> {
        self.context.remember(json!(Saved { session: self.session })).await;
        turn::run(self, text, steering).await
    }
}

/// The files and directories that Claude Code names after a session.
fn transcripts(options: &Options, saved: &Saved) -> Vec<PathBuf> {
    let env = |name| options.env.get(name).map(PathBuf::from);
    let home =
        env("CLAUDE_CONFIG_DIR").or_else(|| Some(env("HOME").or_else(std::env::home_dir)?.join(".claude")));
    let within =
        |dir: PathBuf| std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let places = home.iter().flat_map(|home| within(home.clone()).chain(within(home.join("projects"))));
    let names = ["", ".jsonl", ".txt"].map(|extension| format!("{}{extension}", saved.session));
    places.flat_map(|dir| names.clone().map(|name| dir.join(name))).filter(|path| path.exists()).collect()
}
