use serde_json::{Value, json};
use testkit::eventually;

use super::{SCOPES, each, outsider, shop, turn};

fn first<'a>(history: &'a Value, kind: &str) -> &'a Value {
    let mut events = history["events"].as_array().unwrap().iter();
    events.find(|event| event["type"] == kind).unwrap_or_else(|| panic!("no {kind} in {history:#}"))
}

#[tokio::test]
async fn a_task_s_timeline_has_actor_token_tool_and_cause() {
    let shop = shop("", &[]).await;
    let task = shop.run_task("Greet\n#!\nsay Hello.").await;
    let me = shop.client.call("whoami", json!({})).await;
    shop.rivetd.json(&["task", "archive", &task.id]).await;
    shop.client
        .refused("send_message", json!({ "chatId": task.chat, "text": "more" }), "worktree_archived")
        .await;

    let history = eventually("the refusal is traced", async || {
        let history = shop.client.call("task_history", json!({ "worktreeId": task.id })).await;
        history.to_string().contains("worktree_archived").then_some(history)
    })
    .await;
    let created = first(&history, "TaskCreated");
    assert_eq!([&created["actor"], &created["tokenId"]], [&me["user"]["email"], &me["token"]["id"]]);
    assert_eq!([&created["tool"], &created["tokenName"]], ["rivets_create_task", "test"]);
    assert_eq!(first(&history, "MessageSent")["text"], "Greet #! say Hello.");
    let (queued, ended) = (first(&history, "MessageQueued"), first(&history, "RunEnded"));
    assert_eq!([&ended["cause"], &ended["correlation"]], [&queued["id"], &queued["correlation"]]);
    assert_eq!(ended["actor"], "worker local");
    assert_eq!(ended["workerId"], shop.client.task(&task).await["workerId"]);
    assert_eq!([&first(&history, "TaskArchived")["via"], &history["turns"][0]["outcome"]], ["cli", "done"]);
    assert!(history.to_string().contains("rivets_get_task"), "reads are there");
    assert!(!history.to_string().contains("rivets_whoami"), "but not those of other things");
    assert!(!each(&history["events"], "type").contains(&&json!("OutputRecorded")));

    let printed = shop.rivetd.run(&["history", &task.chat, "--output"]).await.stdout;
    let cause = format!("because of {} [turn 1: done]", queued["position"]);
    for part in ["using rivets_create_task", &cause, "\"Hello.\"", "refused: worktree_archived"] {
        assert!(printed.contains(part), "{part} is not in {printed}");
    }
}

#[tokio::test]
async fn one_command_says_what_a_leaked_token_did() {
    let shop = shop("", &[]).await;
    let innocent = shop.run_task("true").await;
    let leaked = shop.rivetd.client(&["--scope", "tasks:read,tasks:write"]).await;
    let id = leaked.call("whoami", json!({})).await["token"]["id"].as_str().unwrap().to_owned();
    leaked.task(&innocent).await;
    leaked.refused("stats", json!({}), "insufficient_scope").await;
    let own = leaked.create_task(&shop.repo, "true").await;
    shop.rivetd.json(&["token", "revoke", &id]).await;
    assert_eq!(leaked.request("tools/list", json!({})).send().await.unwrap().status(), 401);

    let did = eventually("the calls are traced", async || {
        let did = shop.rivetd.json(&["history", "--token", &leaked.token]).await;
        did.to_string().contains("unauthenticated").then_some(did)
    })
    .await;
    assert!(each(&did["events"], "tokenId").iter().all(|token| **token == *id));
    assert_eq!(first(&did, "TaskCreated")["stream"], format!("task-{}", own.id));
    assert!(did.to_string().contains(&innocent.id) && did.to_string().contains("insufficient_scope"));

    let refused = shop.rivetd.json(&["history", "--token", &id, "--refused"]).await.to_string();
    assert!(refused.contains("insufficient_scope") && !refused.contains(&innocent.id), "{refused}");
    let made = shop.rivetd.json(&["history", "--type", "taskcreated", "--since", "1h", "--limit", "1"]).await;
    assert_eq!(each(&made["events"], "stream"), [&json!(format!("task-{}", own.id))]);
    let cursor = made["nextCursor"].to_string();
    let older = shop.rivetd.json(&["history", "--type", "TaskCreated", "--cursor", &cursor]).await;
    assert_eq!(each(&older["events"], "stream"), [&json!(format!("task-{}", innocent.id))]);
    assert!(shop.rivetd.fails(&["history", "--type", "TokenMade"]).await.contains("TokenCreated"));
    assert_eq!(shop.rivetd.json(&["history", "--until", "2001-01-01"]).await["events"], json!([]));

    let tokens = shop.rivetd.json(&["history", "--type", "TokenCreated"]).await;
    assert_eq!(each(&tokens["events"], "text"), [&Value::Null; 3], "a token's hash is never shown");
    assert!(shop.rivetd.fails(&["history", "--token", "test"]).await.contains("use its id"));
    assert_eq!(shop.rivetd.run(&["history", "--since", "soon"]).await.status, 2);
}

