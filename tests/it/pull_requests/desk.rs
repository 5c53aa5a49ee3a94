//! A server with a repository on one of the forges, and the calls that these tests make.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::{Value, json};
use testkit::{
    Checkout, Client, FIVE_SCOPES, Rivetd, Scenario, TaskRef, eventually,
    forges::{Gitea, Relay, github},
    unique,
};

pub const WEBHOOK_SECRET: &str = "the-webhook-secret";

pub struct Desk {
    /// Its checkout is a colleague's clone, or the source itself if that is local.
    pub shop: Scenario,
    pub host: Host,
    relay: Option<Relay>,
}

pub enum Host {
    Local,
    /// Only its git server is used.
    Plain(github::Github),
    Github(github::Github),
    Gitea(Gitea),
}

/// A task, with the preparation and the draft revision that its next action will name.
#[derive(Clone)]
pub struct Work {
    pub task: TaskRef,
    pub client: Client,
    pub files: std::sync::Arc<Checkout>,
    pub preparation: Value,
    pub revision: u64,
}

impl Desk {
    pub async fn local(repo_args: &[&str]) -> Self {
        Self { shop: Scenario::with("", repo_args).await, host: Host::Local, relay: None }
    }

    pub async fn plain() -> Option<Self> {
        let server = github::Github::start().await;
        server.world().public = true;
        Some(Self::on(Host::Plain(server), Rivetd::default(), "").await)
    }

    pub async fn github() -> Option<Self> {
        let login = format!("kind = 'github'\ntoken = '{}'", github::TOKEN);
        Some(Self::on(Host::Github(github::Github::start().await), Rivetd::default(), &login).await)
    }

    pub async fn gitea() -> Option<Self> {
        let (gitea, mut rivetd) = (Gitea::create().await?, Rivetd::default());
        rivetd.env.insert("THE_TOKEN".into(), format!("{}\n", gitea.token));
        Some(Self::on(Host::Gitea(gitea), rivetd, "kind = 'gitea'\ntoken = { env = 'THE_TOKEN' }").await)
    }

    /// `login` is the start of the `[[forges]]` entry.
    pub async fn on(host: Host, mut rivetd: Rivetd, login: &str) -> Self {
        let (url, name, origin) = match &host {
            Host::Plain(hub) | Host::Github(hub) => {
                (hub.url(), "owner/shop", hub.world().bare.source().into())
            }
            Host::Gitea(gitea) => (&*gitea.url, &*gitea.repository, gitea.clone_url()),
            Host::Local => unreachable!("it has no server"),
        };
        let (relay, checkout) = (Relay::to(url).await, Checkout::new(rivetd.root().join("colleague")));
        checkout.git(&["remote", "add", "origin", &origin]);
        checkout.git(&["push", "-q", "origin", "main"]);
        if let Host::Gitea(gitea) = &host {
            gitea.until_filled().await;
        }
        if !login.is_empty() {
            rivetd.configure(&format!(
                "[[forges]]\n{login}\nurl = '{}'\nwebhook_secret = '{WEBHOOK_SECRET}'",
                relay.url()
            ));
        }
        // Only a test of polling is to depend on it.
        rivetd.configure("pull_requests.poll_seconds = 3600");
        let added =
            rivetd.json(&["repo", "add", &format!("{}/{name}.git", relay.url()), "--name", "shop"]).await;
        assert_eq!([&added["forge"], &added["connected"]], [&json!(host.kind()), &json!(true)]);
        rivetd.start().await;
        let (client, repo) = (rivetd.client(&FIVE_SCOPES).await, text(&added["repoId"]).into());
        Self { shop: Scenario { rivetd, client, checkout, repo }, host, relay: Some(relay) }
    }

    pub fn relay(&self) -> &Relay {
        self.relay.as_ref().unwrap()
    }

    pub async fn set(&self, options: &[&str]) {
        self.shop.rivetd.json(&[&["repo", "set", "shop"], options].concat()).await;
    }

    pub async fn restart_with(&mut self, config: &str) {
        self.shop.rivetd.stop();
        self.shop.rivetd.configure(config).start().await;
    }

