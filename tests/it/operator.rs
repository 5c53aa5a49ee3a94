//! Organisations, members, repositories, tokens, workers and the server itself, from the command line.

use std::{collections::HashSet, os::unix::fs::PermissionsExt};

use futures::future::join_all;
use serde_json::json;
use testkit::{Checkout, Ran, Rivetd, Scenario, unique};

#[tokio::test]
async fn first_commands_that_race_make_one_organisation_with_one_owner() {
    let rivetd = Rivetd::default();
    let lists = join_all((0..6).map(|_| rivetd.json(&["member", "list"]))).await;
    assert_eq!(lists.iter().map(ToString::to_string).collect::<HashSet<_>>().len(), 1);
    assert_eq!(lists[0]["members"][0]["role"], "owner");
    assert_eq!(rivetd.json(&["org", "list"]).await["organizations"][0]["name"], "default");

    rivetd.json(&["org", "create", "Caf\u{e9}"]).await;
    assert!(rivetd.fails(&["org", "create", "CAF\u{c9} "]).await.contains("already"));
    assert!(rivetd.fails(&["member", "list"]).await.contains("--org"));
    rivetd.json(&["member", "list", "--org", "caf\u{e9}"]).await;
}

#[tokio::test]
async fn a_new_log_is_announced_and_is_never_started_by_a_check_or_a_copy() {
    let rivetd = Rivetd::default();
    let backup = rivetd.root().join("backup.db").display().to_string();
    for command in [&["audit", "verify"][..], &["audit", "export"], &["replay"], &["backup", &backup]] {
        assert!(rivetd.fails(command).await.contains("holds no log"), "{command:?}");
    }
    assert!(rivetd.run(&["org", "list"]).await.stderr.contains("had no log"));
    assert_eq!(rivetd.run(&["audit", "verify"]).await.stderr, "");
}

#[tokio::test]
async fn members_are_unique_and_the_last_owner_stays() {
    let rivetd = Rivetd::default();
    let added = join_all((0..4).map(|_| rivetd.run(&["member", "add", " Dev@Example.com"]))).await;
    assert_eq!(added.iter().filter(|ran| ran.status == 0).count(), 1);
    assert!(rivetd.fails(&["member", "remove", "owner@localhost"]).await.contains("only active owner"));

    let set = rivetd
        .json(&["member", "set", "dev@example.com", "--role", "Owner", "--provider", "codex", "--model", "m"])
        .await;
    assert_eq!([&set["role"], &set["provider"], &set["model"]], ["owner", "codex", "m"]);
    assert_eq!(rivetd.json(&["member", "remove", "owner@localhost"]).await["status"], "removed");
}

#[tokio::test]
async fn a_members_default_agent_is_used_when_none_is_named() {
    let second = format!("providers.second = {{ kind = 'rpc', command = [{:?}] }}", testkit::SHELL_AGENT);
    let shop = Scenario::with(&second, &[]).await;
    shop.rivetd.json(&["member", "set", "owner@localhost", "--provider", "second"]).await;
    let task = shop.run_task("hello").await;
    assert_eq!(shop.client.task(&task).await["chats"][0]["provider"], "second");
}

#[tokio::test]
async fn wrong_usage_is_2_and_failure_is_1() {
    let rivetd = Rivetd::default();
    let cases = [
        ("token create --name a --expires-in-days 365", 0),
        ("token create --name a --expires-in-days 366", 2),
        ("token create --name a --scope tasks:everything", 2),
        ("token create --name a --scope tasks:watch", 1),
        ("token create --name a --scope TASKS:WATCH --service", 0),
        ("token revoke tok_nothing", 1),
        ("task answer chat_1 p-1", 2),
        ("repo add /nonexistent/repository", 1),
        ("--config /nonexistent/rivetd.toml org list", 1),
    ];
    for (line, status) in cases {
        let ran = rivetd.run(&line.split(' ').collect::<Vec<_>>()).await;
        assert_eq!(ran.status, status, "{line}: {ran:?}");
    }
    let token = &rivetd.json(&["token", "list"]).await["tokens"][0];
    let [created, expires] = ["createdAt", "expiresAt"]
        .map(|field| token[field].as_str().unwrap().parse::<domain::Time>().unwrap());
    assert_eq!(((expires - created).num_days(), &token["status"]), (365, &json!("active")));
}

#[tokio::test]
async fn a_repository_is_added_once_changed_and_removed_with_its_tasks_kept() {
    let mut shop = Scenario::start().await;
    assert!(
        shop.rivetd
            .fails(&["repo", "add", &format!("{}/", shop.checkout.source())])
            .await
            .contains("already added")
    );
    shop.rivetd.stop();
    shop.rivetd.start_with(&["--repo", "shop"]).await;
    assert_eq!(shop.rivetd.json(&["repo", "list"]).await["repos"].as_array().unwrap().len(), 1);

    shop.rivetd.json(&["repo", "set", "SHOP", "--check", "true", "--check", "exit 0", "--restricted"]).await;
    let changed = shop.rivetd.json(&["repo", "set", shop.checkout.source(), "--restricted=false"]).await;
    assert_eq!([&changed["checks"], &changed["restricted"]], [&json!(["true", "exit 0"]), &json!(false)]);

    let task = shop.create_task("hang").await;
    assert!(shop.rivetd.fails(&["repo", "remove", "shop"]).await.contains(&task.id));
    shop.rivetd.json(&["task", "abandon", &task.id]).await;
    shop.rivetd.json(&["repo", "remove", "shop"]).await;
    assert_eq!(shop.client.task(&task).await["status"], "failed");
    shop.client.refused("send_message", json!({ "chatId": task.chat, "text": "more" }), "not_found").await;
}

