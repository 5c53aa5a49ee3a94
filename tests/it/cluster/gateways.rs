//! Any gateway serves any call.

use std::time::{Duration, Instant};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use testkit::{Client, cable::Line, cluster::Cluster, eventually, unique};

use super::{best_of_five, get, metric, time};

async fn status_of_a_call(client: &Client) -> u16 {
    client.request("tools/call", json!({ "name": "rivets_whoami" })).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_gateway_sees_anothers_writes_reaches_its_worker_and_refuses_a_revoked_token_at_once() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let mut host = cluster.gateway("");
    host.rivetd.start().await;
    cluster.gateways.push(host);
    let (one, other) = (cluster.client(0), cluster.add_gateway("").await);

    let gate = cluster.operator.root().join("gate");
    let script = format!(
        "echo hello > file; for n in 1 2 3 4 5; do await_file {gate:?}$n; tool; done; await_file never"
    );
    let task = cluster.create_task(&other, json!({}), &script).await;
    assert_eq!(one.text(&task, "user").await, script);
    other.until(&task, "running").await;

    let mut round = 0;
    let lateness = async || {
        round += 1;
        let seen = one.transcript(&task).await.len();
        let wait = json!({ "worktreeId": task.id, "afterSeq": seen, "waitSeconds": 50 });
        let arrival = async |client: &Client| {
            assert_ne!(client.call("get_task_output", wait.clone()).await["entries"], json!([]));
            Instant::now()
        };
        let release = async { std::fs::write(format!("{}{round}", gate.display()), "").unwrap() };
        let (here, there, ()) = tokio::join!(arrival(&one), arrival(&other), release);
        there.saturating_duration_since(here)
    };
    best_of_five(lateness, Duration::from_millis(250)).await;

    let file =
        Cluster::once_reachable(&other, "read_file", json!({ "worktreeId": task.id, "path": "file" })).await;
    assert_eq!(file["content"], "hello\n");
    assert!(cluster.diff(&task).await.stdout.contains("+hello"));
    other.call("cancel_task", json!({ "chatId": task.chat })).await;
    one.until(&task, "cancelled").await;

    let token = one.call("whoami", json!({})).await;
    cluster.operator.json(&["token", "revoke", token["token"]["id"].as_str().unwrap()]).await;
    assert_eq!([status_of_a_call(&one).await, status_of_a_call(&other).await], [401, 401]);
}

#[tokio::test]
async fn the_limits_hold_over_all_gateways() {
    let Some(mut cluster) = Cluster::new().await else { return };
    for _ in 0..3 {
        cluster.add_gateway("limits = { calls_per_minute = 300, task_creations_per_hour = 3 }").await;
    }
    let clients = [0, 1, 2].map(|gateway| cluster.client(gateway));
    let burst = |client| async move {
        let mut statuses = vec![];
        for _ in 0..50 {
            statuses.push(status_of_a_call(client).await);
        }
        statuses
    };
    let statuses = join_all(clients.iter().cycle().take(12).map(burst)).await.concat();
    let served = statuses.iter().filter(|status| **status == 200).count();
    assert!((270..=300).contains(&served), "{served} calls were served");
    assert!(statuses.iter().all(|status| [200, 429].contains(status)));

    cluster.add_worker("", &[]).await;
    cluster.token = cluster.operator.client(&[]).await.token;
    let create = async |number: usize| {
        let arguments = json!({ "repoId": cluster.repo, "prompt": "hello", "clientRequestId": unique() });
        cluster.client(number % 3).try_call("create_task", arguments).await.err()
    };
    let refusals: Vec<_> = join_all((0..12).map(create)).await.into_iter().flatten().collect();
    assert_eq!(Vec::from_iter(refusals.iter().map(|refusal| &refusal["code"])), ["create_rate_limited"; 9]);
}

#[tokio::test]
async fn calls_fail_quickly_while_the_database_is_down_or_silent_and_nothing_is_lost() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    cluster.add_worker("", &[]).await;
    let gate = cluster.operator.root().join("gate");
    let task =
        cluster.create_task(&client, json!({}), &format!("say one,; await_file {gate:?}; say two")).await;
    client.until_said(&task, "one,").await;

    let gateway = &cluster.gateways[0];
    let probe = async |path| get(format!("{}/{path}", gateway.rivetd.url)).await.0;
    let unavailable = async || {
        time(async {
            let reply =
                client.request("tools/call", json!({ "name": "rivets_whoami" })).send().await.unwrap();
            assert_eq!(reply.status(), 503);
            assert_eq!(reply.json::<serde_json::Value>().await.unwrap()["code"], "unavailable");
        })
        .await
    };
    for (line, goal) in [(Line::Cut, 500), (Line::Silent, 3500)] {
        gateway.cables[1].set(line);
        std::fs::write(&gate, "").unwrap();
        best_of_five(unavailable, Duration::from_millis(goal)).await;
        assert_eq!([probe("healthz").await, probe("readyz").await], [200, 503]);
    }
    assert_eq!(metric(&gateway.rivetd, "rivetd_database_up").await, Some(0.0));

    gateway.cables[1].set(Line::Up);
    eventually("it is ready", async || (probe("readyz").await == 200).then_some(())).await;
    eventually("it serves", async || (status_of_a_call(&client).await == 200).then_some(())).await;
    client.until(&task, "done").await;
    assert_eq!(client.text(&task, "assistant").await, "one,two");
}

#[tokio::test]
async fn workers_get_past_a_paused_gateway_and_a_stopping_one_answers_its_waiting_calls() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let (client, _) = (cluster.add_gateway("").await, cluster.add_gateway("").await);
    cluster.add_worker("", &[]).await;
    cluster.gateways[1].rivetd.signal(Signal::STOP);
    client.until(&cluster.create_task(&client, json!({}), "say hello").await, "done").await;
    cluster.gateways[1].rivetd.signal(Signal::CONT);

    let task = cluster.create_task(&client, json!({}), "await_file never").await;
    client.until(&task, "running").await;
    let wait = json!({ "worktreeId": task.id, "afterSeq": 1, "waitSeconds": 50 });
    let signal = async {
        let begun = async || {
            metric(&cluster.gateways[0].rivetd, "rivetd_calls_in_flight").await.filter(|calls| *calls > 0.0)
        };
        eventually("the call waits", begun).await;
        cluster.gateways[0].rivetd.signal(Signal::TERM);
    };
    let (answered, ()) = tokio::join!(client.call("get_task_output", wait), signal);
    assert_eq!(answered["status"], "running");
    assert!(eventually("it exits", async || cluster.gateways[0].rivetd.exited()).await.success());
    let events = cluster.operator.events().await;
    assert!(
        events.iter().any(|event| event["data"].to_string().contains("rivets_get_task_output")),
        "it is traced"
    );

    let other = cluster.client(1);
    other.call("cancel_task", json!({ "chatId": task.chat })).await;
    other.until(&task, "cancelled").await;
}
