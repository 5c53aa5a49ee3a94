//! Tasks that come from Linear, and wait for a member.

use serde_json::{Value, json};
use testkit::{
    TaskRef,
    linear::{WEBHOOK_SECRET, sign},
    unique,
};

use super::Office;

impl Office {
    fn label(&self, issue: &str, names: &[&str]) {
        self.world(|world| {
            let ids = Value::from_iter(names.iter().map(|name| world.id(name)));
            world.change(issue, json!({ "labelIds": ids }))
        });
    }

    /// `ENG-1`, with this description, asks for a task.
    async fn asked(&self, description: &str) -> TaskRef {
        self.world(|world| world.add_issue("ENG", json!({ "title": "Greet", "description": description })));
        self.label("ENG-1", &["Agent"]);
        self.deliver_all().await.remove(0)
    }
}

#[tokio::test]
async fn nothing_runs_until_a_member_approves_and_the_outcome_goes_back() {
    let mut office = Office::start().await;
    let task = office.asked("#!\necho hello > greeting.txt; say Secret.").await;
    let view = office.client.task(&task).await;
    assert_eq!([&view["status"], &view["title"]], ["awaiting_approval", "ENG-1: Greet"]);
    assert_eq!(view["source"]["fromLinear"], true);

    let service = office.rivetd.client(&["--service", "--scope", "tasks:write,tasks:watch,tasks:fork"]).await;
    let other = office.run_task("Hello").await;
    for (tool, arguments) in [
        ("send_message", json!({ "chatId": task.chat, "text": "Go" })),
        ("create_chat", json!({ "worktreeId": task.id, "prompt": "Go", "clientRequestId": unique() })),
        ("fork_task", json!({ "worktreeId": task.id, "clientRequestId": unique() })),
        ("cancel_task", json!({ "chatId": task.chat })),
        ("archive_task", json!({ "worktreeId": task.id })),
        ("watch_task", json!({ "worktreeId": other.id, "chatId": task.chat })),
    ] {
        service.refused(tool, arguments, "awaiting_approval").await;
    }
    office.world(|world| world.change("ENG-1", json!({ "description": "#!\nfail" })));
    assert!(office.deliver_all().await.is_empty());
    office.rivetd.stop();
    office.rivetd.start().await;
    office.run_task("Hello").await;
    assert_eq!(office.count("RunClaimed").await, 2, "later tasks have run, and it has not");

    office.rivetd.json(&["task", "approve", &task.id]).await;
    office.client.until(&task, "done").await;
    assert_eq!(office.client.text(&task, "assistant").await, "Secret.");
    let url = format!("{}/tasks/{}", office.rivetd.url, task.id);
    let mut told = vec![
        format!("[A task]({url}) for this issue waits for a member's approval."),
        format!("[The task]({url}) is done."),
    ];
    assert_eq!(office.comments(2).await, told);

    office.linear.lock().down = true;
    office.client.send(&task, "fail Secret.").await;
    office.client.until(&task, "failed").await;
    office.rivetd.kill();
    office.linear.lock().down = false;
    office.rivetd.start().await;
    told.push(format!("[The task]({url}) failed."));
    assert_eq!(office.comments(3).await, told);

    // A start makes every reactor look for work, and a stop writes out what has gathered.
    office.until_count("CommentDelivered", 3).await;
    office.rivetd.stop();
    let (before, _) = (office.rivetd.events().await, office.linear.take_requests());
    office.rivetd.start().await;
    office.rivetd.stop();
    assert_eq!((office.rivetd.events().await.len(), office.linear.take_requests()), (before.len(), vec![]));
}

#[tokio::test]
async fn the_issue_hears_of_the_pull_request_and_its_merge() {
    let office = Office::start().await;
    let task = office.asked("#!\necho hello > greeting.txt").await;
    office.rivetd.json(&["task", "approve", &task.id]).await;
    office.comments(2).await;
    let call = async |tool, mut arguments: Value| {
        arguments["worktreeId"] = json!(task.id);
        office.client.call(tool, arguments).await
    };
    let prepared = call("prepare_pr", json!({ "baseBranch": "main", "generate": false })).await;
    call("save_pr_draft", json!({ "expectedRevision": 0, "title": "Greet", "commitMessage": "Greet" })).await;
    let action = json!({
        "operationId": unique(), "action": "create", "preparationId": prepared["preparationId"], "draftRevision": 1,
    });
    let created = call("run_pr_action", action).await;
    let link = created["pullRequest"]["url"].as_str().unwrap();
    assert!(office.comments(3).await[2].ends_with(&format!("opened pull request #1: {link}")));
    call("merge_pull_request", json!({ "expectedHeadSha": created["headSha"] })).await;
    assert_eq!(office.comments(4).await[3..], [format!("Pull request #1 was merged: {link}")]);
}

