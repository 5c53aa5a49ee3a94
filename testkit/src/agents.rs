//! Agents that know only the scripted model: a fresh home, a dummy key, and no telemetry or updates.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use crate::model::Model;
use crate::needs;

/// The key that every agent is given.
pub const MODEL_KEY: &str = "dummy-model-key";

/// An agent that rivetd can drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentKind {
    Builtin,
    Claude,
    Codex,
    Opencode,
    Gemini,
}

/// One agent, set up against a scripted model.
pub struct TestAgent {
    /// Its name as a provider.
    pub name: &'static str,
    /// The program and the arguments that rivetd starts it with; empty for the built-in agent.
    pub command: Vec<String>,
    /// All the environment that it needs.
    pub env: BTreeMap<String, String>,
    kind: &'static str,
    model: &'static str,
    home: TempDir,
}

impl AgentKind {
    /// `None` if the agent is not installed, which `scripts/suites/agents.sh` does. The built-in one always is.
    pub fn set_up(self, model: &Model) -> Option<TestAgent> {
        let programs = match self {
            Self::Builtin => PathBuf::from("/bin"),
            _ => needs("RIVETD_TEST_AGENTS")?.into(),
        };
        let (name, kind, model_name, arguments): (_, _, _, &[&str]) = match self {
            Self::Builtin => ("builtin", "builtin", "anthropic:scripted", &[]),
            Self::Claude => ("claude", "claude", "claude-sonnet-4-5", &[]),
            Self::Codex => ("codex", "codex", "gpt-5.5", &[]),
            Self::Opencode => ("opencode", "acp", "scripted/model", &["acp"]),
            Self::Gemini => ("gemini", "acp", "gemini-2.5-pro", &["--acp"]),
        };
        let program = (self != Self::Builtin).then(|| programs.join(name).display().to_string());
        let command = program.into_iter().chain(arguments.iter().map(|&argument| argument.into())).collect();
        let home = tempfile::tempdir().expect("a home directory");
        let mut agent = TestAgent { name, command, env: BTreeMap::new(), kind, model: model_name, home };
        let (home, path) = (agent.home().display().to_string(), programs.display());
        agent.set([("HOME", &home), ("PATH", &format!("{path}:/usr/local/bin:/usr/bin:/bin"))]);
        agent.point_at(self, &model.url());
        Some(agent)
    }
}

impl TestAgent {
    /// Its entry for `rivetd.toml`.
    pub fn config(&self) -> String {
        let mut entry = json!({"kind": self.kind, "model": self.model, "env": self.env});
        if !self.command.is_empty() {
            entry["command"] = json!(self.command);
        }
        toml::to_string(&json!({"providers": {self.name: entry}})).expect("plain tables")
    }

    /// The program itself, as a person would run it, with nothing of this process's environment.
    pub fn program(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(&self.command[0]);
        command.env_clear().envs(&self.env).stdin(std::process::Stdio::null()).kill_on_drop(true);
        command
    }

    /// Its home directory, which is removed with it.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    fn point_at(&mut self, kind: AgentKind, url: &str) {
        let v1 = &format!("{url}/v1");
        match kind {
            AgentKind::Builtin => self.set([
                ("ANTHROPIC_BASE_URL", url),
                ("ANTHROPIC_API_KEY", MODEL_KEY),
                ("OPENAI_BASE_URL", v1),
                ("OPENAI_API_KEY", MODEL_KEY),
            ]),
            AgentKind::Claude => self.set([
                ("ANTHROPIC_BASE_URL", url),
                ("ANTHROPIC_API_KEY", MODEL_KEY),
                ("DISABLE_TELEMETRY", "1"),
                ("DISABLE_AUTOUPDATER", "1"),
                ("DISABLE_ERROR_REPORTING", "1"),
                ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ]),
            AgentKind::Codex => {
                self.set([("SCRIPTED_API_KEY", MODEL_KEY)]);
                let provider = json!({"name": "scripted", "base_url": v1, "wire_api": "responses", "env_key": "SCRIPTED_API_KEY"});
                let config = json!({
                    "model": self.model, "model_provider": "scripted", "check_for_update_on_startup": false,
                    "model_providers": {"scripted": provider},
                    "analytics": {"enabled": false}, "feedback": {"enabled": false},
                    "features": {"plugins": false, "apps": false},
                });
                self.write(".codex/config.toml", &toml::to_string(&config).expect("plain tables"));
            }
            AgentKind::Opencode => {
                self.set([
                    ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
                    ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
                    ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
                    ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
                    // It would fetch its plugin library at every start.
                    ("npm_config_offline", "true"),
                ]);
                let provider = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": v1, "apiKey": MODEL_KEY},
                    "models": {"model": {"limit": {"context": 200_000, "output": 8000}}},
                });
                let config = json!({
                    "autoupdate": false, "share": "disabled", "model": self.model,
                    "enabled_providers": ["scripted"], "provider": {"scripted": provider},
                });
                self.write(".config/opencode/opencode.json", &config.to_string());
            }
            AgentKind::Gemini => {
                self.set([("GOOGLE_GEMINI_BASE_URL", url), ("GEMINI_API_KEY", MODEL_KEY)]);
                let settings = json!({
                    "general": {"enableAutoUpdate": false}, "privacy": {"usageStatisticsEnabled": false},
                    "telemetry": {"enabled": false}, "security": {"auth": {"selectedType": "gemini-api-key"}},
                    "model": {"name": self.model},
                });
                self.write(".gemini/settings.json", &settings.to_string());
            }
        }
    }

    fn set<const N: usize>(&mut self, variables: [(&str, &str); N]) {
        self.env.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.home().join(path);
        fs::create_dir_all(path.parent().expect("a path in the home directory")).expect("a directory");
        fs::write(path, content).expect("a settings file");
    }
}