    /// A finished task that ran this script.
    pub async fn work(&self, script: &str) -> Work {
        let task = self.shop.run_task(&format!("Work\n#!\n{script}")).await;
        let worker = fs::read_dir(self.shop.rivetd.data().join("workers")).unwrap().next().unwrap().unwrap();
        let files = Checkout { path: worker.path().join("tasks").join(&task.id).join("work") }.into();
        Work { task, client: self.shop.client.clone(), files, preparation: Value::Null, revision: 0 }
    }

    /// The same, prepared and with a draft.
    pub async fn drafted(&self, script: &str) -> Work {
        let mut work = self.work(script).await;
        work.prepare(json!({})).await;
        work.save(
            json!({ "title": "Add things", "body": "Why.", "commitMessage": "Add things\n\nBecause." }),
        )
        .await;
        work
    }

    /// The same, with an open pull request. Returns its head too.
    pub async fn opened(&self, script: &str) -> (Work, String) {
        let work = self.drafted(script).await;
        let head = work.act("create").await;
        (work, head)
    }

    /// Commits on top of a branch as the remote has it, and pushes that.
    pub fn colleague_pushes(&self, branch: &str, files: &[(&str, &str)]) -> String {
        let clone = &self.shop.checkout;
        clone.git(&["checkout", "-q", "--detach", &self.tip(branch)]);
        let commit = clone.commit(files);
        clone.git(&["push", "-q", "origin", &format!("HEAD:refs/heads/{branch}")]);
        commit
    }

    /// Where a branch is on the remote. Its commits are then in the colleague's clone.
    pub fn tip(&self, branch: &str) -> String {
        let local = matches!(self.host, Host::Local);
        self.shop.checkout.git(&["fetch", "-q", if local { "." } else { "origin" }, branch]);
        self.shop.checkout.git(&["rev-parse", "FETCH_HEAD"])
    }

    /// As a forge's CI would. On `plain`, the check commands do that.
    pub async fn report(&self, head: &str, name: &str, state: &str) {
        match &self.host {
            Host::Github(hub) => hub.world().statuses.push([head, name, state].map(Into::into)),
            Host::Gitea(gitea) => {
                gitea
                    .call("POST", &format!("statuses/{head}"), json!({ "context": name, "state": state }))
                    .await;
            }
            Host::Local | Host::Plain(_) => {}
        }
    }

    /// How many pull requests the forge itself has.
    pub async fn pulls(&self) -> Option<usize> {
        match &self.host {
            Host::Github(hub) => Some(hub.world().pulls.len()),
            Host::Gitea(gitea) => {
                gitea.call("GET", "pulls?state=all", Value::Null).await.as_array().map(Vec::len)
            }
            Host::Local | Host::Plain(_) => None,
        }
    }

    /// The events of one of a task's streams.
    pub async fn events(&self, category: &str, work: &Work) -> Vec<Value> {
        let stream = format!("{category}-{}", work.task.id);
        self.shop.rivetd.events().await.into_iter().filter(|event| event["stream"] == stream).collect()
    }

    pub async fn kinds(&self, category: &str, work: &Work) -> Vec<String> {
        self.events(category, work).await.iter().map(|event| text(&event["type"]).into()).collect()
    }

    /// Fails if the secret is in any file of the server's but its configuration, or in its log.
    pub fn assert_nowhere(&self, secret: &str) {
        let rivetd = &self.shop.rivetd;
        let mut grep = std::process::Command::new("grep");
        let found = grep.args(["-rlF", "--exclude=rivetd.toml", secret]).arg(rivetd.data()).output().unwrap();
        assert_eq!((String::from_utf8_lossy(&found.stdout), found.status.code()), ("".into(), Some(1)));
        assert!(!rivetd.log().contains(secret));
    }
}

impl Host {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Local | Self::Plain(_) => "plain",
            Self::Github(_) => "github",
            Self::Gitea(_) => "gitea",
        }
    }

    pub fn token(&self) -> Option<&str> {
        match self {
            Self::Github(_) => Some(github::TOKEN),
            Self::Gitea(gitea) => Some(&gitea.token),
            Self::Local | Self::Plain(_) => None,
        }
    }
}

