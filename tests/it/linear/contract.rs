//! What is promised of the tools as a whole: their names, their requests to Linear, and what those cost.

use std::{collections::BTreeSet, time::Instant};

use serde_json::{Value, json};
use testkit::{
    Scenario,
    linear::{Fault, violation},
    needs,
};

use super::Office;

/// Each tool with its arguments: `?` marks an optional one, and `+` an optional one that Rivets lacks.
const TOOLS: &str = "whoami
    list_repos cursor+
    list_workers cursor+
    list_tasks repoId? status? includeArchived? limit? cursor+
    get_task worktreeId
    get_task_output worktreeId? chatId? afterSeq? limit? waitSeconds+
    list_changes worktreeId includeDiff? paths?
    read_file worktreeId path offset+
    create_task repoId prompt clientRequestId provider? baseBranch? routing? linearIssue?
    create_chat worktreeId prompt clientRequestId title? provider?
    send_message chatId text clientRequestId+
    cancel_task chatId
    archive_task worktreeId
    restore_task worktreeId
    pr_workspace worktreeId
    prepare_pr worktreeId baseBranch generate paths? refresh? providerId? model? templatePath? inferCommitConvention?
    save_pr_draft worktreeId expectedRevision title? body? baseBranch? isDraft? commitMessage?
    run_pr_action worktreeId operationId action preparationId draftRevision
    update_pr worktreeId operationId draftRevision expectedMetadataRevision
    merge_pull_request worktreeId expectedHeadSha method?
    discard_changes worktreeId paths confirm
    linear_list_teams cursor?
    linear_list_projects query? teamKey? includeCompleted? limit? cursor?
    linear_list_issues query? teamKey? project? state? stateType? assignee? label? priority? includeArchived? \
        limit? cursor?
    linear_get_issue id
    linear_create_issue teamKey title description? projectId? priority? labelIds? assigneeId? parentId? \
        clientRequestId+
    linear_update_issue id title? description? stateName? stateId? assigneeId? priority? projectId? labelIds?
    linear_create_comment issueId body clientRequestId+";

#[tokio::test]
async fn the_five_scopes_list_exactly_the_28_tools_of_rivets() {
    let listed = Scenario::start().await.client.rpc("tools/list", json!({})).await;
    let words = |tool: &Value| {
        let (name, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
        let required = schema["required"].as_array().cloned().unwrap_or_default();
        let arguments = schema["properties"].as_object().unwrap().keys();
        let marked =
            arguments.map(|name| name.clone() + if required.contains(&json!(name)) { "" } else { "?" });
        BTreeSet::from_iter(marked.chain([name.strip_prefix("rivets_").unwrap().into()]))
    };
    let listed = Vec::from_iter(listed["result"]["tools"].as_array().unwrap().iter().map(words));
    let wanted =
        TOOLS.lines().map(|line| line.split_whitespace().map(|word| word.replace('+', "?")).collect());
    assert_eq!(listed.len(), 28);
    assert_eq!(BTreeSet::from_iter(listed), wanted.collect());
}

/// The costliest call of each tool. They need the issue `ENG-1`.
pub fn calls(round: usize) -> [(&'static str, Value); 7] {
    let (text, dev) = (format!("Round {round}"), "dev@example.com");
    [
        ("list_teams", json!({})),
        ("list_projects", json!({ "teamKey": "ENG", "query": "shop" })),
        ("list_issues", json!({ "teamKey": "ENG", "state": "Todo", "query": "login" })),
        ("get_issue", json!({ "id": "ENG-1" })),
        ("create_issue", json!({ "teamKey": "OPS", "title": text, "assigneeId": dev })),
        (
            "update_issue",
            json!({ "id": "ENG-1", "description": text, "stateName": "Todo", "assigneeId": dev }),
        ),
        ("create_comment", json!({ "issueId": "ENG-2", "body": text })),
    ]
}

/// Prints the times too: `cargo test --release --test it at_most_two -- --nocapture`.
#[tokio::test]
async fn a_call_makes_at_most_two_requests_once_the_teams_are_known() {
    const ROUNDS: usize = 21;
    let office = Office::start().await;
    (0..25).for_each(|_| _ = office.file("The login page is slow"));
    office.world(|world| (0..10).for_each(|_| _ = world.add_comment("ENG-1", "It still is.")));
    office.world(|world| (0..10).for_each(|_| _ = world.add_project("Web shop", "ENG", "started")));
    office.call("create_issue", calls(ROUNDS)[4].1.clone()).await;
    office.linear.take_requests();

    for (index, expected) in [1, 1, 1, 1, 1, 2, 1].into_iter().enumerate() {
        let mut times = vec![];
        for round in 0..ROUNDS {
            let (tool, arguments) = &calls(round)[index];
            let call = json!({ "name": format!("rivets_linear_{tool}"), "arguments": arguments });
            let (request, busy) = (office.client.request("tools/call", call), office.linear.lock().busy);
            let started = Instant::now();
            let reply = request.send().await.unwrap().text().await.unwrap();
            times.push(started.elapsed().saturating_sub(office.linear.lock().busy - busy));
            assert!(reply.contains("structuredContent"), "{reply}");
            assert_eq!(office.linear.take_requests().len(), expected, "{tool}");
        }
        times.sort();
        let (tool, fastest, median) = (calls(0)[index].0, times[0], times[ROUNDS / 2]);
        println!("{tool}: {expected} upstream; ours: fastest {fastest:.1?}, median {median:.1?}");
    }
}

/// The stand-in checks every request of every test. This one sees to it that no document goes unsent.
#[tokio::test]
async fn every_document_and_its_variables_fit_linears_schema() {
    if needs("LINEAR_SCHEMA").is_none() {
        return;
    }
    let query = "query A($filter: IssueFilter) { issues(filter: $filter) { nodes { id } } }";
    assert_eq!(violation(query, &json!({ "filter": { "title": { "eq": "a" } } })), None);
    assert!(violation(query, &json!({ "filter": { "title": { "like": "a" } } })).is_some());
    assert!(violation(query, &json!({ "filter": { "priority": { "eq": "high" } } })).is_some());
    assert!(violation("query A { viewer { shoeSize } }", &json!({})).is_some());

    let office = Office::start().await;
    office.file("a");
    office.file("b");
    office.linear.fail("CreateComment", Fault::LostReply);
    for (tool, arguments) in calls(0) {
        office.call(tool, arguments).await;
    }
    let task = office.linked_task("ENG-1").await;
    office.until_count("IssueLinkAttached", 1).await;
    office.rivetd.json(&["task", "discussion", &task.id]).await;
    office.rivetd.json(&["linear", "status"]).await;

    let mut written = BTreeSet::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/integrations/src/linear")).unwrap() {
        let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let documents = ["\"query ", "\"mutation "].into_iter().flat_map(|start| source.split(start).skip(1));
        written.extend(documents.map(|rest| rest.split(['(', ' ']).next().unwrap().to_owned()));
    }
    assert_eq!(BTreeSet::from_iter(office.linear.take_requests()), written);
}
