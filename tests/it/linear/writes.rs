//! Filing, changing and commenting, once, whatever is lost on the way.

use serde_json::{Value, json};
use testkit::{eventually, linear::Fault};

use super::{Office, column};

/// For each tool that creates: its operation, what it creates, and arguments.
fn creations() -> [(&'static str, &'static str, &'static str, Value); 2] {
    [
        ("create_issue", "CreateIssue", "Issue", json!({ "teamKey": "OPS", "title": "Once" })),
        ("create_comment", "CreateComment", "Comment", json!({ "issueId": "eng-1", "body": "Once" })),
    ]
}

impl Office {
    fn made_once(&self, kind: &str) -> Vec<Value> {
        let mut all = self.world(|world| world.all(kind));
        all.retain(|made| made["title"] == "Once" || made["body"] == "Once");
        all
    }
}

#[tokio::test]
async fn an_issue_is_filed_and_changed_with_every_argument() {
    let office = Office::start().await;
    let parent = office.file("Parent");
    let (project, dev, bug, agent, done) = office.world(|world| {
        let project = world.add_project("Checkout", "OPS", "started")["id"].take();
        (project, world.id("Dev"), world.id("Bug"), world.id("Agent"), world.state("OPS", "Done"))
    });
    let stored = |fields: &[&str]| {
        let issue = office.world(|world| world.get("OPS-1"));
        Value::from_iter(fields.iter().map(|field| issue[field].clone()))
    };
    let all = ["title", "description", "projectId", "priority", "labelIds", "assigneeId"];

    let text = "\") { evil } \u{1f980}\n$x";
    let arguments = json!({
        "teamKey": "ops", "title": " New ", "description": text, "projectId": project, "priority": 2,
        "labelIds": [bug], "assigneeId": dev, "parentId": "eng-1",
    });
    let filed = office.call("create_issue", arguments).await;
    assert_eq!([&filed["identifier"], &filed["assignee"]["name"]], ["OPS-1", "Dev"]);
    assert_eq!(stored(&all), json!(["New", text, project, 2.0, [bug], dev]));
    assert_eq!(stored(&["parentId"])[0], parent["id"]);

    let moved = office.call("update_issue", json!({ "id": "ops-1", "stateName": "rolling  OUT" })).await;
    assert_eq!(moved["state"], json!({ "name": "Rolling Out", "type": "started" }));
    assert_eq!(stored(&all), json!(["New", text, project, 2.0, [bug], dev]), "the rest stays");
    let arguments = json!({
        "id": filed["id"], "title": "Newer", "description": "", "projectId": "none", "priority": 0,
        "labelIds": [agent], "assigneeId": "", "stateId": done,
    });
    assert_eq!(office.call("update_issue", arguments).await["state"]["name"], "Done");
    assert_eq!(stored(&all), json!(["Newer", "", null, 0.0, [agent], null]));
    office.rivetd.json(&["member", "set", "owner@localhost", "--linear", "dev@example.com"]).await;
    for who in ["me", "none", "me"] {
        office.call("update_issue", json!({ "id": "OPS-1", "assigneeId": who })).await;
    }
    assert_eq!(stored(&["assigneeId"])[0], dev);

    for (mut arguments, code, words) in [
        (json!({ "stateName": "In Review" }), "invalid_argument", "Todo, In Progress, Rolling Out, Done"),
        (json!({ "stateName": "Done", "stateId": done }), "invalid_argument", "not both"),
        (json!({}), "invalid_argument", "nothing to change"),
        (json!({ "title": " " }), "invalid_argument", "title"),
        (json!({ "labelIds": ["Bug"] }), "invalid_argument", "labelIds"),
        (json!({ "projectId": dev }), "not_found", "Project"),
        (json!({ "assigneeId": "nobody@example.com" }), "not_found", "nobody@example.com"),
    ] {
        arguments["id"] = json!("OPS-1");
        let message = office.refused("update_issue", arguments, code).await;
        assert!(message.contains(words), "{message}");
    }
    office.refused("create_comment", json!({ "issueId": "ENG-9", "body": "a" }), "not_found").await;
    office.refused("create_comment", json!({ "issueId": "ENG-1", "body": "\n" }), "invalid_argument").await;

    let mut events = office.rivetd.events().await;
    events.retain(|event| event["stream"].as_str().unwrap().starts_with("linear-"));
    assert_eq!(events[0]["metadata"]["tool"], "rivets_linear_create_issue");
    assert_eq!(events[0]["data"]["id"], filed["id"]);
    let pairs = [["LinearWriteRequested", "LinearWriteSucceeded"]; 6].concat();
    assert_eq!(
        column(&events.into(), "type"),
        [pairs, [["LinearWriteRequested", "LinearWriteFailed"]; 2].concat()].concat()
    );
}

#[tokio::test]
async fn a_lost_reply_and_retries_at_once_make_one() {
    let office = Office::start().await;
    office.file("First");
    for (tool, operation, kind, arguments) in creations() {
        office.linear.fail(operation, Fault::LostReply);
        let replies = futures::future::join_all((0..8).map(|_| office.call(tool, arguments.clone()))).await;
        let [made] = &office.made_once(kind)[..] else { panic!("{:?}", office.made_once(kind)) };
        assert!(replies.iter().all(|reply| reply["id"] == made["id"]));
        assert_eq!(replies.iter().filter(|reply| reply["replayed"] == false).count(), 1);

        let mut again = arguments.clone();
        again["clientRequestId"] = json!("on purpose");
        for replayed in [false, true] {
            assert_eq!(office.call(tool, again.clone()).await["replayed"], replayed);
        }
        assert_eq!(office.made_once(kind).len(), 2);
    }
    let other = json!({ "teamKey": "OPS", "title": "Other", "clientRequestId": "on purpose" });
    office.refused("create_issue", other, "operation_mismatch").await;
    office.linear.fail("UpdateIssue", Fault::LostReply);
    assert_eq!(office.call("update_issue", json!({ "id": "ENG-1", "priority": 3 })).await["priority"], 3);
}

#[tokio::test]
async fn a_crash_between_linear_and_the_outcome_makes_one() {
    let mut office = Office::start().await;
    office.file("First");
    let mut calls = vec![];
    for (tool, operation, kind, arguments) in creations() {
        office.linear.fail(operation, Fault::Silence);
        let call = json!({ "name": format!("rivets_linear_{tool}"), "arguments": arguments });
        calls.push(tokio::spawn(office.client.request("tools/call", call).send()));
        eventually("Linear has it", async || office.made_once(kind).pop()).await;
    }
    office.rivetd.kill();
    for call in calls {
        call.await.unwrap().unwrap_err();
    }
    office.rivetd.start().await;
    office.until_count("LinearWriteSucceeded", 2).await;
    for (tool, _, kind, arguments) in creations() {
        let retried = office.call(tool, arguments).await;
        assert_eq!(column(&office.made_once(kind).into(), "id"), [retried["id"].as_str().unwrap()]);
        assert_eq!(retried["replayed"], true);
    }
}

#[tokio::test]
async fn what_an_outage_held_up_is_finished_without_undoing_a_later_edit() {
    let office = Office::start().await;
    office.file("First");
    office.file("Second");
    office.linear.fail("CreateComment", Fault::RateLimited);
    office
        .refused("create_comment", json!({ "issueId": "ENG-1", "body": "Never" }), "upstream_rate_limited")
        .await;
    let list = async || office.client.try_call("linear_list_issues", json!({ "teamKey": "OPS" })).await.ok();
    eventually("the pause is over", list).await;

    office.linear.lock().down = true;
    for (tool, _, _, arguments) in [creations(), creations()].concat() {
        office.refused(tool, arguments, "unavailable").await;
    }
    for id in ["ENG-1", "ENG-2"] {
        office.refused("update_issue", json!({ "id": id, "title": "Ours" }), "unavailable").await;
    }
    office.world(|world| world.change("ENG-2", json!({ "title": "Theirs" })));
    office.linear.lock().down = false;

    office.until_count("LinearWriteSucceeded", 3).await;
    office.until_count("LinearWriteFailed", 2).await;
    assert_eq!(column(&office.world(|world| world.all("Issue")).into(), "title"), ["Ours", "Theirs", "Once"]);
    assert_eq!(office.comments(1).await, ["Once"]);
}