impl Work {
    pub fn about(&self, mut arguments: Value) -> Value {
        arguments["worktreeId"] = json!(self.task.id);
        arguments
    }

    /// Calls a tool, and again for as long as it answers `running`.
    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let arguments = self.about(arguments);
        let ended = async || {
            Some(self.client.call(tool, arguments.clone()).await).filter(|it| it["state"] != "running")
        };
        eventually(&format!("{tool} has ended"), ended).await
    }

    pub async fn refused(&self, tool: &str, arguments: Value, code: &str) -> String {
        self.client.refused(tool, self.about(arguments), code).await
    }

    pub async fn follow_up(&self, script: &str) {
        self.client.send(&self.task, &format!("More\n#!\n{script}")).await;
        self.client.until(&self.task, "done").await;
    }

    pub async fn prepare(&mut self, more: Value) -> Value {
        let mut arguments = json!({ "baseBranch": "main", "generate": false });
        arguments.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        let prepared = self.call("prepare_pr", arguments).await;
        self.preparation = prepared["preparationId"].clone();
        prepared
    }

    pub async fn save(&mut self, mut draft: Value) {
        draft["expectedRevision"] = json!(self.revision);
        self.revision += 1;
        assert_eq!(self.call("save_pr_draft", draft).await["revision"], self.revision);
    }

    /// The arguments of a new operation.
    pub fn action(&self, action: &str) -> Value {
        json!({ "operationId": unique(), "action": action, "preparationId": self.preparation, "draftRevision": self.revision })
    }

    /// Runs an action that must end as `done`, and returns the head after it.
    pub async fn act(&self, action: &str) -> String {
        let outcome = self.call("run_pr_action", self.action(action)).await;
        assert_eq!(outcome["state"], "done", "{action}: {outcome}");
        text(&outcome["headSha"]).into()
    }

    pub async fn cannot(&self, action: &str, code: &str) -> String {
        self.refused("run_pr_action", self.action(action), code).await
    }

    /// Prepares, commits and pushes all that there is.
    pub async fn publish(&mut self) -> String {
        self.prepare(json!({})).await;
        self.act("commit-push").await
    }

    pub fn update(&self, metadata_revision: &Value) -> Value {
        json!({ "operationId": unique(), "draftRevision": self.revision, "expectedMetadataRevision": metadata_revision })
    }

    pub async fn workspace(&self) -> Value {
        let workspace = self.call("pr_workspace", json!({})).await;
        assert_eq!(workspace["warnings"], json!([]));
        workspace
    }

    /// As the log has it. This call makes the server look at nothing.
    pub async fn pull(&self) -> Value {
        self.client.task(&self.task).await["pullRequest"].take()
    }

    pub async fn until_pull(&self, field: &str, value: &str) -> Value {
        let is_so = async || Some(self.pull().await).filter(|pull| pull[field] == value);
        eventually(&format!("the pull request's {field} is {value}"), is_so).await
    }

    /// Returns the commit on the base branch.
    pub async fn merge(&self, head: &str, method: &str) -> String {
        let outcome =
            self.call("merge_pull_request", json!({ "expectedHeadSha": head, "method": method })).await;
        assert_eq!(outcome["merged"], true, "{outcome}");
        text(&outcome["mergeSha"]).into()
    }

    pub async fn cannot_merge(&self, head: &str, code: &str) -> String {
        self.refused("merge_pull_request", json!({ "expectedHeadSha": head }), code).await
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.files.path.join(path)).unwrap()
    }

    pub fn status(&self) -> String {
        self.files.git(&["status", "--porcelain", "--untracked-files=all"])
    }

    /// Every file with its mode and content, ignored ones too.
    pub fn listing(&self) -> Vec<(PathBuf, u32, Vec<u8>)> {
        let (mut folders, mut files) = (vec![self.files.path.clone()], vec![]);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().flatten() {
                let (path, found) = (entry.path(), entry.metadata().unwrap());
                match fs::read_link(&path) {
                    Ok(target) => files.push((path, 0, target.into_os_string().into_encoded_bytes())),
                    _ if found.is_dir() => folders.push(path),
                    _ => files.push((path.clone(), found.permissions().mode(), fs::read(path).unwrap())),
                }
            }
        }
        files.sort();
        files
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
