//! Workers on other machines.

use std::{fs, time::Duration};

use rustix::process::Signal;
use serde_json::{Value, json};
use testkit::{Client, TaskRef, cable::Line, cluster::Cluster, eventually, processes::write_program};

use super::{best_of_five, time};

async fn until_online(client: &Client, worker: &str, online: bool) {
    eventually(&format!("online is {online}"), async || {
        let listed = client.call("list_workers", json!({})).await;
        let mut workers = listed["workers"].as_array().unwrap().iter();
        workers.any(|one| one["workerId"] == worker && one["online"] == online).then_some(())
    })
    .await;
}

fn read(task: &TaskRef, path: &str) -> Value {
    json!({ "worktreeId": task.id, "path": path })
}

#[tokio::test]
async fn a_remote_worker_runs_a_task_with_no_store_and_hands_over_a_diff_larger_than_any_message() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    let worker = cluster.add_worker("", &[]).await;
    let task =
        cluster.create_task(&client, json!({}), "printf '%099d\\n' {1..50000} > big.txt; say Written.").await;
    assert_eq!(client.until(&task, "done").await["workerId"], worker);
    assert_eq!(client.text(&task, "assistant").await, "Written.");
    let file = Cluster::once_reachable(&client, "read_file", read(&task, "big.txt")).await;
    assert_eq!(file["size"], 5_000_000);
    let missing = async || {
        let failure = client.try_call("read_file", read(&task, "missing.txt")).await.unwrap_err();
        (failure["code"] != "worker_offline").then_some(failure)
    };
    assert_eq!(eventually("the worker answers", missing).await["code"], "not_found");

    let diff = cluster.diff(&task).await;
    let added: String = (1..=50_000).map(|line| format!("+{line:099}\n")).collect();
    assert!(diff.stdout.contains(&added), "{} bytes; {}", diff.stdout.len(), diff.stderr);
    assert!(!cluster.workers[0].rivetd.data().join("rivetd.db").exists());

    cluster.operator.env.remove("RIVETD_NATS_URL");
    assert!(cluster.operator.fails(&["task", "diff", &task.id]).await.contains("--nats-url"));
    cluster.workers[0].rivetd.stop();
    let listed = client.call("list_workers", json!({})).await;
    assert_eq!(listed["workers"][0]["online"], false, "a worker that is stopped says goodbye");
}

#[tokio::test]
async fn a_paused_or_dead_worker_is_offline_within_two_seconds_and_a_slow_one_is_waited_for() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    let registered = cluster.register(&[]).await;
    let mut node = cluster.worker("", &registered);
    let (git, slow) = (node.rivetd.root().join("git"), node.rivetd.root().join("slow"));
    let path = node.rivetd.env["PATH"].clone();
    let script = format!("#!/bin/sh\nPATH='{path}'\nrm {slow:?} 2>/dev/null && sleep 4\nexec git \"$@\"\n");
    write_program(&git, &script);
    node.rivetd.env.insert("PATH".into(), format!("{}:{path}", node.rivetd.root().display()));
    node.rivetd.start_worker().await;
    let task = cluster.create_task(&client, json!({}), "echo 1 > one.txt; say Written.").await;
    client.until(&task, "done").await;

    let changes = json!({ "worktreeId": task.id });
    let waited = eventually("a slow answer arrives", async || {
        fs::write(&slow, "").unwrap();
        let started = std::time::Instant::now();
        client.try_call("list_changes", changes.clone()).await.ok().map(|_| started.elapsed())
    });
    assert!(waited.await > Duration::from_secs(4));

    let refusal = async || time(client.refused("list_changes", changes.clone(), "worker_offline")).await;
    node.rivetd.signal(Signal::STOP);
    best_of_five(refusal, Duration::from_secs(2)).await;
    assert_eq!(client.text(&task, "assistant").await, "Written.");
    node.rivetd.signal(Signal::CONT);
    Cluster::once_reachable(&client, "list_changes", changes.clone()).await;
    node.rivetd.kill();
    best_of_five(refusal, Duration::from_millis(500)).await;
}

#[tokio::test]
async fn a_worker_that_is_cut_off_keeps_its_agent_and_its_run_while_a_queued_task_moves() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    let first = cluster.add_worker("worker.max_runs = 1", &["--label", "gpu"]).await;
    let [go, went] = ["go", "went"].map(|name| cluster.operator.root().join(name));
    let script = format!("say before,; await_file {go:?}; say during; touch {went:?}");
    let running = cluster.create_task(&client, json!({}), &script).await;
    client.until_said(&running, "before,").await;
    let free = cluster.create_task(&client, json!({}), "say free").await;
    let labelled = cluster.create_task(&client, json!({ "label": "gpu" }), "say labelled").await;
    let pinned = cluster.create_task(&client, json!({ "workerId": first }), "say pinned").await;

    cluster.workers[0].cables[0].set(Line::Cut);
    fs::write(go, "").unwrap();
    eventually("the agent goes on", async || went.exists().then_some(())).await;
    until_online(&client, &first, false).await;
    cluster.operator.json(&["member", "add", "dev@example.com"]).await;
    cluster.add_worker("", &["--label", "gpu", "--owner", "dev@example.com"]).await;
    let second = cluster.add_worker("", &[]).await;
    assert_eq!(client.until(&free, "done").await["workerId"], second);
    assert_eq!(client.task(&running).await["status"], "running");

    cluster.workers[0].cables[0].set(Line::Up);
    for task in [&running, &labelled, &pinned] {
        assert_eq!(client.until(task, "done").await["workerId"], first);
    }
    assert_eq!(client.text(&running, "assistant").await, "before,during");
}

