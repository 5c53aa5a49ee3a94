//! Searching and reading.

use serde_json::{Value, json};
use testkit::linear::Fault;

use super::{Office, column};

/// One field of every item on every page, and the number of pages.
async fn all_pages(office: &Office, kind: &str, mut arguments: Value, field: &str) -> (Vec<String>, usize) {
    let (mut items, mut pages) = (vec![], 0);
    while pages == 0 || !arguments["cursor"].is_null() {
        let page = office.call(&format!("list_{kind}"), arguments.clone()).await;
        items.extend(column(&page[kind], field));
        (arguments["cursor"], pages) = (page["nextCursor"].clone(), pages + 1);
    }
    (items, pages)
}

#[tokio::test]
async fn each_argument_narrows_the_issues_and_only_a_named_state_finds_closed_ones() {
    let office = Office::start().await;
    let (project, dev) = office.world(|world| {
        let (project, dev) = (world.add_project("Checkout", "ENG", "started")["id"].take(), world.id("Dev"));
        for (team, fields) in [
            ("ENG", json!({ "title": "Caf\u{e9} login fails", "priority": 1, "labelIds": [world.id("Bug")] })),
            ("ENG", json!({ "title": "Slow", "description": "The LOGIN \"page\"", "assigneeId": dev, "projectId": project })),
            ("ENG", json!({ "title": "a", "stateId": world.state("ENG", "In Review"), "assigneeId": world.id("Admin") })),
            ("ENG", json!({ "title": "login", "stateId": world.state("ENG", "Done") })),
            ("ENG", json!({ "title": "b", "stateId": world.state("ENG", "Canceled") })),
            ("ENG", json!({ "title": "c", "stateId": world.state("ENG", "Duplicate") })),
            ("ENG", json!({ "title": "d", "archivedAt": "2026-01-01T00:00:00Z" })),
            ("OPS", json!({ "title": "e" })),
            ("OPS", json!({ "title": "f", "stateId": world.state("OPS", "Done") })),
        ] {
            world.add_issue(team, fields);
        }
        (project, dev)
    });
    assert!(
        office
            .refused("list_issues", json!({ "assignee": "me" }), "invalid_argument")
            .await
            .contains("linked")
    );
    office.rivetd.json(&["member", "set", "owner@localhost", "--linear", "DEV@example.com"]).await;

    for (arguments, found) in [
        (json!({}), "OPS-1 ENG-3 ENG-2 ENG-1"),
        (json!({ "query": "", "teamKey": " ", "cursor": "" }), "OPS-1 ENG-3 ENG-2 ENG-1"),
        (json!({ "teamKey": " ops\r\n" }), "OPS-1"),
        (json!({ "query": "Login" }), "ENG-2 ENG-1"),
        (json!({ "query": "fails cafe" }), "ENG-1"),
        (json!({ "query": "\"page\"" }), "ENG-2"),
        (json!({ "query": "eng-3" }), "ENG-3"),
        (json!({ "project": "checkout" }), "ENG-2"),
        (json!({ "project": project }), "ENG-2"),
        (json!({ "state": "done" }), "OPS-2 ENG-4"),
        (json!({ "state": "DONE", "teamKey": "ENG", "query": "login" }), "ENG-4"),
        (json!({ "stateType": "Started" }), "ENG-3"),
        (json!({ "stateType": "canceled" }), "ENG-5"),
        (json!({ "assignee": "Me" }), "ENG-2"),
        (json!({ "assignee": dev }), "ENG-2"),
        (json!({ "assignee": "admin" }), "ENG-3"),
        (json!({ "assignee": "none" }), "OPS-1 ENG-1"),
        (json!({ "label": "bug" }), "ENG-1"),
        (json!({ "priority": 1 }), "ENG-1"),
        (json!({ "priority": 0, "teamKey": "ENG", "includeArchived": true }), "ENG-7 ENG-3 ENG-2"),
        (json!({ "label": "bug", "priority": 2 }), ""),
    ] {
        let (issues, _) = all_pages(&office, "issues", arguments.clone(), "identifier").await;
        assert_eq!(issues.join(" "), found, "{arguments}");
    }
    for (arguments, code, words) in [
        (json!({ "teamKey": "WEB" }), "not_found", "OPS, ENG"),
        (
            json!({ "teamKey": "OPS", "state": "In Review" }),
            "invalid_argument",
            "Todo, In Progress, Rolling Out, Done",
        ),
        (json!({ "priority": 5 }), "invalid_argument", "priority"),
        (json!({ "limit": 0 }), "invalid_argument", "limit"),
        (json!({ "cursor": "made up" }), "invalid_argument", "cursor"),
    ] {
        let message = office.refused("list_issues", arguments, code).await;
        assert!(message.contains(words), "{message}");
    }
}

#[tokio::test]
async fn pages_that_are_cut_to_fit_lose_and_repeat_nothing() {
    let office = Office::start().await;
    let filed = Vec::from_iter((0..110).map(|_| office.file(&"\u{1f980}".repeat(250))));
    let mut filed = column(&filed.into(), "identifier");
    filed.reverse();
    assert_eq!(all_pages(&office, "issues", json!({}), "identifier").await, (filed.clone(), 5));
    assert_eq!(all_pages(&office, "issues", json!({ "limit": 1000 }), "identifier").await, (filed, 3));
}

