//! The `[[linear]]` entries of the configuration, and their equivalents in the environment.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use crate::{
    SecretSource,
    settings::{Environment, default_org, serves},
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The name or id of the one organisation that may use these credentials.
    #[serde(default = "default_org")]
    pub org: String,
    /// The GraphQL endpoint.
    pub url: Option<String>,
    pub api_key: Option<SecretSource>,
    pub client_id: Option<String>,
    pub client_secret: Option<SecretSource>,
    pub webhook_secret: Option<SecretSource>,
    #[serde(default)]
    pub tasks: Intake,
}

/// Which issues become tasks.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Intake {
    /// The name or id of a label.
    pub label: Option<String>,
    /// The email address or id of an account, or an app's name.
    pub assignee: Option<String>,
    /// Each team's repository, by the team's key.
    pub repos: BTreeMap<String, String>,
    /// The member whose tasks they are, if not the owner.
    pub user: Option<String>,
}

impl Settings {
    /// `RIVETD_LINEAR_*` override the entry of the organisation that `RIVETD_LINEAR_ORG` names, or make one.
    pub fn add_environment(entries: &mut Vec<Self>) {
        let variables = Environment("RIVETD_LINEAR");
        let org = variables.value("ORG").unwrap_or_else(default_org);
        let [api_key, client_secret, webhook_secret] =
            ["API_KEY", "CLIENT_SECRET", "WEBHOOK_SECRET"].map(|key| variables.secret(key));
        let is_meant = |entry: &Self| serves(&entry.org, [&org; 2]);
        if !entries.iter().any(is_meant) && (api_key.is_some() || client_secret.is_some()) {
            entries.push(Self { org: org.clone(), ..Self::default() });
        }
        if let Some(entry) = entries.iter_mut().find(|entry| is_meant(entry)) {
            entry.url = variables.value("URL").or(entry.url.take());
            entry.client_id = variables.value("CLIENT_ID").or(entry.client_id.take());
            entry.api_key = api_key.or(entry.api_key.take());
            entry.client_secret = client_secret.or(entry.client_secret.take());
            entry.webhook_secret = webhook_secret.or(entry.webhook_secret.take());
        }
    }

    /// The files that hold its secrets, which agents must not see.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.api_key, &self.client_secret, &self.webhook_secret]
            .into_iter()
            .flatten()
            .filter_map(SecretSource::file)
    }
}