#[tokio::test]
async fn a_task_can_be_seen_as_it_was_with_the_diff_of_each_turn() {
    let shop = shop("", &[]).await;
    let task = shop.run_task("echo one > a.txt; say First.").await;
    let (between, transcript) = (commands::now().to_rfc3339(), json!(shop.client.transcript(&task).await));
    turn(&shop, &task, "echo two > b.txt; say Second.").await;
    shop.client.call("archive_task", json!({ "worktreeId": task.id })).await;

    let as_of = async |moment: &Value| {
        shop.client.call("task_history", json!({ "worktreeId": task.id, "asOf": moment })).await
    };
    let then = as_of(&json!(between)).await;
    assert_eq!([&then["asOf"]["status"], &then["asOf"]["archived"]], [&json!("done"), &json!(false)]);
    assert_eq!((&then["asOf"]["entries"], each(&then["turns"], "turn").len()), (&transcript, 1));
    let started = &first(&then, "AgentStarted")["position"];
    let running = as_of(started).await;
    assert_eq!([&running["asOf"]["status"], &running["asOf"]["lastSeq"]], [&json!("running"), &json!(1)]);
    assert_eq!(each(&running["events"], "position").last(), Some(&started));
    assert_eq!(as_of(&json!(u64::MAX.to_string())).await["asOf"]["archived"], true);
    for (moment, why) in [(json!(1), "did not exist yet"), (json!("noon"), "asOf"), (json!(-1), "asOf")] {
        let arguments = json!({ "worktreeId": task.id, "asOf": moment });
        assert!(shop.client.refused("task_history", arguments, "invalid_argument").await.contains(why));
    }
    let printed = shop.rivetd.json(&["history", &task.id, "--as-of", &between]).await;
    assert_eq!([&printed["entries"], &printed["status"]], [&transcript, &json!("done")]);

    let files = async |args: &[&str]| {
        json!(each(
            &shop.rivetd.json(&[&["history", &task.id, "--diff"], args].concat()).await["files"],
            "path"
        ))
    };
    assert_eq!(files(&[]).await, json!(["a.txt", "b.txt"]));
    assert_eq!(files(&["--as-of", &between]).await, json!(["a.txt"]));
    assert_eq!(files(&["--turn", "2", "--alone"]).await, json!(["b.txt"]));
    assert!(
        shop.rivetd.run(&["history", &task.id, "--diff", "--turn", "1"]).await.stdout.ends_with("+one\n")
    );
    assert!(
        shop.rivetd
            .fails(&["history", &task.id, "--diff", "--turn", "3"])
            .await
            .contains("no finished turn 3")
    );
}