#[tokio::test]
async fn teams_and_projects_are_listed_and_a_new_team_is_found_at_once() {
    let office = Office::start().await;
    let teams = office.call("list_teams", json!({})).await;
    assert_eq!(column(&teams["teams"], "key"), ["OPS", "ENG"]);
    let states = column(&teams["teams"][1]["states"], "name");
    assert_eq!(states, ["Todo", "In Progress", "In Review", "Done", "Canceled", "Duplicate"]);

    office.world(|world| {
        world.add_project("Web shop", "ENG", "started");
        world.add_project("Old shop", "ENG", "completed");
        world.add_project("Shop backups", "OPS", "planned");
    });
    for (arguments, found, pages) in [
        (json!({ "limit": 1 }), "Shop backups, Web shop", 2),
        (json!({ "query": "SHOP web" }), "Web shop", 1),
        (json!({ "teamKey": "eng", "includeCompleted": true }), "Old shop, Web shop", 1),
    ] {
        let (projects, count) = all_pages(&office, "projects", arguments, "name").await;
        assert_eq!((&*projects.join(", "), count), (found, pages));
    }

    office.world(|world| (0..55).for_each(|number| world.add_team(&format!("T{number}"), "Own")));
    let (keys, pages) = all_pages(&office, "teams", json!({}), "key").await;
    assert_eq!((keys.len(), pages), (57, 2));
    for key in ["T54", "ENG"] {
        let issue = office.call("create_issue", json!({ "teamKey": key, "title": "a" })).await;
        assert_eq!(issue["identifier"], format!("{key}-1"));
    }
}

#[tokio::test]
async fn an_issue_comes_whole_however_it_is_named_and_a_huge_one_is_cut() {
    let office = Office::start().await;
    office.file("Parent");
    let (issue, bug) = office.world(|world| {
        let fields = json!({ "title": "Mine", "description": "Text", "parentId": "ENG-1", "labelIds": [world.id("Bug")] });
        let issue = world.add_issue("ENG", fields);
        world.add_issue("OPS", json!({ "title": "Child", "parentId": "ENG-2" }));
        world.add_comment("ENG-2", "First");
        world.add_comment("ENG-2", "Second");
        (issue, world.id("Bug"))
    });
    let read = office.call("get_issue", json!({ "id": " eng-2\n" })).await;
    for id in [issue["id"].as_str().unwrap().to_uppercase(), issue["url"].as_str().unwrap().into()] {
        assert_eq!(office.call("get_issue", json!({ "id": id })).await, read);
    }
    assert_eq!(
        [&read["description"], &read["parent"]["identifier"], &read["team"]["key"]],
        ["Text", "ENG-1", "ENG"]
    );
    assert_eq!([&read["labels"], &read["priority"]], [&json!([{ "id": bug, "name": "Bug" }]), &json!(0)]);
    assert_eq!(column(&read["subIssues"], "identifier"), ["OPS-1"]);
    assert_eq!(column(&read["comments"], "body"), ["First", "Second"]);
    assert_eq!((&read["comments"][0]["author"], read.get("truncated")), (&json!("Dev"), None));
    assert!(office.refused("get_issue", json!({ "id": "eng-9" }), "not_found").await.contains("ENG-9"));
    office.refused("get_issue", json!({ "id": "the login one" }), "invalid_argument").await;

    office.world(|world| {
        world.change("ENG-2", json!({ "description": "\"\u{e9}".repeat(50_000) }));
        (0..120).for_each(|number| _ = world.add_comment("ENG-2", &format!("{number} {}", "x".repeat(500))));
        world.add_comment("ENG-2", &"log ".repeat(30_000));
    });
    let read = office.call("get_issue", json!({ "id": "ENG-2" })).await;
    assert_eq!(read["truncated"], json!(["description", "comments"]));
    let bodies = column(&read["comments"], "body");
    assert!(bodies.len() > 20 && bodies[bodies.len() - 2].starts_with("119 "), "{}", bodies.len());
}

#[tokio::test]
async fn each_way_that_linear_fails_has_a_code_and_a_rate_limit_is_waited_out() {
    let office = Office::start().await;
    for (fault, code, words) in [
        (Fault::BadGateway, "unavailable", "502"),
        (Fault::LostReply, "unavailable", "Linear at 127.0.0.1"),
        (Fault::Partial, "unavailable", "Could not load a field (it gave only a part"),
        (Fault::Forbidden, "linear_refused", "Invalid scope"),
        (Fault::RateLimited, "upstream_rate_limited", "limiting"),
        (Fault::TooManyRequests, "upstream_rate_limited", "limiting"),
    ] {
        office.linear.fail("Teams", fault);
        let message = office.refused("list_teams", json!({}), code).await;
        assert!(message.contains(words), "{message}");
        let list = async || office.client.try_call("linear_list_teams", json!({})).await.ok();
        testkit::eventually("Linear is asked again", list).await;
        assert_eq!(office.linear.take_requests(), ["Teams"; 2], "nothing is sent during a pause");
    }
}
