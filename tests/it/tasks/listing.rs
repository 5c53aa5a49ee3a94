use serde_json::{Value, json};
use testkit::{Checkout, Scenario};

#[tokio::test]
async fn tasks_are_listed_newest_first_filtered_and_paged() {
    let shop = Scenario::start().await;
    let blog = Checkout::new(shop.rivetd.root().join("blog"));
    let blog = shop.rivetd.json(&["repo", "add", blog.source()]).await["repoId"].clone();
    let archived = shop.run_task("one").await;
    let failed = shop.create_task("fail two").await;
    let elsewhere = shop.client.create_task(blog.as_str().unwrap(), "three").await;
    shop.client.until(&elsewhere, "done").await;
    assert_eq!(shop.client.until(&failed, "failed").await["error"], "two");
    shop.client.call("archive_task", json!({ "worktreeId": archived.id })).await;

    let list = async |arguments: Value| {
        let page = shop.client.call("list_tasks", arguments).await;
        let titles: Vec<_> =
            page["tasks"].as_array().unwrap().iter().map(|task| task["title"].as_str().unwrap()).collect();
        (titles.join(", "), page["nextCursor"].clone())
    };
    assert_eq!(list(json!({})).await, ("three, fail two".into(), Value::Null));
    assert_eq!(list(json!({ "repoId": blog })).await.0, "three");
    assert_eq!(list(json!({ "status": "done", "includeArchived": true })).await.0, "three, one");
    let (first, cursor) = list(json!({ "includeArchived": true, "limit": 2 })).await;
    assert_eq!(first, "three, fail two");
    assert_eq!(
        list(json!({ "includeArchived": true, "limit": 2, "cursor": cursor })).await,
        ("one".into(), Value::Null)
    );
}

#[tokio::test]
async fn a_page_has_25_tasks_unless_asked_and_never_more_than_100() {
    let shop = Scenario::with("worker.max_runs = 1", &[]).await;
    for _ in 0..101 {
        shop.create_task("hang").await;
    }
    for (limit, length) in [(Value::Null, 25), (json!(1000), 100)] {
        let page = shop.client.call("list_tasks", json!({ "limit": limit })).await;
        assert_eq!(page["tasks"].as_array().unwrap().len(), length);
        assert_eq!(page["nextCursor"], page["tasks"][length - 1]["worktreeId"]);
    }
}

#[tokio::test]
async fn more_repositories_and_workers_than_a_result_holds_come_in_pages() {
    let shop = Scenario::start().await;
    let owner = testkit::console::Visitor::signed_in(&shop.rivetd, &[]).await;
    for number in 0..60 {
        let (url, name) =
            (format!("https://git.example.com/{number}"), format!("{number}{}", "\u{1f980}".repeat(250)));
        assert_eq!(owner.post("/workers", &[("name", &name)]).await.status, 200);
        for part in ["a", "b", "c"] {
            let url = format!("{url}/{}", part.repeat(250));
            assert_eq!(owner.post("/settings/repositories", &[("url", &url)]).await.status, 303);
        }
    }
    for (tool, field, count) in [("list_repos", "repos", 181), ("list_workers", "workers", 61)] {
        let first = shop.client.call(tool, json!({})).await;
        let second = shop.client.call(tool, json!({ "cursor": first["nextCursor"] })).await;
        let listed: usize = [&first, &second].map(|page| page[field].as_array().unwrap().len()).iter().sum();
        assert_eq!((listed, second.get("nextCursor")), (count, None), "{tool}");
    }
}

#[tokio::test]
async fn a_task_with_all_the_conversations_it_can_have_still_fits_a_result() {
    let shop = Scenario::with("worker.max_runs = 1", &[]).await;
    let (prompt, model) = (format!("{}\n#!\nhang", "\u{1f980}".repeat(80)), "\u{1f980}".repeat(256));
    let task = testkit::TaskRef::from(shop.rivetd.json(&["task", "run", &prompt, "--model", &model]).await);
    let chat = || json!({ "worktreeId": task.id, "prompt": prompt, "clientRequestId": testkit::unique() });
    for _ in 1..100 {
        shop.client.call("create_chat", chat()).await;
    }
    shop.client.refused("create_chat", chat(), "invalid_argument").await;
    assert_eq!(shop.client.task(&task).await["chats"].as_array().unwrap().len(), 100);
}
