//! Tasks that are linked to an issue, and their team discussion.

use serde_json::{Value, json};
use testkit::{Scenario, TaskRef, linear::Fault};

use super::{Office, column};

async fn discussion(shop: &Scenario, task: &TaskRef) -> Value {
    shop.rivetd.json(&["task", "discussion", &task.id]).await
}

/// As `author: text`.
async fn lines(shop: &Scenario, task: &TaskRef) -> Vec<String> {
    let comments = &discussion(shop, task).await["comments"];
    let pairs = column(comments, "author").into_iter().zip(column(comments, "text"));
    pairs.map(|(author, text)| format!("{author}: {text}")).collect()
}

#[tokio::test]
async fn a_linked_task_names_its_issue_and_the_issue_links_back() {
    let office = Office::start().await;
    let issue = office.file("Login\nfails");
    let narrow = office.rivetd.client(&[]).await;
    narrow.refused("create_task", office.linked("ENG-1"), "insufficient_scope").await;
    office.client.refused("create_task", office.linked("ENG-2"), "not_found").await;
    assert_eq!(office.count("TaskCreated").await, 0);

    office.linear.fail("Attach", Fault::LostReply);
    let arguments = office.linked("eng-1");
    let task = TaskRef::from(office.client.call("create_task", arguments.clone()).await);
    let view = office.client.until(&task, "done").await;
    let source = json!({
        "kind": "linear", "id": issue["id"], "identifier": "ENG-1", "title": "Login\nfails", "url": issue["url"],
        "fromLinear": false,
    });
    assert_eq!([&view["source"], &view["title"]], [&source, &json!("Fix it")]);
    let prompt = format!("Linear issue ENG-1: Login fails ({})\n\nFix it", issue["url"].as_str().unwrap());
    assert_eq!(office.client.text(&task, "user").await, prompt);

    office.until_count("IssueLinkAttached", 1).await;
    let link = json!([{ "title": "rivetd task: Fix it", "url": format!("{}/tasks/{}", office.rivetd.url, task.id) }]);
    assert_eq!(office.call("get_issue", json!({ "id": "ENG-1" })).await["attachments"], link);

    office.linear.lock().down = true;
    assert_eq!(office.client.call("create_task", arguments).await["worktreeId"], task.id);
    office.client.refused("create_task", office.linked("ENG-1"), "unavailable").await;
}

#[tokio::test]
async fn comments_cross_both_ways_without_an_echo_and_never_reach_the_agent() {
    let office = Office::start().await;
    office.file("a");
    let (task, sibling) = (office.linked_task("ENG-1").await, office.linked_task("ENG-1").await);
    office.client.until(&task, "done").await;
    office.linear.fail("CreateComment", Fault::LostReply);
    office.linear.fail("Comment", Fault::BadGateway);
    office.rivetd.json(&["task", "comment", &task.id, "Ours"]).await;
    office.until_count("CommentDelivered", 1).await;
    let ours = format!("owner@localhost wrote in [rivetd]({}/tasks/{}):\n\nOurs", office.rivetd.url, task.id);
    office.world(|world| {
        let [edited, deleted] = ["Thiers", "Oops"].map(|body| world.add_comment("ENG-1", body)["id"].take());
        world.change(edited.as_str().unwrap(), json!({ "body": "Theirs" }));
        world.remove(deleted.as_str().unwrap());
    });
    let deliveries = office.linear.take_deliveries();
    for delivery in deliveries.iter().rev().chain(&deliveries) {
        office.deliver(delivery).await;
    }

    // With Linear down, all that is shown came by webhook.
    for down in [true, false] {
        office.linear.lock().down = down;
        assert_eq!(lines(&office, &task).await, ["owner@localhost: Ours", "Dev: Theirs"]);
        assert_eq!(lines(&office, &sibling).await, [&format!("Admin: {ours}"), "Dev: Theirs"]);
        let view = discussion(&office, &task).await;
        assert_eq!(
            (view.get("warning").is_some(), &view["comments"][0]["delivery"]),
            (down, &json!("delivered"))
        );
    }
    assert_eq!(office.comments(2).await, [&ours, "Theirs"]);
    assert_eq!([office.count("CommentPosted").await, office.count("CommentReceived").await], [1, 3]);
    let transcript = json!(office.client.transcript(&task).await).to_string();
    assert!(!transcript.contains("Ours") && !transcript.contains("Theirs"));
}

#[tokio::test]
async fn without_a_webhook_reading_the_discussion_catches_up() {
    let office = Office::start().await;
    office.file("a");
    let ids =
        office.world(|world| Vec::from_iter((0..260).map(|n| world.add_comment("ENG-1", &n.to_string()))));
    let (ids, task) = (column(&ids.into(), "id"), office.linked_task("ENG-1").await);
    // On a busy machine one look may run out of time, and says so.
    let whole = async || Some(discussion(&office, &task).await).filter(|page| page.get("warning").is_none());
    testkit::eventually("it has caught up", whole).await;
    office.world(|world| {
        world.change(&ids[0], json!({ "body": "Edited" }));
        world.remove(&ids[1]);
    });

    let mut page = testkit::eventually("it has caught up again", whole).await;
    let mut texts = column(&page["comments"], "text");
    while let Some(cursor) = page["nextCursor"].as_str() {
        page = office.rivetd.json(&["task", "discussion", &task.id, "--cursor", cursor]).await;
        texts = [column(&page["comments"], "text"), texts].concat();
    }
    assert_eq!(texts, Vec::from_iter(["Edited".into()].into_iter().chain((2..260).map(|n| n.to_string()))));
    assert_eq!(office.count("CommentReceived").await, 261);
}

#[tokio::test]
async fn comments_wait_in_order_for_the_server_and_one_for_a_deleted_issue_is_marked() {
    let mut office = Office::start().await;
    office.file("a");
    let task = office.linked_task("ENG-1").await;
    office.rivetd.kill();
    for text in ["1", "2", "3"] {
        assert_eq!(office.rivetd.json(&["task", "comment", &task.id, text]).await["delivery"], "pending");
    }
    office.linear.fail("CreateComment", Fault::BadGateway);
    office.rivetd.start().await;
    assert_eq!(
        String::from_iter(office.comments(3).await.iter().flat_map(|body| body.chars().last())),
        "123"
    );

    office.world(|world| world.remove("ENG-1"));
    office.rivetd.json(&["task", "comment", &task.id, "4"]).await;
    office.until_count("CommentDeliveryFailed", 1).await;
    assert_eq!(
        column(&discussion(&office, &task).await["comments"], "delivery")[2..],
        ["delivered", "failed"]
    );
}

#[tokio::test]
async fn a_discussion_needs_no_linear_but_does_need_access() {
    let shop = Scenario::with("", &["--restricted"]).await;
    let task = shop.run_task("Hello").await;
    shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
    let comment = ["task", "comment", &task.id, "Caf\u{e9}\r\nnext\r\n", "--user", "dev@example.com"];
    assert!(shop.rivetd.fails(&comment).await.contains("not found"));
    shop.rivetd.json(&["repo", "grant", "shop", "dev@example.com"]).await;
    assert_eq!(shop.rivetd.json(&comment).await.get("delivery"), None);
    assert!(shop.rivetd.fails(&["task", "comment", &task.id, " "]).await.contains("empty"));
    assert!(shop.rivetd.fails(&["task", "comment", &task.id, &"x".repeat(50_001)]).await.contains("longer"));
    let shown = shop.rivetd.run(&["task", "discussion", &task.id]).await.stdout;
    assert!(shown.ends_with(" dev@example.com\n  Caf\u{e9}\n  next\n"), "{shown}");
}
