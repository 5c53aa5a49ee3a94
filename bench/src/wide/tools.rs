//! One call of each tool.

use serde_json::{Value, json};
use testkit::{TaskRef, linear::Linear, unique};

use super::Timings;
use crate::{
    measure::timed,
    site::{Site, list, text},
    wire::Wire,
};

/// The tools that need no checkout. Every slot of the worker must be taken.
pub async fn on_the_log(site: &mut Site, timings: &mut Timings) {
    let old = site.any_task().to_owned();
    let (of_old, wire) = (json!({ "worktreeId": old }), &mut site.wire);
    for (name, arguments, field) in [
        ("whoami", json!({}), "/user/id"),
        ("list_repos", json!({}), "/repos/0"),
        ("list_workers", json!({}), "/workers/0"),
        ("list_tasks", json!({}), "/tasks/24"),
        ("list_tasks, by status", json!({ "status": "limit", "limit": 10 }), "/tasks/9"),
        ("list_tasks, from a cursor", json!({ "cursor": old }), "/tasks"),
        ("get_task", of_old.clone(), "/chats/0"),
        ("get_task_output", of_old.clone(), "/entries/2"),
        ("task_history", of_old.clone(), "/events/5"),
        ("search", json!({ "query": "w1 w2" }), "/hits/9"),
        ("stats", json!({ "groupBy": ["day"] }), "/groups/0"),
    ] {
        let result = timings.call(wire, name, arguments).await;
        assert!(result.pointer(field).is_some(), "{name}: {result}");
    }
    assert_eq!(timings.call(wire, "archive_task", of_old.clone()).await["archived"], true);
    assert_eq!(timings.call(wire, "restore_task", of_old).await["archived"], false);

    let new = json!({ "repoId": site.repo, "prompt": "Fix the retry", "clientRequestId": unique() });
    let task = TaskRef::from(timings.call(wire, "create_task", new).await);
    let sent =
        timings.call(wire, "send_message", json!({ "chatId": task.chat, "text": "And test it" })).await;
    assert_eq!(sent["status"], "queued");
    let chat = json!({ "worktreeId": task.id, "prompt": "Review it", "clientRequestId": unique() });
    for task in [timings.call(wire, "create_chat", chat).await.into(), task.clone()] {
        assert_eq!(
            timings.call(wire, "cancel_task", json!({ "chatId": task.chat })).await["status"],
            "cancelled"
        );
    }
    let draft = json!({ "worktreeId": task.id, "expectedRevision": 0, "title": "Fix the retry" });
    assert_eq!(timings.call(wire, "save_pr_draft", draft).await["revision"], 1);
}

/// `task` has made [`crate::site::EDIT`] and at least 50 entries, and `running` is at work.
pub async fn on_a_task(site: &mut Site, task: &TaskRef, running: &TaskRef, timings: &mut Timings) {
    let (id, wire) = (&task.id, &mut site.wire);
    for (name, arguments, field) in [
        ("get_task_output, one conversation", json!({ "chatId": task.chat }), "/entries/49"),
        ("task_history, as of now", json!({ "worktreeId": id, "asOf": commands::now() }), "/asOf"),
        ("list_changes", json!({ "worktreeId": id, "includeDiff": true }), "/files/9/diff"),
        ("read_file", json!({ "worktreeId": id, "path": "src/0/1.rs" }), "/content"),
    ] {
        let result = timings.call(wire, name, arguments).await;
        assert!(result.pointer(field).is_some(), "{name}: {result}");
    }
    let fork =
        timings.call(wire, "fork_task", json!({ "worktreeId": id, "clientRequestId": unique() })).await;
    assert_ne!(text(&fork["worktreeId"]), id);

    let token = crate::site::token(&site.rivetd, &["--service", "--scope", "tasks:watch"]).await;
    let mut service = Wire::connect(&site.rivetd.url, &token).await;
    for (tool, watching) in [("watch_task", true), ("unwatch_task", false)] {
        let arguments = json!({ "worktreeId": running.id, "chatId": task.chat });
        assert_eq!(timings.call(&mut service, tool, arguments).await["watching"], watching);
    }
}

/// The seven git tools take a task that has made [`crate::site::EDIT`] to its merge.
pub async fn publish(site: &mut Site, task: &TaskRef, timings: &mut Timings) {
    let (id, wire) = (&task.id, &mut site.wire);
    let discard = json!({ "worktreeId": id, "paths": ["src/0/0.rs"], "confirm": true });
    assert_eq!(timings.call(wire, "discard_changes", discard).await["state"], "done");
    let workspace = timings.call(wire, "pr_workspace", json!({ "worktreeId": id })).await;
    assert_eq!(workspace["git"]["ahead"], 0);
    let opened = open(wire, task, 9, timings).await;
    wire.call("save_pr_draft", draft(id, 1)).await;
    let update = json!({
        "worktreeId": id, "operationId": unique(), "draftRevision": 2,
        "expectedMetadataRevision": opened["pullRequest"]["metadataRevision"],
    });
    assert_eq!(timings.call(wire, "update_pr", update).await["state"], "done");
    let merge = json!({ "worktreeId": id, "expectedHeadSha": opened["headSha"] });
    assert_eq!(timings.call(wire, "merge_pull_request", merge).await["merged"], true);
}

/// Opens the pull request of a task that has changed so many files.
pub async fn open(wire: &mut Wire, task: &TaskRef, files: usize, timings: &mut Timings) -> Value {
    let id = &task.id;
    let prepare = json!({ "worktreeId": id, "baseBranch": "main", "generate": false });
    let prepared = timings.call(wire, "prepare_pr", prepare).await;
    assert_eq!(list(&prepared["files"]).len(), files);
    assert_eq!(timings.call(wire, "save_pr_draft", draft(id, 0)).await["revision"], 1);
    let create = json!({
        "worktreeId": id, "operationId": unique(), "action": "create",
        "preparationId": prepared["preparationId"], "draftRevision": 1,
    });
    let opened = timings.call(wire, "run_pr_action, to commit, push and open", create).await;
    assert_eq!(opened["state"], "done");
    opened
}

fn draft(id: &str, revision: u64) -> Value {
    json!({ "worktreeId": id, "expectedRevision": revision, "title": format!("Take {revision}") })
}

/// Against the stand-in for Linear, less the time that it takes to work out its answers.
pub async fn linear(site: &mut Site, linear: &Linear, timings: &mut Timings) {
    for (tool, arguments, field) in [
        ("linear_create_issue", json!({ "teamKey": "ENG", "title": "The retry is off" }), "/identifier"),
        ("linear_update_issue", json!({ "id": "ENG-1", "stateName": "In Review" }), "/state"),
        ("linear_create_comment", json!({ "issueId": "ENG-1", "body": "On it." }), "/id"),
        ("linear_get_issue", json!({ "id": "ENG-1" }), "/comments/0"),
        ("linear_list_issues", json!({ "teamKey": "ENG" }), "/issues/0"),
        ("linear_list_projects", json!({}), "/projects"),
        ("linear_list_teams", json!({}), "/teams/1"),
    ] {
        let (result, millis) = timed(site.wire.call(tool, arguments)).await;
        assert!(result.pointer(field).is_some(), "{tool}: {result}");
        let upstream = std::mem::take(&mut linear.lock().busy);
        timings.add(format!("`{tool}`"), millis - upstream.as_secs_f64() * 1e3);
    }
}