#[tokio::test]
async fn erasing_a_task_takes_its_issues_words_too_and_no_later_comment_brings_any_back() {
    let office = Office::start().await;
    let task = office.asked("Confidential").await;
    office.rivetd.json(&["task", "approve", &task.id, "--reject"]).await;
    office.rivetd.json(&["task", "comment", &task.id, "Confidential"]).await;
    office.world(|world| world.add_comment("ENG-1", "Confidential"));
    office.until_count("CommentDelivered", 3).await;
    office.deliver_all().await;
    assert_eq!(office.count("CommentReceived").await, 1);

    office.rivetd.json(&["audit", "erase", &task.id]).await;
    office.world(|world| world.add_comment("ENG-1", "Confidential"));
    office.deliver_all().await;
    assert_eq!(office.rivetd.json(&["task", "discussion", &task.id]).await["comments"], json!([]));
    assert!(office.rivetd.fails(&["task", "comment", &task.id, "Confidential"]).await.contains("archived"));
    let left = format!("{} {}", json!(office.rivetd.events().await), office.client.task(&task).await);
    assert!(!["Confidential", "Greet", "ENG-1"].iter().any(|word| left.contains(word)), "{left}");
}

#[tokio::test]
async fn forged_stale_and_repeated_deliveries_create_nothing() {
    let office = Office::start().await;
    office.file("a");
    office.label("ENG-1", &["Agent"]);
    let asking = office.linear.take_deliveries().pop().unwrap();
    let (body, signature) = sign(&asking, WEBHOOK_SECRET, 0);
    for refused in [
        (body.clone(), String::new()),
        (body.replace("Private", "Altered"), signature),
        sign(&asking, "another secret", 0),
        sign(&asking, WEBHOOK_SECRET, 61),
        sign(&asking, WEBHOOK_SECRET, -600),
    ] {
        assert_eq!(office.post("default", refused).await.0, 401);
    }
    assert_eq!(office.post("default", sign(&json!({}), WEBHOOK_SECRET, 0)).await.0, 400);
    assert_eq!(office.count("TaskCreated").await, 0);

    let answers = futures::future::join_all((0..8).map(|_| office.deliver(&asking))).await;
    let created = Vec::from_iter(answers.iter().filter_map(|answer| answer["created"].as_str()));
    assert_eq!(created.len(), 1);
    office.world(|world| world.change("ENG-1", json!({ "assigneeId": world.id("Bot") })));
    let meanwhile = office.linear.take_deliveries().into_iter().find(|each| each["type"] == "Issue").unwrap();
    office.deliver(&meanwhile).await;

    assert_eq!(office.rivetd.json(&["task", "approve", created[0], "--reject"]).await["status"], "cancelled");
    assert!(office.comments(2).await[1].ends_with("was rejected."));
    assert!(office.rivetd.fails(&["task", "approve", created[0]]).await.contains("rejected"));
    for late in [&asking, &meanwhile] {
        office.deliver(late).await;
    }
    assert_eq!([office.count("TaskCreated").await, office.count("RunClaimed").await], [1, 0]);

    office.label("ENG-1", &["Agent", "Bug"]);
    assert!(office.deliver_all().await.is_empty(), "it had the label before");
    office.label("ENG-1", &[]);
    office.label("ENG-1", &["Agent"]);
    assert_eq!(office.deliver_all().await.len(), 1, "taking it off and putting it back asks again");
}

#[tokio::test]
async fn only_the_label_or_the_assignee_in_a_mapped_team_asks() {
    let office = Office::start().await;
    let [agent, bug, bot, dev] =
        office.world(|world| ["Agent", "Bug", "Bot", "Dev"].map(|name| world.id(name)));
    for (team, mut fields, tasks) in [
        ("ENG", json!({ "labelIds": [bug, agent], "description": "x".repeat(600_000) }), 1),
        ("ENG", json!({ "assigneeId": bot }), 1),
        ("ENG", json!({ "assigneeId": dev, "delegateId": bot }), 1),
        ("ENG", json!({ "labelIds": [bug], "assigneeId": dev }), 0),
        ("OPS", json!({ "labelIds": [agent] }), 0),
    ] {
        fields["title"] = json!("a");
        office.world(|world| world.add_issue(team, fields));
        let made = office.deliver_all().await;
        assert_eq!(made.len(), tasks);
        for task in made {
            office.rivetd.json(&["task", "approve", &task.id, "--reject"]).await;
        }
    }

    office.rivetd.json(&["repo", "remove", "shop"]).await;
    office.label("ENG-4", &["Agent"]);
    let asking = office.linear.take_deliveries().into_iter().find(|each| each["type"] == "Issue").unwrap();
    assert_eq!(office.post("default", sign(&asking, WEBHOOK_SECRET, 0)).await.0, 503);
    office.rivetd.json(&["repo", "add", office.checkout.source()]).await;
    assert!(office.deliver(&asking).await["created"].is_string(), "Linear's retry is not taken for a repeat");
}

#[tokio::test]
async fn a_task_whose_worker_was_revoked_can_still_be_approved_and_waits_for_another() {
    let office = Office::start().await;
    let task = office.asked("#!\ntrue").await;
    office.rivetd.json(&["worker", "revoke", "local"]).await;
    assert_eq!(office.rivetd.json(&["task", "approve", &task.id]).await["status"], "queued");
}
