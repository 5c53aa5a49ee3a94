//! `rivetd.toml`, and the environment variables that override it.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use integrations::SecretSource;
use serde::Deserialize;
use toml::{Table, Value};

/// `RIVETD_SECTION_KEY` sets each of these.
const FROM_ENVIRONMENT: &[(&str, &[&str])] = &[
    ("limits", &["calls_per_minute", "task_creations_per_hour"]),
    ("nats", &["ca_file", "cert_file", "key_file", "credentials_file"]),
    ("permissions", &["allow", "deny", "allow_all"]),
    ("retention", &["erase_archived_after"]),
    ("pull_requests", &["wait_seconds", "poll_seconds"]),
    ("server", &["public_url", "allowed_hosts"]),
    ("worker", &["max_runs", "default_provider", "confine"]),
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub database_url: Option<String>,
    pub server: Server,
    pub nats: bus::Config,
    pub kurrentdb: KurrentDb,
    pub limits: commands::Limits,
    pub retention: commands::history::Retention,
    pub worker: Worker,
    pub forges: Vec<integrations::forge::Settings>,
    pub pull_requests: crate::forges::PullRequests,
    pub linear: Vec<integrations::linear::Settings>,
    permissions: agent::Permissions,
    providers: BTreeMap<String, agent::ProviderConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub listen: Option<String>,
    /// Where people and clients reach the server, if not where it listens.
    pub public_url: Option<url::Url>,
    pub allowed_hosts: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KurrentDb {
    pub url: Option<String>,
    pub copy_text: bool,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Worker {
    pub max_runs: NonZeroUsize,
    pub confine: bool,
    default_provider: Option<String>,
}

impl Default for Worker {
    fn default() -> Self {
        Self { max_runs: const { NonZeroUsize::new(4).unwrap() }, confine: true, default_provider: None }
    }
}

impl Config {
    /// A file that was not asked for by name may be missing.
    pub fn load(path: &Path, required: bool) -> Result<Self> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !required => String::new(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let config = Self::parse(&text, |name| std::env::var(name).ok());
        let mut config = config.with_context(|| format!("in {}", path.display()))?;
        // The same file is meant wherever a command is run from.
        config.files().for_each(|file| *file = path.with_file_name("").join(&file));
        integrations::linear::Settings::add_environment(&mut config.linear);
        Ok(config)
    }

    fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let forges = self
            .forges
            .iter_mut()
            .flat_map(|it| [&mut it.token, &mut it.private_key, &mut it.webhook_secret]);
        let linear = self
            .linear
            .iter_mut()
            .flat_map(|it| [&mut it.api_key, &mut it.client_secret, &mut it.webhook_secret]);
        let secrets = forges.chain(linear).filter_map(|secret| match secret {
            Some(SecretSource::File { file }) => Some(file),
            _ => None,
        });
        let bus::Config { ca_file, cert_file, key_file, credentials_file, .. } = &mut self.nats;
        secrets.chain([ca_file, cert_file, key_file, credentials_file].into_iter().flatten())
    }

    fn parse(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        // The parser's own report quotes the line, which may hold a key.
        let located = |error: toml::de::Error| {
            let line = error
                .span()
                .map_or(1, |span| 1 + text.bytes().take(span.start).filter(|&byte| byte == b'\n').count());
            anyhow::anyhow!("line {line}: {}", without_value(error.message()))
        };
        let mut config: Self = toml::from_str(text).map_err(located)?;
        let mut table: Table = toml::from_str(text).map_err(located)?;
        for (section, key) in
            FROM_ENVIRONMENT.iter().flat_map(|&(section, keys)| keys.iter().map(move |&key| (section, key)))
        {
            let name = format!("RIVETD_{section}_{key}").to_uppercase();
            if let Some(value) = variable(&name).filter(|value| !value.is_empty())
                && let Value::Table(section) = table.entry(section).or_insert(Table::new().into())
            {
                let value = if key.ends_with("_file") {
                    std::path::absolute(value)?.display().to_string()
                } else {
                    value
                };
                section.insert(key.into(), value.parse().unwrap_or(Value::String(value)));
                config = table.clone().try_into().with_context(|| format!("as overridden by {name}"))?;
            }
        }
        config.agents().validate()?;
        for name in config.providers.keys() {
            let plain = name.parse::<domain::Name>().with_context(|| format!("[providers.{name}]"))?;
            anyhow::ensure!(plain.as_str() == name, "write [providers.{name}] in lower case");
        }
        Ok(config)
    }

    pub fn agents(&self) -> agent::Settings {
        agent::Settings {
            providers: self.providers.clone(),
            permissions: self.permissions.clone(),
            default_provider: self.worker.default_provider.as_ref().map(|name| name.trim().to_lowercase()),
        }
    }
}

/// A key in the wrong place, as in `env = "KEY=..."`, would be quoted in the complaint about its type.
fn without_value(message: &str) -> String {
    match message.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("expected {expected}, not a string"),
        None => message.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        format!("{:#}", Config::parse(text, |_| None).err().unwrap())
    }

    #[test]
    fn a_file_saved_on_windows_reads() {
        let config = Config::parse("\u{feff}[worker]\r\nmax_runs = 7 \r\n", |_| None).unwrap();
        assert_eq!(config.worker.max_runs.get(), 7);
    }

    #[test]
    fn the_environment_overrides_the_file() {
        let variable = |name: &str| (name == "RIVETD_LIMITS_CALLS_PER_MINUTE").then(|| "9".into());
        let limits = Config::parse("[limits]\ncalls_per_minute = 5\ntask_creations_per_hour = 3", variable)
            .unwrap()
            .limits;
        assert_eq!((limits.calls_per_minute.get(), limits.task_creations_per_hour.get()), (9, 3));
    }

    #[test]
    fn an_error_names_the_line_and_the_key_but_quotes_no_secret() {
        assert!(
            error("[limits]\ncalls_per_minit = 5").starts_with("line 2: unknown field `calls_per_minit`")
        );
        assert!(!error("[providers.claude]\nenv = { KEY = \"hunter2\" ").contains("hunter2"));
    }
}
