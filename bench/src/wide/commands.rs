//! The command line, beside a running server. Each time includes starting the process and opening the store.

use std::{fs::File, time::Instant};

use serde_json::Value;
use testkit::TaskRef;

use super::Timings;
use crate::{
    measure::millis,
    seed::succeed,
    site::{Site, repository, text},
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
        ] {
            run(site, command, &[], timings).await;
        }
    }
}

/// Every slot of the worker must be taken.
pub async fn of_operators(site: &mut Site, timings: &mut Timings) {
    let task = run(site, "task run", &["Fix the retry", "--repo", "shop"], timings).await;
    let task = text(&task["worktreeId"]);
    run(site, "task send", &[task, "And test it"], timings).await;
    run(site, "task cancel", &[task], timings).await;

    let (member, other) = ("dev@example.com", repository(&site.rivetd.root().join("other"), 1));
    let token = run(site, "token create", &["--name", "laptop"], timings).await;
    let steps: [(&str, &[&str]); 15] = [
        ("token revoke", &[text(&token["id"])]),
        ("member add", &[member]),
        ("member set", &[member, "--provider", "shell"]),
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
        ("worker revoke", &["spare"]),
    ];
    for (command, arguments) in steps {
        run(site, command, arguments, timings).await;
    }

    run(site, "gc", &[], timings).await;
    assert_eq!(run(site, "audit verify", &[], timings).await["ok"], true);
    let (mut export, began) = (site.rivetd.command(&["audit", "export"]), Instant::now());
    succeed(export.stdout(File::create(site.rivetd.root().join("log")).unwrap()));
    timings.add("`rivetd audit export`".into(), millis(began));
    run(site, "audit erase", &[task], timings).await;
    site.rivetd.stop();
    assert_eq!(run(site, "replay", &[], timings).await["changed"], serde_json::json!([]));
    if site.rivetd.database.is_none() {
        run(site, "backup", &["backup.db"], timings).await;
        run(site, "restore", &["backup.db"], timings).await;
    }
    run(site, "org create", &["research"], timings).await;
}

async fn run(site: &Site, command: &str, arguments: &[&str], timings: &mut Timings) -> Value {
    let words: Vec<_> = command.split(' ').chain(arguments.iter().copied()).chain(["--json"]).collect();
    let mut process = site.rivetd.command(&words);
    process.env("RIVETD_URL", &site.rivetd.url).env("RIVETD_TOKEN", &site.token);
    let began = Instant::now();
    // This thread goes on serving the stand-in for Linear.
    let printed = tokio::task::spawn_blocking(move || succeed(&mut process)).await.unwrap();
    timings.add(format!("`rivetd {command}`"), millis(began));
    serde_json::from_str(&printed).unwrap_or_else(|error| panic!("{command}: {error}"))
}
