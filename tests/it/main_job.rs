//! From a prompt to a diff, over MCP.

use serde_json::json;
use testkit::Scenario;

#[tokio::test]
async fn a_task_works_in_its_own_worktree_and_its_transcript_and_diff_can_be_read() {
    let shop = Scenario::start().await;
    let task = shop.run_task("Add a greeting\n#!\necho hello > greeting.txt; say Written.").await;

    let transcript = shop.client.transcript(&task).await;
    let kinds: Vec<_> = transcript.iter().map(|entry| entry["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["user", "assistant", "outcome"]);
    let view = shop.client.task(&task).await;
    assert_eq!([&view["title"], &view["baseBranch"]], ["Add a greeting", "main"]);
    assert_eq!(view["usage"], json!({ "inputTokens": 10, "outputTokens": 5 }));
    assert!(task.branch.starts_with("rivetd-add-a-greeting-"), "{}", task.branch);

    let changes =
        shop.client.call("list_changes", json!({ "worktreeId": task.id, "includeDiff": true })).await;
    assert_eq!([&changes["files"][0]["path"], &changes["files"][0]["status"]], ["greeting.txt", "added"]);
    assert!(changes["files"][0]["diff"].as_str().unwrap().ends_with("+hello\n"));
    let file = shop.client.call("read_file", json!({ "worktreeId": task.id, "path": "greeting.txt" })).await;
    assert_eq!(file["content"], "hello\n");
    assert_eq!(shop.checkout.git(&["status", "--porcelain"]), "", "the user's checkout is untouched");
}
