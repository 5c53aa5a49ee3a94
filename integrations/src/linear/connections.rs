//! Which credentials serve which organisation.
//!
//! Invariant: credentials are used for one organisation, and are sent only to the address they were given for.

use std::{fmt, sync::Arc};

use domain::{Code, Failure};
use url::Url;

use super::{Intake, Settings, directory::Directory, transport::Login};
use crate::{
    Secret,
    http::{Service, address},
    settings::serves,
};

/// An entry that cannot be used keeps its reason, so that a command which never needs Linear still runs.
#[derive(Clone, Default)]
pub struct Connections(Vec<(String, Result<Arc<Linear>, String>)>);

/// One organisation's connection.
pub struct Linear {
    pub intake: Intake,
    pub(super) service: Service,
    pub(super) login: Login,
    pub(super) webhook_secret: Option<Secret>,
    pub(super) directory: Directory,
}

impl Connections {
    pub fn new(entries: &[Settings]) -> Self {
        let connect = |entry: &Settings| {
            let rivals = entries.iter().filter(|other| serves(&other.org, [entry.org.trim(); 2]));
            let linear =
                if rivals.count() > 1 { Err("there is more than one".into()) } else { Linear::new(entry) };
            let named = |reason| format!("the Linear connection of organisation {}: {reason}", entry.org);
            (entry.org.clone(), linear.map(Arc::new).map_err(named))
        };
        Self(entries.iter().map(connect).collect())
    }

    /// Whether every entry can be used.
    pub fn check(&self) -> Result<(), String> {
        self.0.iter().try_for_each(|(_, linear)| linear.clone().map(drop))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `org` holds the organisation's id and its name.
    pub fn of(&self, org: [&str; 2]) -> Result<Arc<Linear>, Failure> {
        match self.0.iter().find(|(entry, _)| serves(entry, org)) {
            Some((_, linear)) => {
                linear.clone().map_err(|reason| Failure::new(Code::LinearNotConnected, reason))
            }
            None => {
                Err(Failure::new(Code::LinearNotConnected, "this organisation is not connected to Linear")
                    .hint("An operator can add a [[linear]] entry for it to the configuration."))
            }
        }
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(org, _)| org)).finish()
    }
}

impl Linear {
    fn new(entry: &Settings) -> Result<Self, String> {
        let url = address(entry.url.as_deref().unwrap_or("https://api.linear.app/graphql"));
        let mut url =
            url.ok_or("url must look like https://api.linear.app/graphql, with no user name or password")?;
        if url.path() == "/" {
            url.set_path("graphql");
        }
        let login = match (&entry.api_key, &entry.client_id, &entry.client_secret) {
            (Some(key), None, None) => Login::key(key.read("api_key")?)?,
            (None, Some(id), Some(secret)) => Login::app(id, secret.read("client_secret")?),
            _ => return Err("give either api_key or, for an OAuth app, client_id and client_secret".into()),
        };
        let webhook_secret =
            entry.webhook_secret.as_ref().map(|secret| secret.read("webhook_secret")).transpose()?;
        let Intake { label, assignee, repos, .. } = &entry.tasks;
        if (label.is_some() || assignee.is_some()) == repos.is_empty() {
            return Err("tasks needs both repos and a label or an assignee".into());
        }
        if !repos.is_empty() && webhook_secret.is_none() {
            return Err("tasks needs a webhook_secret".into());
        }
        let (intake, service) = (entry.tasks.clone(), Service::new("Linear", url));
        Ok(Self { intake, service, login, webhook_secret, directory: Directory::default() })
    }

    pub fn url(&self) -> &Url {
        &self.service.root
    }

    pub fn is_app(&self) -> bool {
        matches!(self.login, Login::App(_))
    }

    pub fn takes_webhooks(&self) -> bool {
        self.webhook_secret.is_some()
    }
}
