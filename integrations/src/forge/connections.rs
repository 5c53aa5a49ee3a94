//! Which credentials serve which repository.
//!
//! Invariant: credentials are used for one organisation, and are sent only to the address they were given for.

use std::sync::Arc;

use domain::{Code, Failure, bus::Credentials, repo};
use url::Url;

use super::{
    Forge, Notice, Settings,
    gitea::Gitea,
    github::{App, Github},
    http::{Api, Endpoint},
    webhook,
    wire::Pull,
};
use crate::{
    Secret,
    http::{address, is_http},
    settings::serves,
};

const GITHUB: &str = "github.com";

#[derive(Default)]
pub struct Connections(Vec<Arc<Connection>>);

pub(super) struct Connection {
    kind: repo::Forge,
    org: String,
    url: Url,
    pub api: Api,
    login: Login,
    webhook_secret: Option<Secret>,
}

enum Login {
    Token(Secret),
    App(Box<App>),
}

/// A repository on a forge for which there are credentials.
#[derive(Clone)]
pub struct Hosted {
    pub(super) connection: Arc<Connection>,
    pub(super) owner: String,
    pub(super) name: String,
    over_http: bool,
}

impl Connections {
    pub fn new(entries: &[Settings]) -> Result<Self, String> {
        let connect = |entry: &Settings| match Connection::new(entry) {
            Ok(connection) => Ok(Arc::new(connection)),
            Err(reason) => Err(format!("the {} forge of organisation {}: {reason}", entry.kind, entry.org)),
        };
        entries.iter().map(connect).collect::<Result<_, _>>().map(Self)
    }

    /// `org` holds the organisation's id and its name.
    pub fn hosted(&self, org: [&str; 2], kind: repo::Forge, source: &str) -> Result<Hosted, Failure> {
        self.of(org).filter(|entry| entry.kind == kind).find_map(|entry| entry.locate(source)).ok_or_else(
            || {
                Failure::new(Code::ForgeNotConnected, format!("there are no {kind} credentials for {source}"))
                    .hint(
                        "An operator can add a [[forges]] entry for this organisation to the configuration.",
                    )
            },
        )
    }

    /// The kind of forge that holds a source: a connection's, GitHub for github.com, and otherwise `plain`.
    pub fn kind_at(&self, org: [&str; 2], source: &str) -> repo::Forge {
        match self.of(org).find(|entry| entry.locate(source).is_some()) {
            Some(entry) => entry.kind,
            None if remote_url(source).is_some_and(|url| url.host_str() == Some(GITHUB)) => {
                repo::Forge::Github
            }
            None => repo::Forge::Plain,
        }
    }

    /// The kind and address of each of the organisation's connections, and whether it takes webhooks.
    pub fn list(&self, org: [&str; 2]) -> Vec<(repo::Forge, String, bool)> {
        self.of(org)
            .map(|entry| (entry.kind, entry.url.to_string(), entry.webhook_secret.is_some()))
            .collect()
    }

    /// Reads a webhook delivery. `signature` is its `X-Hub-Signature-256`, which all these forges send.
    pub fn notice(&self, org: [&str; 2], signature: &str, body: &[u8]) -> Result<Option<Notice>, Failure> {
        let signature = signature.strip_prefix("sha256=").unwrap_or_default();
        let signed = |secret: &Secret| secret.signed(body, signature);
        if !self.of(org).any(|entry| entry.webhook_secret.as_ref().is_some_and(signed)) {
            return Err(Failure::new(Code::Unauthenticated, "the signature is missing or wrong"));
        }
        webhook::read(body)
    }

    fn of(&self, org: [&str; 2]) -> impl Iterator<Item = &Arc<Connection>> {
        self.0.iter().filter(move |entry| serves(&entry.org, org))
    }
}

