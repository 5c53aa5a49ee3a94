//! The `[[forges]]` entries of the configuration, and their equivalents in the environment.

use std::path::PathBuf;

use domain::repo::Forge;
use serde::Deserialize;

use crate::{
    SecretSource,
    settings::{Environment, default_org},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub kind: Forge,
    /// The name or id of the one organisation that may use these credentials.
    #[serde(default = "default_org")]
    pub org: String,
    /// The forge's web address. For `github` it is github.com unless given.
    pub url: Option<String>,
    pub token: Option<SecretSource>,
    pub app_id: Option<u64>,
    pub private_key: Option<SecretSource>,
    pub webhook_secret: Option<SecretSource>,
}

impl Settings {
    /// An entry for each forge that has a token or an app id in `RIVETD_GITHUB_*` or `RIVETD_GITEA_*`.
    pub fn from_environment() -> Result<Vec<Self>, String> {
        let mut entries = vec![];
        for (kind, prefix) in [(Forge::Github, "RIVETD_GITHUB"), (Forge::Gitea, "RIVETD_GITEA")] {
            let variables = Environment(prefix);
            let (value, secret) = (|key| variables.value(key), |key| variables.secret(key));
            let app_id = value("APP_ID").map(|id| id.parse()).transpose();
            let entry = Self {
                kind,
                org: value("ORG").unwrap_or_else(default_org),
                url: value("URL"),
                token: secret("TOKEN"),
                app_id: app_id.map_err(|_| format!("{prefix}_APP_ID is not a number"))?,
                private_key: secret("PRIVATE_KEY"),
                webhook_secret: secret("WEBHOOK_SECRET"),
            };
            if entry.token.is_some() || entry.app_id.is_some() || entry.private_key.is_some() {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    /// The files that hold its secrets, which agents must not see.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.token, &self.private_key, &self.webhook_secret]
            .into_iter()
            .flatten()
            .filter_map(SecretSource::file)
    }
}
