//! Waking a conversation when a task stops.

use serde_json::{Value, json};
use testkit::{Client, FIVE_SCOPES, Scenario, TaskRef, eventually};

const SERVICE: [&str; 3] = ["--service", "--scope", "tasks:watch"];

fn pair(watched: &TaskRef, woken: &TaskRef) -> Value {
    json!({ "worktreeId": watched.id, "chatId": woken.chat })
}

async fn watch(service: &Client, watched: &TaskRef, woken: &TaskRef) -> bool {
    service.call("watch_task", pair(watched, woken)).await["watching"] == true
}

/// A task that is at work until it is cancelled.
async fn busy(shop: &Scenario) -> TaskRef {
    let task = shop.create_task("sleep 600").await;
    shop.client.until(&task, "running").await;
    task
}

async fn cancel(shop: &Scenario, task: &TaskRef) {
    shop.client.call("cancel_task", json!({ "chatId": task.chat })).await;
}

/// The messages after the first, once there are so many and the agent has dealt with them.
async fn wakings(shop: &Scenario, task: &TaskRef, count: usize) -> Vec<String> {
    let messages = async || {
        let mut entries = shop.client.transcript(task).await;
        entries.retain(|entry| entry["kind"] == "user");
        super::column(&entries[1..].into(), "text")
    };
    eventually("it is woken", async || (messages().await.len() >= count).then_some(())).await;
    shop.client.until(task, "done").await;
    messages().await
}

fn told(task: &TaskRef, status: &str) -> String {
    format!("The watched task {} has finished with the status {status}.", task.id)
}

#[tokio::test]
async fn no_personal_token_lists_or_calls_the_reserved_tools() {
    let shop = Scenario::start().await;
    let service = shop.rivetd.client(&SERVICE).await;
    assert_eq!(service.tool_names().await, ["rivets_whoami", "rivets_watch_task", "rivets_unwatch_task"]);
    let personal =
        shop.rivetd.client(&[&FIVE_SCOPES[..], &["--scope", "history:read,tasks:fork"]].concat()).await;
    assert!(!personal.tool_names().await.iter().any(|name| name.contains("watch")));
    for tool in ["watch_task", "unwatch_task"] {
        personal.refused(tool, json!({}), "insufficient_scope").await;
    }
    let stderr = shop.rivetd.fails(&["token", "create", "--name", "a", "--scope", "tasks:watch"]).await;
    assert!(stderr.contains("only a service token"));
}

#[tokio::test]
async fn a_task_that_has_finished_wakes_at_once_and_once_for_each_stop() {
    let shop = Scenario::start().await;
    let service = shop.rivetd.client(&SERVICE).await;
    let (watched, woken) = (shop.run_task("Hello").await, shop.run_task("Hello").await);
    futures::future::join_all((0..8).map(|_| watch(&service, &watched, &woken))).await;
    assert!(!watch(&service, &watched, &woken).await);
    assert_eq!(wakings(&shop, &woken, 1).await, [told(&watched, "done")]);

    shop.client.send(&watched, "limit").await;
    shop.client.until(&watched, "limit").await;
    watch(&service, &watched, &woken).await;
    assert_eq!(wakings(&shop, &woken, 2).await, [told(&watched, "done"), told(&watched, "limit")]);
}

#[tokio::test]
async fn a_stop_while_the_server_is_down_wakes_once_even_if_the_task_was_resumed() {
    let mut shop = Scenario::with("worker.max_runs = 1", &[]).await;
    let service = shop.rivetd.client(&SERVICE).await;
    let (woken, blocker) = (shop.run_task("Hello").await, busy(&shop).await);
    let watched = shop.create_task("Hello").await;
    assert!(watch(&service, &watched, &woken).await);

    shop.rivetd.kill();
    shop.rivetd.json(&["task", "cancel", &watched.id]).await;
    shop.rivetd.json(&["task", "send", &watched.id, "Again"]).await;
    shop.rivetd.json(&["task", "cancel", &blocker.id]).await;
    for _ in 0..2 {
        shop.rivetd.start().await;
        shop.client.until(&watched, "done").await;
        let told_of = wakings(&shop, &woken, 1).await;
        // A worker that is quick enough ends the second turn before the first stop is told of.
        assert!(
            told_of == [told(&watched, "cancelled")] || told_of == [told(&watched, "done")],
            "{told_of:?}"
        );
        shop.rivetd.kill();
    }
}

#[tokio::test]
async fn two_tasks_that_watch_each_other_come_to_rest() {
    let shop = Scenario::start().await;
    let service = shop.rivetd.client(&SERVICE).await;
    let (one, other) = (busy(&shop).await, busy(&shop).await);
    assert!(watch(&service, &one, &other).await && watch(&service, &other, &one).await);
    cancel(&shop, &one).await;
    let woken = async || shop.client.text(&other, "user").await.contains(&one.id).then_some(());
    eventually("the other is woken", woken).await;
    cancel(&shop, &other).await;
    assert_eq!(wakings(&shop, &one, 1).await, [told(&other, "cancelled")]);

    shop.run_task("Hello").await;
    let events = shop.rivetd.events().await;
    assert_eq!(events.iter().filter(|event| event["type"] == "WatcherWoken").count(), 2);
    assert_eq!(shop.client.task(&other).await["status"], "cancelled");
}

#[tokio::test]
async fn nobody_is_woken_after_an_unwatch_a_revocation_or_an_archive() {
    let shop = Scenario::start().await;
    let (service, revoked) = (shop.rivetd.client(&SERVICE).await, shop.rivetd.client(&SERVICE).await);
    let (watched, tasks) =
        (busy(&shop).await, futures::future::join_all(["a"; 3].map(|a| shop.run_task(a))).await);
    for (client, woken) in [&service, &revoked, &service].into_iter().zip(&tasks) {
        assert!(watch(client, &watched, woken).await);
    }
    for _ in 0..2 {
        assert_eq!(service.call("unwatch_task", pair(&watched, &tasks[0])).await["watching"], false);
    }
    let token = revoked.call("whoami", json!({})).await["token"]["id"].take();
    shop.rivetd.json(&["token", "revoke", token.as_str().unwrap()]).await;
    shop.rivetd.json(&["task", "archive", &tasks[2].id]).await;

    cancel(&shop, &watched).await;
    let dropped = async || {
        let mut events = shop.rivetd.events().await;
        events.retain(|event| event["type"] == "WatcherDropped");
        (events.len() == 2).then(|| Vec::from_iter(events.iter().map(|event| event["data"]["code"].clone())))
    };
    let codes = eventually("both watches are dropped", dropped).await;
    assert!(
        codes.contains(&json!("unauthenticated")) && codes.contains(&json!("worktree_archived")),
        "{codes:?}"
    );
    for task in &tasks {
        assert_eq!(shop.client.text(task, "user").await, "a");
    }
}
