use std::collections::HashSet;

use futures::future::join_all;
use serde_json::{Value, json};
use testkit::{Scenario, TaskRef};

fn distinct(replies: &[Value], field: &str) -> usize {
    replies.iter().map(|reply| reply[field].as_str().unwrap()).collect::<HashSet<_>>().len()
}

#[tokio::test]
async fn thirty_two_copies_of_a_request_make_one_task_even_across_a_restart() {
    let mut shop = Scenario::with("limits.task_creations_per_hour = 1", &[]).await;
    let client = shop.client.clone();
    let arguments = json!({ "repoId": shop.repo, "prompt": "hello", "clientRequestId": "once" });
    let race = || join_all((0..32).map(|_| client.call("create_task", arguments.clone())));
    let mut replies = race().await;
    shop.rivetd.kill();
    shop.rivetd.start().await;
    replies.extend(race().await);

    assert_eq!((distinct(&replies, "worktreeId"), distinct(&replies, "chatId")), (1, 1));
    assert_eq!(replies.iter().filter(|reply| reply["replayed"] == false).count(), 1);
    assert!(replies.iter().all(|reply| reply.get("argumentsDiffer").is_none()));
    assert_eq!(client.call("list_tasks", json!({})).await["tasks"].as_array().unwrap().len(), 1);

    let other = client
        .call("create_task", json!({ "repoId": shop.repo, "prompt": "other", "clientRequestId": "once" }))
        .await;
    assert_eq!([&other["worktreeId"], &other["argumentsDiffer"]], [&replies[0]["worktreeId"], &json!(true)]);
}

#[tokio::test]
async fn sixteen_tasks_at_once_all_succeed_on_their_own_branches() {
    let shop = Scenario::with("worker.max_runs = 16", &[]).await;
    let tasks = join_all((0..16).map(|_| shop.run_task("git branch --show-current > branch.txt"))).await;
    assert_eq!(tasks.iter().map(|task| &task.branch).collect::<HashSet<_>>().len(), 16);
    for task in tasks {
        let file =
            shop.client.call("read_file", json!({ "worktreeId": task.id, "path": "branch.txt" })).await;
        assert_eq!(file["content"].as_str().unwrap().trim(), task.branch);
    }
}

#[tokio::test]
async fn a_conversation_or_message_is_made_once_for_its_request_id() {
    let shop = Scenario::start().await;
    let task = shop.run_task("hello").await;
    let chat = json!({ "worktreeId": task.id, "prompt": "say second", "title": "Review", "clientRequestId": "same" });
    let chats = join_all((0..8).map(|_| shop.client.call("create_chat", chat.clone()))).await;
    assert_eq!(distinct(&chats, "chatId"), 1);

    let second = TaskRef::from(chats[0].clone());
    let message = json!({ "chatId": second.chat, "text": "say again", "clientRequestId": "same" });
    join_all((0..8).map(|_| shop.client.call("send_message", message.clone()))).await;
    let view = shop.client.until(&task, "done").await;
    assert_eq!([&view["chats"][1]["title"], &view["chats"][1]["provider"]], ["Review", "shell"]);
    assert_eq!(shop.client.text(&task, "assistant").await, "oksecondagain");
}
