//! The command line, beside a running server. Each time includes starting the process and opening the store.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    process::Stdio,
    time::Instant,
};

use serde_json::{Value, json};
use testkit::{
    TaskRef,
    linear::{Linear, WEBHOOK_SECRET, sign},
};

use super::Timings;
use crate::{
    measure::millis,
    seed::succeed,
    site::{self, Engine, Site, repository, text},
};

pub async fn on_a_task(site: &Site, task: &TaskRef, timings: &mut Timings) {
    for _ in 0..3 {
        for command in [
            "task show",
            "task tail",
            "task diff",
            "task discussion",
            "task archive",
            "task restore",
            "history",
        ] {
            run(site, command, &[&task.id], timings).await;
        }
        run(site, "task comment", &[&task.id, "Looks right"], timings).await;
        run(site, "task list", &[], timings).await;
        run(site, "search", &["w1"], timings).await;
        run(site, "stats", &["--by", "day"], timings).await;
        run(site, "call", &["rivets_whoami"], timings).await;
        for command in [
            "org list",
            "member list",
            "repo list",
            "token list",
            "worker list",
            "linear status",
            "agent agents",
            "audit checkpoint",
            "doctor",
        ] {
            run(site, command, &[], timings).await;
        }
        printed(site, "completions", &["bash"], timings).await;
        run(site, "agent detach", &["review"], timings).await;
        run(site, "agent schedule", &["review", "--dry-run"], timings).await;
        attach(site, timings);
        run(site, "agent stop", &["review"], timings).await;
        run(site, "agent delete", &["review"], timings).await;
    }
}

/// Until the snapshot, since it goes on watching.
fn attach(site: &Site, timings: &mut Timings) {
    let (mut command, began) = (site.rivetd.command(&["agent", "attach", "review", "--rpc"]), Instant::now());
    let mut watcher = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("snapshot")));
    timings.add("`rivetd agent attach`".into(), millis(began));
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
}

/// What a task waits for a person to decide. A slot of the worker must be free.
pub async fn decisions(site: &mut Site, linear: &Linear, timings: &mut Timings) {
    let (task, mut after) = (site.create("ask 'make deploy'").await, 0);
    while site.next(&task, &mut after).await["status"] != "awaiting_input" {}
    let view = site.wire.call("get_task", json!({ "worktreeId": task.id })).await;
    let prompt = text(&view["chats"][0]["pendingPrompts"][0]["id"]);
    run(site, "task answer", &[&task.chat, prompt, "--allow"], timings).await;
    while site.next(&task, &mut after).await["status"] != "done" {}

    let label = linear.lock().world.id("Agent");
    linear.lock().world.add_issue("ENG", json!({ "title": "Fix the retry", "labelIds": [label] }));
    let (body, signature) = sign(&linear.take_deliveries()[0], WEBHOOK_SECRET, 0);
    let delivery =
        testkit::Client::new("", "").http.post(format!("{}/webhooks/linear/default", site.rivetd.url));
    let answer = delivery.header("Linear-Signature", signature).body(body).send().await.unwrap();
    let answer: Value = answer.json().await.unwrap();
    run(site, "task approve", &[text(&answer["created"])], timings).await;
}

/// Forks a task that has made [`crate::site::EDIT`].
pub async fn fork(site: &Site, task: &TaskRef, timings: &mut Timings) -> TaskRef {
    run(site, "task fork", &[&task.id], timings).await.into()
}

pub async fn merge(site: &mut Site, task: &TaskRef, timings: &mut Timings) {
    assert_eq!(run(site, "task sync", &[&task.id], timings).await["state"], "done");
    assert_eq!(run(site, "task pr", &[&task.id], timings).await["pullRequest"]["state"], "open");
    assert_eq!(run(site, "task merge", &[&task.id], timings).await["merged"], true);
}

/// `holder` has the worker's only slot.
pub async fn of_operators(site: &mut Site, engine: Engine, holder: &TaskRef, timings: &mut Timings) {
    let task = run(site, "task run", &["Fix the retry", "--repo", "shop"], timings).await;
    let task = text(&task["worktreeId"]);
    run(site, "task send", &[task, "And test it"], timings).await;
    run(site, "task cancel", &[task], timings).await;

    let (member, other) = ("dev@example.com", repository(&site.rivetd.root().join("other"), 1));
    let token = run(site, "token create", &["--name", "laptop"], timings).await;
    let steps: [(&str, &[&str]); 17] = [
        ("token revoke", &[text(&token["id"])]),
        ("member add", &[member]),
        ("member set", &[member, "--provider", "shell"]),
        ("member login-link", &[member]),
        ("member suspend", &[member]),
        ("member resume", &[member]),
        ("repo add", &[other.source()]),
        ("repo set", &["other", "--check", "true"]),
        ("repo grant", &["other", member]),
        ("repo revoke", &["other", member]),
        ("repo remove", &["other"]),
        ("member remove", &[member]),
        ("worker register", &["spare"]),
        ("worker label", &["spare", "gpu"]),
        ("worker drain", &["spare"]),
        ("worker resume", &["spare"]),
        ("worker revoke", &["spare"]),
    ];
    for (command, arguments) in steps {
        run(site, command, arguments, timings).await;
    }

    run(site, "gc", &[], timings).await;
    assert_eq!(run(site, "audit verify", &[], timings).await["ok"], true);
    let (mut export, began) = (site.rivetd.command(&["audit", "export"]), Instant::now());
    let log = site.rivetd.root().join("log");
    succeed(export.stdout(File::create(&log).unwrap()));
    timings.add("`rivetd audit export`".into(), millis(began));
    run(site, "audit erase", &[task], timings).await;
    site.rivetd.stop();
    run(site, "task abandon", &[&holder.id], timings).await;
    assert_eq!(run(site, "replay", &[], timings).await["changed"], json!([]));
    if site.rivetd.database.is_none() {
        run(site, "backup", &["backup.db"], timings).await;
        run(site, "restore", &["backup.db"], timings).await;
    }
    run(site, "org create", &["research"], timings).await;
    let _with_the_export = std::mem::replace(&mut site.rivetd, site::install(engine));
    run(site, "audit import", &[log.to_str().unwrap()], timings).await;
    run(site, "audit resume", &[], timings).await;
}

async fn run(site: &Site, command: &str, arguments: &[&str], timings: &mut Timings) -> Value {
    let printed = printed(site, command, arguments, timings).await;
    serde_json::from_str(&printed).unwrap_or_else(|error| panic!("{command}: {error}"))
}

async fn printed(site: &Site, command: &str, arguments: &[&str], timings: &mut Timings) -> String {
    let words: Vec<_> = command.split(' ').chain(arguments.iter().copied()).chain(["--json"]).collect();
    let mut process = site.rivetd.command(&words);
    process.env("RIVETD_URL", &site.rivetd.url).env("RIVETD_TOKEN", &site.token);
    let began = Instant::now();
    // This thread goes on serving the stand-in for Linear.
    let printed = tokio::task::spawn_blocking(move || succeed(&mut process)).await.unwrap();
    timings.add(format!("`rivetd {command}`"), millis(began));
    printed
}