#[tokio::test]
async fn a_queue_flows_to_free_slots_and_a_revoked_worker_stops_with_its_runs() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    let first = cluster.add_worker("worker.max_runs = 1", &[]).await;
    let running = cluster.create_task(&client, json!({}), "say begun; await_file never").await;
    client.until_said(&running, "begun").await;
    let waiting = cluster.create_task(&client, json!({}), "say moved").await;
    let second = cluster.add_worker("", &[]).await;
    assert_eq!(client.until(&waiting, "done").await["workerId"], second);

    cluster.operator.json(&["worker", "revoke", &first]).await;
    let refusal = client.refused("list_changes", json!({ "worktreeId": running.id }), "worker_offline").await;
    assert!(refusal.contains("revoked"), "{refusal}");
    let revoked = &mut cluster.workers[0].rivetd;
    assert_eq!(eventually("the worker exits", async || revoked.exited()).await.code(), Some(1));
    assert!(revoked.log().contains("revoked"), "{}", revoked.log());
    eventually("its agent is gone", async || revoked.processes().is_empty().then_some(())).await;
    client.until(&running, "failed").await;

    cluster.operator.json(&["worker", "drain", &second]).await;
    let new = json!({ "repoId": cluster.repo, "prompt": "hello", "clientRequestId": "late" });
    client.refused("create_task", new, "worker_offline").await;
}

#[tokio::test]
async fn one_token_works_on_one_machine_until_that_is_gone_with_no_run_left() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    cluster.add_worker("", &[]).await;
    let task = cluster.create_task(&client, json!({}), "say begun; await_file never").await;
    client.until_said(&task, "begun").await;

    let mut twin = cluster.worker("", &cluster.workers[0].registered);
    assert!(twin.rivetd.fails(&["worker", "run"]).await.contains("another data directory"));
    cluster.workers[0].rivetd.stop();
    assert!(twin.rivetd.fails(&["worker", "run"]).await.contains("has runs in another data directory"));
    cluster.operator.json(&["task", "abandon", &task.id]).await;

    let file = twin.rivetd.root().join("token");
    fs::write(&file, format!("\u{feff}{}\r\n", twin.rivetd.env.remove("RIVETD_WORKER_TOKEN").unwrap()))
        .unwrap();
    assert!(twin.rivetd.fails(&["worker", "run"]).await.contains("RIVETD_WORKER_TOKEN"));
    twin.rivetd.env.insert("RIVETD_WORKER_TOKEN_FILE".into(), file.display().to_string());
    twin.rivetd.start_worker().await;
    client.until(&cluster.create_task(&client, json!({}), "say hello").await, "done").await;
}

#[tokio::test]
async fn a_remote_worker_commits_and_merges_and_once_revoked_holds_up_no_operation() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    let worker = cluster.add_worker("", &[]).await;
    cluster.operator.json(&["repo", "set", "shop", "--no-checks"]).await;
    let mut actions = vec![];
    for script in ["echo one > one.txt", "echo two > two.txt"] {
        let task = cluster.create_task(&client, json!({}), script).await;
        client.until(&task, "done").await;
        client
            .call("save_pr_draft", json!({ "worktreeId": task.id, "expectedRevision": 0, "title": script }))
            .await;
        let prepare = json!({ "worktreeId": task.id, "baseBranch": "main", "generate": false });
        let prepared = Cluster::once_reachable(&client, "prepare_pr", prepare).await;
        actions.push(json!({
            "worktreeId": task.id, "operationId": "open", "action": "create", "draftRevision": 1,
            "preparationId": prepared["preparationId"],
        }));
    }
    let open = async || Cluster::once_reachable(&client, "run_pr_action", actions[0].clone()).await;
    let opened =
        eventually("it is open", async || Some(open().await).filter(|it| it["state"] == "done")).await;
    let merge = json!({ "worktreeId": actions[0]["worktreeId"], "expectedHeadSha": opened["headSha"] });
    let merge = async || Cluster::once_reachable(&client, "merge_pull_request", merge.clone()).await;
    eventually("it is merged", async || (merge().await["merged"] == true).then_some(())).await;
    assert_eq!(cluster.checkout.git(&["show", "main:one.txt"]), "one");

    // The push hangs until the worker is gone.
    let [hook, begun] = [".git/hooks/pre-receive", ".git/begun"].map(|name| cluster.checkout.path.join(name));
    write_program(&hook, &format!("#!/bin/sh\ntouch {}; exec sleep 600", begun.display()));
    let revoke = async {
        eventually("the push has begun", async || begun.exists().then_some(())).await;
        cluster.operator.json(&["worker", "revoke", &worker]).await;
        let failed =
            async || cluster.operator.events().await.into_iter().find(|it| it["type"] == "OperationFailed");
        eventually("the operation has failed", failed).await
    };
    let push = eventually("the operation is accepted", async || {
        _ = client.try_call("run_pr_action", actions[1].clone()).await;
        begun.exists().then_some(())
    });
    assert_eq!(tokio::join!(push, revoke).1["data"]["code"], "worker_offline");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_whose_tasks_wait_for_people_takes_from_anothers_queue() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    let full = cluster.add_worker("worker.max_runs = 1", &[]).await;
    cluster.create_task(&client, json!({}), "await_file never").await;
    let queued = cluster.create_task(&client, json!({}), "say moved").await;
    let idle = cluster.add_worker("worker.max_runs = 1", &[]).await;
    assert_eq!(client.until(&queued, "done").await["workerId"], idle);

    let asking = cluster.create_task(&client, json!({ "workerId": idle }), "ask deploy").await;
    client.until(&asking, "awaiting_input").await;
    let next = cluster.create_task(&client, json!({}), "say placed").await;
    assert_ne!(client.until(&next, "done").await["workerId"], full);
}
