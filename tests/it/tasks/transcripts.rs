use serde_json::{Value, json};
use testkit::{Scenario, TaskRef, unique};

fn seqs(page: &Value) -> Vec<u64> {
    page["entries"].as_array().unwrap().iter().map(|entry| entry["seq"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn seq_runs_across_conversations_and_each_can_be_read_alone() {
    let shop = Scenario::start().await;
    let task = shop.run_task("say first").await;
    let chat = json!({ "worktreeId": task.id, "prompt": "say second", "clientRequestId": unique() });
    let second = TaskRef::from(shop.client.call("create_chat", chat).await);
    shop.client.until(&task, "done").await;
    assert_ne!(shop.client.send(&task, "say third").await["status"], "done");
    shop.client.until(&task, "done").await;

    let read = async |arguments| shop.client.call("get_task_output", arguments).await;
    assert_eq!(seqs(&read(json!({ "chatId": task.chat })).await), [1, 2, 3, 7, 8, 9]);
    assert_eq!(seqs(&read(json!({ "chatId": second.chat })).await), [4, 5, 6]);
    let page = read(json!({ "chatId": task.chat, "afterSeq": 2, "limit": 2 })).await;
    assert_eq!((seqs(&page), &page["lastSeq"], &page["hasMore"]), (vec![3, 7], &json!(7), &json!(true)));
    let end = read(json!({ "worktreeId": task.id, "afterSeq": 9, "waitSeconds": 50 })).await;
    assert_eq!((seqs(&end), &end["lastSeq"], &end["status"]), (vec![], &json!(9), &json!("done")));
}

#[tokio::test]
async fn a_long_prompt_arrives_whole_and_is_read_back_in_pages_under_the_cap() {
    let shop = Scenario::start().await;
    let prompt = format!(
        "{}\n#!\nprintf %s \"$PROMPT\" | tail -c 10 > end.txt; say \"${{#PROMPT}}\" # the end",
        "a\u{1f980}\"".repeat(15_000)
    );
    let task = shop.run_task(&prompt).await;
    assert_eq!(shop.client.text(&task, "user").await, prompt);
    assert_eq!(shop.client.call("get_task_output", json!({ "worktreeId": task.id })).await["hasMore"], true);
    let end = shop.client.call("read_file", json!({ "worktreeId": task.id, "path": "end.txt" })).await;
    assert_eq!(end["content"], " # the end");
}

#[tokio::test]
async fn a_wait_ends_with_the_next_entry_or_when_its_time_is_up() {
    let shop = Scenario::start().await;
    let task = shop.create_task("say ready; hang").await;
    shop.client.until_said(&task, "ready").await;
    let wait = |seconds: f64| {
        shop.client
            .call("get_task_output", json!({ "worktreeId": task.id, "afterSeq": 2, "waitSeconds": seconds }))
    };

    let started = std::time::Instant::now();
    assert_eq!(seqs(&wait(0.2).await), [0; 0]);
    assert!(started.elapsed().as_millis() >= 200);

    // From another process, which the server only learns of through the log.
    let args = ["task", "send", &task.chat, "more"];
    let (page, _) = tokio::join!(wait(50.0), shop.rivetd.json(&args));
    assert_eq!(page["entries"][0]["text"], "more");
}
