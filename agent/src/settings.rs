//! The configuration file's part about agents, and the options of one agent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::session::Offspring;
use crate::{Confinement, Error, Permissions, Result, providers};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub providers: BTreeMap<String, ProviderConfig>,
    pub permissions: Permissions,
    pub default_provider: Option<String>,
}

/// A `[providers.NAME]` table. For a ready-made provider it holds only what differs.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderConfig {
    pub kind: Option<Kind>,
    /// The program and its first arguments.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub model: Option<String>,
    /// A turn fails when its agent says nothing for this long while no prompt is open. 0: never.
    pub max_silence_seconds: Option<u64>,
    /// The built-in agent's budget of model calls in one turn.
    pub max_steps: Option<u32>,
    /// The size of the model's context, for the built-in agent.
    pub context_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Builtin,
    Claude,
    Codex,
    Acp,
    Rpc,
}

/// The providers that need no entry, in the order in which a default is sought.
const READY_MADE: [(&str, Kind, &[&str]); 5] = [
    ("claude", Kind::Claude, &["claude"]),
    ("codex", Kind::Codex, &["codex"]),
    ("opencode", Kind::Acp, &["opencode"]),
    ("gemini", Kind::Acp, &["gemini"]),
    ("builtin", Kind::Builtin, &[]),
];

impl Settings {
    /// Every provider's name: the configured ones, then the ready-made ones.
    pub fn provider_names(&self) -> Vec<String> {
        let ready_made =
            READY_MADE.iter().map(|made| made.0).filter(|name| !self.providers.contains_key(*name));
        self.providers.keys().cloned().chain(ready_made.map(String::from)).collect()
    }

    /// Refuses a provider that could never start, and a default that names none.
    pub fn validate(&self) -> Result<()> {
        self.providers
            .keys()
            .chain(&self.default_provider)
            .try_for_each(|name| self.resolve(&self.spelling(name)).map(drop))
    }

    /// A provider's name as it is configured, however it was typed.
    fn spelling(&self, name: &str) -> String {
        let name = name.trim();
        let exact = self.providers.get_key_value(name).map(|(known, _)| known);
        let known = exact.or_else(|| self.providers.keys().find(|known| known.eq_ignore_ascii_case(name)));
        known.cloned().unwrap_or_else(|| name.to_lowercase())
    }

    fn resolve(&self, name: &str) -> Result<(Kind, ProviderConfig)> {
        let mut config = self.providers.get(name).cloned().unwrap_or_default();
        let made = READY_MADE.iter().find(|made| made.0 == name);
        let kind = config.kind.or(made.map(|made| made.1)).ok_or_else(|| {
            Error::new(if self.providers.contains_key(name) {
                format!("[providers.{name}] needs a `kind`: builtin, claude, codex, acp or rpc")
            } else {
                format!("there is no provider `{name}`; there are {}", self.provider_names().join(", "))
            })
        })?;
        if config.command.is_empty() {
            let usual = made.filter(|made| made.1 == kind);
            let usual = usual.or(READY_MADE.iter().find(|made| made.1 == kind && kind != Kind::Acp));
            let usual = usual.ok_or_else(|| Error::new(format!("[providers.{name}] needs a `command`")))?;
            config.command = usual.2.iter().map(|word| word.to_string()).collect();
        }
        Ok((kind, config))
    }
}

/// Everything that one agent is started with.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    /// The provider's name.
    pub provider: String,
    pub kind: Kind,
    /// Its entry, with `command` filled in.
    pub config: ProviderConfig,
    pub model: Option<String>,
    /// Where the agent works.
    pub cwd: PathBuf,
    pub permissions: Permissions,
    /// The whole environment of the provider. Nothing else is inherited.
    pub env: BTreeMap<String, String>,
    /// Whether prompts reach a person. If not, what would be asked is denied with a note.
    pub attended: bool,
    /// Without tools the model can only answer.
    pub tools: bool,
    /// A directory for the provider's own files. Without one it keeps nothing.
    pub state_dir: Option<PathBuf>,
    /// The `state` of the last [`AgentEvent::Resumable`](crate::AgentEvent::Resumable), to continue that conversation.
    pub resume: Option<serde_json::Value>,
    /// How it starts other agents, which outlive its turn. Without this it cannot.
    pub offspring: Option<Offspring>,
    /// What it may not touch. Commands that are confined need no prompt.
    pub confinement: Option<Confinement>,
}

impl Options {
    /// Options with a clean environment: the basics, and what this provider reads.
    pub fn new(settings: &Settings, provider: &str, cwd: impl Into<PathBuf>) -> Result<Self> {
        let provider = settings.spelling(provider);
        let (kind, config) = settings.resolve(&provider)?;
        let wanted = providers::of(kind).env_prefixes();
        let mut env: BTreeMap<_, _> = own_env()
            .filter(|(name, _)| is_basic(name) || wanted.iter().any(|p| name.starts_with(p)))
            .collect();
        env.extend(config.env.clone());
        Ok(Self {
            provider,
            kind,
            model: config.model.clone(),
            config,
            cwd: cwd.into(),
            permissions: settings.permissions.clone(),
            env,
            attended: true,
            tools: true,
            state_dir: None,
            resume: None,
            offspring: None,
            confinement: None,
        })
    }

    /// What its model has to be told about the sandbox, as a paragraph. Empty if there is none.
    pub(crate) fn briefing(&self) -> String {
        self.confinement
            .as_ref()
            .and_then(Confinement::briefing)
            .map(|text| text + "\n\n")
            .unwrap_or_default()
    }

    /// Adds the rest of this process's environment, short of a server's credentials, for a person's own agent.
    pub fn inherit_env(&mut self) {
        const WITHHELD: [&str; 7] =
            ["RIVETD_", "DATABASE_URL", "NATS_", "GITHUB_TOKEN", "GH_TOKEN", "GITEA_TOKEN", "LINEAR_"];
        for (name, value) in own_env().filter(|(name, _)| !WITHHELD.iter().any(|p| name.starts_with(p))) {
            self.env.entry(name).or_insert(value);
        }
    }
}

/// The variables of this process that any program may see: paths, locale, proxies and toolchains.
pub fn basic_env() -> impl Iterator<Item = (String, String)> {
    own_env().filter(|(name, _)| is_basic(name))
}

pub(crate) fn is_basic(name: &str) -> bool {
    const BASIC: &str = "PATH HOME USER LOGNAME SHELL LANG LANGUAGE TZ TMPDIR \
        XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_STATE_HOME \
        HTTP_PROXY HTTPS_PROXY NO_PROXY http_proxy https_proxy no_proxy \
        SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS \
        CARGO_HOME RUSTUP_HOME GOPATH GOROOT JAVA_HOME PYENV_ROOT NVM_DIR";
    name.starts_with("LC_") || BASIC.split(' ').any(|basic| basic == name)
}

fn own_env() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

// By hand, because `env` holds keys.
impl std::fmt::Debug for ProviderConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("ProviderConfig").field("kind", &self.kind).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Options")
            .field("provider", &self.provider)
            .field("cwd", &self.cwd)
            .finish_non_exhaustive()
    }
}