impl Connection {
    fn new(entry: &Settings) -> Result<Self, String> {
        use repo::Forge::*;

        let url = match (entry.kind, &entry.url) {
            (Plain, _) => return Err("kind must be github or gitea".into()),
            (Gitea, None) => return Err("url is missing".into()),
            (Github, None) => "https://github.com",
            (_, Some(url)) => url.trim().trim_end_matches('/'),
        };
        let url = address(&format!("{url}/"));
        let url = url.ok_or("url must look like https://git.example.com, with no user name or password")?;
        let login = match (&entry.token, entry.app_id, &entry.private_key) {
            (Some(token), None, None) => Login::Token(token.read("token")?),
            (None, Some(id), Some(key)) if entry.kind == Github => {
                Login::App(App::new(id, &key.read("private_key")?)?.into())
            }
            _ => return Err("give either token or, for a GitHub App, app_id and private_key".into()),
        };
        if matches!(&login, Login::Token(token) if !token.expose().bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err("token holds a space or a character that no token has".into());
        }
        let webhook_secret = entry.webhook_secret.as_ref().map(|secret| secret.read("webhook_secret"));
        Ok(Self {
            kind: entry.kind,
            org: entry.org.clone(),
            api: Api::new(entry.kind, &url)?,
            url,
            login,
            webhook_secret: webhook_secret.transpose()?,
        })
    }

    fn locate(self: &Arc<Self>, source: &str) -> Option<Hosted> {
        let url = remote_url(source)?;
        let over_http = is_http(&url);
        let path = if over_http {
            url.path().strip_prefix(self.url.path()).filter(|_| url.origin() == self.url.origin())?
        } else {
            let same_host = url.host_str() == self.url.host_str();
            Some(url.path()).filter(|_| url.scheme() == "ssh" && same_host)?
        };
        let (owner, name) = path.trim_matches('/').split_once('/')?;
        let name = name.strip_suffix(".git").unwrap_or(name);
        let plain = |part: &str| !part.is_empty() && !part.contains(['/', '%']);
        let connection = self.clone();
        (plain(owner) && plain(name)).then(|| Hosted {
            connection,
            owner: owner.into(),
            name: name.into(),
            over_http,
        })
    }
}

pub fn is_remote(source: &str) -> bool {
    remote_url(source).is_some()
}

/// With its host in lower case, and github.com under that name.
fn remote_url(source: &str) -> Option<Url> {
    let mut url = match source.split_once(':')? {
        (before, _) if before.contains('/') => return None,
        (_, after) if after.starts_with("//") => Url::parse(source),
        // `git@host:owner/name` is short for an SSH address.
        (host, path) => Url::parse(&format!("ssh://{host}/{path}")),
    }
    .ok()?;
    let host = url.host_str()?.to_lowercase();
    let is_github = ["www.", "ssh."].iter().any(|alias| host.strip_prefix(alias) == Some(GITHUB));
    url.set_host(Some(if is_github { GITHUB } else { &host })).ok()?;
    Some(url)
}

impl Hosted {
    pub fn forge(self) -> Box<dyn Forge> {
        match self.connection.kind {
            repo::Forge::Github => Box::new(Github(self)),
            _ => Box::new(Gitea(self)),
        }
    }

    /// For fetching and pushing. Over SSH the worker's own key is used instead.
    pub async fn git_credentials(&self) -> Result<Option<Credentials>, Failure> {
        if !self.over_http {
            return Ok(None);
        }
        let password = self.token().await?.expose().into();
        Ok(Some(Credentials { username: "x-access-token".into(), password }))
    }

    /// Whether polling can go on without eating the requests that callers need.
    pub fn has_requests_to_spare(&self) -> bool {
        self.connection.api.has_requests_to_spare()
    }

    pub fn is_named(&self, full_name: &str) -> bool {
        full_name.eq_ignore_ascii_case(&format!("{}/{}", self.owner, self.name))
    }