#[tokio::test]
async fn the_draft_the_pull_request_and_each_turn_s_diff_can_be_seen_after_the_merge() {
    let shop = shop("", &["--no-checks"]).await;
    let task = shop.run_task("echo one > a.txt").await;
    let head = super::publish(&shop, &task, "First title").await;
    shop.checkout.commit(&[("theirs.txt", "not the task's")]);
    let synced = super::act(&shop, &task, "sync-base").await;
    turn(&shop, &task, "echo two > b.txt").await;
    let last = super::act(&shop, &task, "commit-push").await;
    assert!(head != synced && synced != last);
    shop.client
        .call("save_pr_draft", json!({ "worktreeId": task.id, "expectedRevision": 1, "title": "Second" }))
        .await;
    super::merge(&shop, &task, &last).await;
    // This fetches the base branch, which has the task's work by now.
    shop.run_task("true").await;

    let history = shop.rivetd.json(&["history", &task.id]).await;
    let as_of = async |kind| {
        let position = first(&history, kind)["position"].to_string();
        shop.rivetd.json(&["history", &task.id, "--as-of", &position]).await
    };
    let (drafted, opened, merged) =
        (as_of("DraftSaved").await, as_of("PullRequestOpened").await, as_of("PullRequestMerged").await);
    assert_eq!((&drafted["draft"]["title"], drafted.get("pullRequest")), (&json!("First title"), None));
    assert_eq!([&opened["pullRequest"]["state"], &opened["pullRequest"]["headSha"]], [&json!("open"), &head]);
    assert_eq!([&merged["pullRequest"]["state"], &merged["draft"]["title"]], ["merged", "Second"]);
    assert_eq!(first(&history, "PullRequestMerged")["cause"], first(&history, "MergeRequested")["id"]);
    assert_eq!(
        each(&shop.rivetd.json(&["history", &task.id, "--diff"]).await["files"], "path"),
        ["a.txt", "b.txt"]
    );
    assert_eq!(shop.client.call("stats", json!({})).await["total"]["mergeRate"], 1.0);
}

#[tokio::test]
async fn a_long_history_fits_a_result_and_pages_without_gaps() {
    let shop = shop("", &[]).await;
    let task = shop.run_task("flood 20000").await;
    let page = async |more: Value| {
        let mut arguments = json!({ "worktreeId": task.id, "asOf": "9999-01-01", "limit": 500 });
        arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        shop.client.call("task_history", arguments).await["asOf"].take()
    };
    let end = page(json!({})).await;
    assert_eq!(each(&end["entries"], "kind").last().unwrap().as_str(), Some("outcome"));
    let mut entries = vec![];
    while entries.len() != end["lastSeq"] {
        entries
            .extend(page(json!({ "afterSeq": entries.len() })).await["entries"].as_array().unwrap().clone());
    }
    assert_eq!(entries, shop.client.transcript(&task).await);
}

#[tokio::test]
async fn search_and_stats_leave_out_repositories_that_the_caller_may_not_use() {
    let shop = shop("", &["--restricted"]).await;
    shop.run_task("say quokka").await;
    let member = outsider(&shop.rivetd).await;
    let seen = async || {
        let hits =
            member.call("search", json!({ "query": "quokka" })).await["hits"].as_array().unwrap().len();
        let stats = member.call("stats", json!({ "groupBy": ["repo"] })).await;
        (hits, stats["total"]["tasks"].as_u64().unwrap(), each(&stats["groups"], "repo").len())
    };
    assert_eq!(seen().await, (0, 0, 0));
    shop.rivetd.json(&["repo", "grant", "shop", "dev@example.com"]).await;
    assert_eq!(seen().await, (2, 1, 1));
    shop.rivetd.json(&["repo", "revoke", "shop", "dev@example.com"]).await;
    assert_eq!(seen().await, (0, 0, 0));

    shop.rivetd.json(&["org", "create", "rival"]).await;
    let rival = shop.rivetd.client(&[&SCOPES[..], &["--org", "rival"]].concat()).await;
    assert_eq!(rival.call("search", json!({ "query": "quokka" })).await["hits"], json!([]));
    assert_eq!(rival.call("stats", json!({})).await["total"]["tasks"], 0);
}
