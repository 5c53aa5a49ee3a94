//! What most tests start from.

use std::{path::Path, process::Command};

use crate::{Checkout, Client, Ran, Rivetd, TaskRef};

/// A running server with one repository, and a client whose token has the five scopes of the Rivets tools.
pub struct Scenario {
    pub rivetd: Rivetd,
    pub client: Client,
    pub checkout: Checkout,
    /// The repository's id.
    pub repo: String,
}

pub const FIVE_SCOPES: [&str; 2] = ["--scope", "tasks:read,tasks:write,git:write,linear:read,linear:write"];

impl Scenario {
    pub async fn start() -> Self {
        Self::with("", &[]).await
    }

    /// With more configuration, and further arguments for `repo add`.
    pub async fn with(config: &str, repo_args: &[&str]) -> Self {
        let mut rivetd = Rivetd::default();
        rivetd.configure(config);
        let checkout = Checkout::new(rivetd.root().join("shop"));
        Self::on(rivetd, checkout, repo_args).await
    }

    pub async fn on(mut rivetd: Rivetd, checkout: Checkout, repo_args: &[&str]) -> Self {
        let added = rivetd.json(&[&["repo", "add", checkout.source()], repo_args].concat()).await;
        rivetd.start().await;
        let client = rivetd.client(&FIVE_SCOPES).await;
        Self { rivetd, client, checkout, repo: added["repoId"].as_str().unwrap().into() }
    }

    /// Runs a script that must succeed, from a folder made by `node_scripts`, with the endpoint and the token.
    pub async fn node(&self, dir: &str, script: &str, args: &[&str]) -> Ran {
        let mut node = Command::new(Path::new(dir).join("node"));
        node.arg(Path::new(dir).join(script)).args(args).current_dir(self.rivetd.root());
        node.env_clear().envs(["HOME", "PATH"].map(|name| (name, &self.rivetd.env[name])));
        node.env("RIVETD_URL", &self.client.url).env("RIVETD_TOKEN", &self.client.token);
        node.env("MCP_INSPECTOR_SECRET_STORE", "memory");
        let ran = Ran::of(node).await;
        assert_eq!(ran.status, 0, "{script} {args:?}:\n{}\n{}", ran.stdout, ran.stderr);
        ran
    }

    pub async fn create_task(&self, prompt: &str) -> TaskRef {
        self.client.create_task(&self.repo, prompt).await
    }

    /// Creates a task and waits until it is `done`.
    pub async fn run_task(&self, prompt: &str) -> TaskRef {
        let task = self.create_task(prompt).await;
        self.client.until(&task, "done").await;
        task
    }
}