    /// The endpoint at `path` below the repository's own.
    pub(super) async fn at(&self, path: &[&str]) -> Result<Endpoint<'_>, Failure> {
        let path = [&["repos", &self.owner, &self.name], path].concat();
        Ok(self.connection.api.at(&path, self.token().await?))
    }

    /// `None` if it has been deleted.
    pub(super) async fn pull(&self, number: u64) -> Result<Option<Pull>, Failure> {
        let found = self.at(&["pulls", &number.to_string()]).await?.get().await?.found()?;
        if found.is_none() {
            // A forge says the same of a repository that the credentials may no longer see.
            self.at(&["pulls"]).await?.get().await?.json::<Vec<Pull>>()?;
        }
        Ok(found)
    }

    pub(super) async fn token(&self) -> Result<Secret, Failure> {
        match &self.connection.login {
            Login::Token(token) => Ok(token.clone()),
            Login::App(app) => app.token(&self.connection.api, &self.owner, &self.name).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn connections(entry: Value) -> Result<Connections, String> {
        Connections::new(&[serde_json::from_value(entry).unwrap()])
    }

    #[test]
    fn credentials_stay_with_their_organisation_and_address() {
        let entry = json!({"kind": "gitea", "org": "Acme", "url": "https://example.com/git", "token": "t"});
        let all = connections(entry).unwrap();
        let found = |org, source| all.hosted(["org_1", org], repo::Forge::Gitea, source).ok();
        for source in ["https://EXAMPLE.com:443/git/o/r.git", "https://example.com/git/o/r/"] {
            assert!(
                found("acme", source).is_some_and(|repo| repo.is_named("O/R") && repo.over_http),
                "{source}"
            );
            assert!(found("other", source).is_none());
        }
        for source in ["git@example.com:o/r.git", "ssh://git@example.com:2222/o/r"] {
            assert!(
                found("acme", source).is_some_and(|repo| repo.is_named("o/r") && !repo.over_http),
                "{source}"
            );
        }
        for source in [
            "http://example.com/git/o/r",
            "https://example.com:8443/git/o/r",
            "https://example.com.example.net/git/o/r",
            "https://example.com@example.net/git/o/r",
            "https://example.com/gitx/o/r",
            "https://example.com/git/../o/r",
            "git@example.net:o/r",
            "/srv/o/r",
        ] {
            assert!(found("acme", source).is_none(), "{source}");
        }
    }

    #[test]
    fn github_is_known_under_each_of_its_addresses_even_without_credentials() {
        let (org, connected) =
            (["org_1", "default"], connections(json!({"kind": "github", "token": "t"})).unwrap());
        for source in [
            "https://alice@GitHub.com/o/r",
            "https://www.github.com/o/r.git",
            "git@GITHUB.COM:o/r",
            "ssh://git@ssh.github.com:443/o/r",
        ] {
            assert_eq!(Connections::default().kind_at(org, source), repo::Forge::Github, "{source}");
            assert!(connected.hosted(org, repo::Forge::Github, source).is_ok(), "{source}");
        }
        assert_eq!(connected.kind_at(org, "https://github.com.example.net/o/r"), repo::Forge::Plain);
        assert_eq!(["shop", "/srv/a:b", "./github.com:o/r", "file:///srv/shop"].map(is_remote), [false; 4]);
    }

    #[test]
    fn a_wrong_entry_is_explained_without_its_secret() {
        for (entry, reason) in [
            (json!({"kind": "gitea", "token": "hunter2"}), "url is missing"),
            (json!({"kind": "gitea", "url": "https://u:hunter2@example.com", "token": "t"}), "no user name"),
            (json!({"kind": "github", "app_id": 1}), "app_id and private_key"),
            (json!({"kind": "github", "app_id": 1, "private_key": "hunter2"}), "not an RSA key"),
            (json!({"kind": "github", "token": "Bearer hunter2"}), "holds a space"),
            (json!({"kind": "github", "token": {"env": "RIVETD_NO_SUCH"}}), "$RIVETD_NO_SUCH is not set"),
        ] {
            let error = connections(entry).err().unwrap();
            assert!(error.contains(reason) && !error.contains("hunter2"), "{error}");
        }
    }
}
