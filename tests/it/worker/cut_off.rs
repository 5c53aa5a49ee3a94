//! A worker whose link to the server is down, or loses requests and replies.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use agent_runner::{Config, Uplink, Worker};
use async_trait::async_trait;
use commands::{
    App,
    admin::organizations,
    workers::{Downlink, Wake, offline},
};
use domain::{Code, Digest, Failure, OrgId, WorkerId, bus::ServerCall, checkout::CheckoutCall};
use serde_json::{Value, json};
use store::{Location, Store};
use testkit::{Checkout, FIVE_SCOPES, Rivetd, SHELL_AGENT, Scenario, TaskRef, eventually};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Tasks, counted, text, until_exists};

/// The real server's use cases, on its store, behind a link that can fail.
struct Link {
    app: App,
    org: OrgId,
    worker: WorkerId,
    down: AtomicBool,
    lossy: AtomicBool,
    calls: AtomicU64,
}

#[async_trait]
impl Uplink for Link {
    async fn call(&self, call: ServerCall) -> Result<Value, Failure> {
        let lost = || Failure::new(Code::Unavailable, "lost");
        let die = Digest::of(self.calls.fetch_add(1, Relaxed).to_le_bytes()).as_str().as_bytes()[0];
        let lossy = self.lossy.load(Relaxed);
        if self.down.load(Relaxed) || (lossy && die < b'2') {
            return Err(lost());
        }
        let reply = self.app.serve_worker(self.org, self.worker, call).await;
        if lossy && die < b'6' { Err(lost()) } else { reply }
    }
}

struct NoBus;

#[async_trait]
impl Downlink for NoBus {
    async fn ask(&self, _: OrgId, worker: WorkerId, _: CheckoutCall) -> Result<Value, Failure> {
        Err(offline(worker))
    }

    async fn wake(&self, _: Wake) {}

    async fn wake_all(&self) {}
}

struct Remote {
    shop: Scenario,
    link: Arc<Link>,
    running: JoinHandle<Result<(), Failure>>,
}

impl Remote {
    async fn start() -> Self {
        let mut rivetd = Rivetd::default();
        let checkout = Checkout::new(rivetd.root().join("shop"));
        let repo = text(&rivetd.json(&["repo", "add", checkout.source()]).await["repoId"]).into();
        let worker = text(&rivetd.json(&["worker", "register", "far"]).await["workerId"]).parse().unwrap();
        rivetd.start_with(&["--no-worker"]).await;
        let client = rivetd.client(&FIVE_SCOPES).await;

        let postgres =
            rivetd.database.as_ref().map(|database| Location::Postgres(database.url().to_string()));
        let location = postgres.unwrap_or_else(|| Location::Sqlite(rivetd.data().join("rivetd.db")));
        let store = Store::open(location, projections::projectors()).await.unwrap();
        let app = App::new(store, Arc::new(NoBus), commands::Settings::default());
        let org = organizations::resolve(&app, None).await.unwrap();
        let link =
            Arc::new(Link { app, org, worker, down: false.into(), lossy: false.into(), calls: 0.into() });

        let missing = json!({ "command": ["/nonexistent"] });
        let providers = json!({
            "shell": { "kind": "rpc", "command": [SHELL_AGENT], "env": { "HOME": rivetd.env["HOME"] } },
            "claude": missing, "codex": missing, "opencode": missing, "gemini": missing,
        });
        let agents =
            serde_json::from_value(json!({ "providers": providers, "default_provider": "shell" })).unwrap();
        let (dir, program) = (rivetd.root().join("far"), env!("CARGO_BIN_EXE_rivetd").into());
        let config = Config { dir, private: vec![], program, max_runs: 4, confine: true, agents };
        let worker = Worker::new(config, link.clone()).unwrap();
        let running = tokio::spawn(async move {
            // No wake-up ever arrives.
            let resync = async {
                loop {
                    worker.resync();
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            };
            tokio::select! {
                ended = worker.run(CancellationToken::new()) => ended,
                never = resync => never,
            }
        });
        let online = async || {
            (client.call("list_workers", json!({})).await["workers"][0]["online"] == true).then_some(())
        };
        eventually("the worker is online", online).await;
        Self { shop: Scenario { rivetd, client, checkout, repo }, link, running }
    }

    fn file(&self, task: &TaskRef, name: &str) -> PathBuf {
        self.shop.rivetd.root().join("far/tasks").join(&task.id).join("work").join(name)
    }

    /// Returns once the worker has ended.
    async fn revoke(self) -> Scenario {
        self.shop.rivetd.json(&["worker", "revoke", "far"]).await;
        assert_eq!(self.running.await.unwrap().unwrap_err().code, Code::Unauthenticated);
        self.link.app.close().await;
        self.shop
    }
}

#[tokio::test]
async fn agents_carry_on_while_cut_off_and_stop_when_the_worker_is_revoked() {
    let remote = Remote::start().await;
    let client = &remote.shop.client;
    let task = remote
        .shop
        .create_task(r#"say 1,; await_file go; for n in $(seq 2 99); do say "$n,"; done; touch said"#)
        .await;
    client.until_said(&task, "1,").await;

    remote.link.down.store(true, Relaxed);
    std::fs::write(remote.file(&task, "go"), "").unwrap();
    until_exists(&remote.file(&task, "said")).await;
    client.send(&task, "say 100,; sleep 6001").await;
    assert_eq!(client.task(&task).await["status"], "running");
    assert_eq!(client.text(&task, "assistant").await, "1,");

    remote.link.down.store(false, Relaxed);
    client.until_said(&task, "100,").await;
    assert_eq!(client.text(&task, "assistant").await, counted(1..=100));
    eventually("the agent goes on", async || remote.shop.runs("sleep 6001").then_some(())).await;
    assert!(!remote.revoke().await.runs("sleep 6001"));
}

#[tokio::test]
async fn lost_requests_and_replies_lose_and_repeat_nothing() {
    let remote = Remote::start().await;
    let (shop, client) = (&remote.shop, &remote.shop.client);
    remote.link.lossy.store(true, Relaxed);
    // One line of the journal that takes several reports.
    let long = r#"say "$(seq -s, 31 40000),""#;
    let converse = async |_| {
        let task = shop.create_task(r#"for n in $(seq 30); do say "$n,"; tool; done"#).await;
        for message in [long, "say 40001,", "say 40002,"] {
            client.send(&task, message).await;
        }
        assert_eq!(client.until(&task, "done").await["usage"]["inputTokens"], 40);
        assert!(client.text(&task, "assistant").await == counted(1..=40_002));
        assert_eq!(client.text(&task, "tool").await, "Bash true".repeat(30));
        let session =
            agent_runner::chat::Chat::all(&shop.rivetd.root().join("far"), task.id.parse().unwrap());
        session[0].stop().await.unwrap();
    };
    futures::future::join_all((0..3).map(converse)).await;
    remote.revoke().await;
}