#[tokio::test]
async fn what_a_removed_member_did_in_a_removed_repository_can_still_be_asked_for() {
    let shop = Scenario::start().await;
    shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
    let task = shop.rivetd.json(&["task", "run", "--wait", "--user", "dev@example.com", "true"]).await;
    shop.rivetd.json(&["member", "remove", "dev@example.com"]).await;
    shop.rivetd.json(&["repo", "remove", "shop"]).await;

    let history =
        shop.rivetd.json(&["history", "--member", "dev@example.com", "--type", "TaskCreated"]).await;
    assert_eq!(history["events"][0]["actor"], "dev@example.com");
    let stats = shop.rivetd.json(&["stats", "--member", "dev@example.com", "--repo", "shop"]).await;
    assert_eq!(stats["total"]["tasks"], 1);
    let listed = shop.client.call("list_tasks", json!({ "repoId": shop.repo })).await;
    assert_eq!(listed["tasks"][0]["worktreeId"], task["worktreeId"]);
}

#[tokio::test]
async fn a_check_on_a_worker_that_is_revoked_does_not_stay_pending() {
    let shop = Scenario::with("", &["--check", "sleep 600"]).await;
    let task = shop.run_task("echo work > file.txt").await;
    crate::history::publish(&shop, &task, "Work").await;
    let checks = async || shop.client.task(&task).await["pullRequest"]["checksState"].take();
    assert_eq!(checks().await, "pending");
    shop.rivetd.json(&["worker", "revoke", "local"]).await;
    testkit::eventually("the check has failed", async || (checks().await == "failure").then_some(())).await;
}

#[tokio::test]
async fn routing_honours_labels_draining_and_ownership() {
    let shop = Scenario::start().await;
    shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
    let owned = shop.rivetd.json(&["worker", "register", "laptop", "--owner", "dev@example.com"]).await;
    let workers = shop.client.call("list_workers", json!({})).await["workers"].clone();
    let states = [0, 1].map(|index| {
        json!([workers[index]["online"], workers[index]["usable"], workers[index]["providers"]])
    });
    assert_eq!(states, [json!([true, true, ["shell"]]), json!([false, false, []])]);

    let routed = |routing| json!({ "repoId": shop.repo, "prompt": "hello", "clientRequestId": unique(), "routing": routing });
    shop.client.refused("create_task", routed(json!({ "workerId": owned["workerId"] })), "forbidden").await;
    shop.rivetd.json(&["worker", "label", "local", "GPU"]).await;
    shop.client.call("create_task", routed(json!({ "label": "gpu" }))).await;
    shop.rivetd.json(&["worker", "drain", "local"]).await;
    shop.client.refused("create_task", routed(json!({})), "worker_offline").await;
}

#[tokio::test]
async fn serve_explains_what_is_in_its_way_and_logs_no_token() {
    let mut first = Rivetd::default();
    first.start_with(&["--repo", Checkout::new(first.root().join("shop")).source()]).await;
    assert!(
        first
            .fails(&["serve", "--listen", "127.0.0.1:0"])
            .await
            .contains("another `rivetd serve` is running")
    );

    let second = Rivetd::default();
    let fresh = second.root().join("fresh");
    let mut busy = second.command(&["serve", "--listen", first.url.trim_start_matches("http://")]);
    busy.env("RIVETD_DATA", &fresh);
    let ran = Ran::of(busy).await;
    assert!(ran.status == 1 && ran.stderr.contains("--listen") && ran.stderr.contains("in use"), "{ran:?}");
    assert_eq!(fresh.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    first.stop();
    assert!(first.log().contains("token create") && !first.log().contains("rvp_"), "{}", first.log());
}

#[tokio::test]
async fn a_start_that_takes_long_can_be_stopped() {
    // A remote that never answers.
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut rivetd = Rivetd::default();
    rivetd.launch_server(&["--repo", &format!("http://{}/shop.git", silent.local_addr().unwrap())]);
    let _asked = tokio::time::timeout(testkit::PATIENCE, silent.accept()).await.unwrap();
    rivetd.signal(rustix::process::Signal::TERM);
    assert!(
        testkit::eventually("it has ended", async || rivetd.exited()).await.success(),
        "{}",
        rivetd.log()
    );
}

#[tokio::test]
async fn a_variable_that_is_empty_counts_as_not_set() {
    let mut rivetd = Rivetd::default();
    rivetd.audited = false;
    rivetd.configure("database_url = 'sqlite:chosen.db'");
    let names = ["DATABASE_URL", "NATS_URL", "ORG", "CONFIG", "LOG_FORMAT", "KURRENTDB_COPY_TEXT"];
    rivetd.env.extend(names.map(|name| (format!("RIVETD_{name}"), String::new())));
    rivetd.start().await;
    assert_eq!(["chosen.db", "rivetd.db"].map(|name| rivetd.data().join(name).exists()), [true, false]);
}

#[tokio::test]
async fn no_two_repositories_share_a_name() {
    let rivetd = Rivetd::default();
    let [first, second] = ["acme/api", "partner/api"].map(|path| Checkout::new(rivetd.root().join(path)));
    assert_eq!(rivetd.json(&["repo", "add", first.source()]).await["name"], "api");
    assert_eq!(rivetd.json(&["repo", "add", second.source()]).await["name"], "partner/api");
    assert!(
        rivetd.fails(&["repo", "set", "partner/api", "--name", "API"]).await.contains("another repository")
    );
    assert_eq!(rivetd.json(&["repo", "set", "api", "--no-checks"]).await["name"], "api");
}
