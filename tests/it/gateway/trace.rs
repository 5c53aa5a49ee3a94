use serde_json::{Value, json};
use testkit::{Scenario, eventually};

#[tokio::test]
async fn every_call_leaves_a_trace_with_its_token() {
    let mut shop = Scenario::start().await;
    let task = shop.run_task("hello").await;
    let reader = shop.rivetd.client(&["--scope", "tasks:read"]).await;
    let token = reader.call("whoami", json!({})).await["token"]["id"].clone();
    for _ in 0..5 {
        reader.task(&task).await;
    }
    reader.refused("archive_task", json!({ "worktreeId": task.id }), "insufficient_scope").await;
    // Stopping writes what the last second gathered.
    shop.rivetd.stop();

    let events = shop.rivetd.events().await;
    let by_reader = events.iter().filter(|event| event["metadata"]["token"] == token);
    let calls: Vec<&Value> = by_reader.flat_map(|event| event["data"]["calls"].as_array().unwrap()).collect();
    let count = |tool: &str, code: Value| -> u64 {
        let alike = calls
            .iter()
            .filter(|call| call["tool"] == tool && call["task"] == task.id && call["code"] == code);
        alike.map(|call| call["count"].as_u64().unwrap()).sum()
    };
    assert_eq!(count("rivets_get_task", Value::Null), 5);
    assert_eq!(count("rivets_archive_task", json!("insufficient_scope")), 1);
    assert_eq!(
        calls.iter().map(|call| call["count"].as_u64().unwrap()).sum::<u64>(),
        7,
        "each call counts once"
    );

    for kind in ["TaskCreated", "MessageSent"] {
        let metadata = &events.iter().find(|event| event["type"] == kind).unwrap()["metadata"];
        assert_eq!([&metadata["tool"], &metadata["via"]], ["rivets_create_task", "mcp"]);
        assert!(metadata["token"].is_string() && metadata["user"].is_string());
    }
    assert!(
        events.iter().all(|event| !event["data"].to_string().contains("hello")),
        "free text is not hashed"
    );
}

#[tokio::test]
async fn a_tokens_last_use_is_listed() {
    let shop = Scenario::start().await;
    let last_use =
        async || shop.rivetd.json(&["token", "list"]).await["tokens"][0].get("lastUsedAt").cloned();
    assert_eq!(last_use().await, None);
    shop.client.tool_names().await;
    eventually("the use is listed", last_use).await;
}
