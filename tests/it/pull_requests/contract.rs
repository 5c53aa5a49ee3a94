//! What holds on every forge.

use serde_json::json;

use super::desk::{Desk, assert_has, text};

super::on_forges!([plain, github, gitea]: a_draft_becomes_a_pull_request, only_what_was_reviewed_and_passed_is_merged, each_method_merges);

async fn a_draft_becomes_a_pull_request(desk: Desk) {
    desk.colleague_pushes("main", &[]);
    desk.shop.checkout.git(&["push", "-q", "origin", "HEAD:refs/heads/release/1"]);
    desk.shop.rivetd.json(&["member", "add", "author@example.com"]).await;
    let mut work = desk.work("echo one > one.txt; env > env.txt").await;
    work.client =
        desk.shop.rivetd.client(&["--user", "author@example.com", "--scope", "tasks:read,git:write"]).await;
    work.prepare(json!({ "paths": ["one.txt"] })).await;
    assert_has(&work.cannot("create", "invalid_argument").await, "title");
    work.refused("update_pr", work.update(&json!(1)), "not_published").await;
    let title = "Caf\u{e9} <b>\"one\"</b>";
    work.save(json!({ "title": title, "body": "a\r\nb", "isDraft": true, "commitMessage": "#1 -m $(x)" }))
        .await;

    let mut create = work.action("create");
    let created = work.call("run_pr_action", create.clone()).await;
    let (head, pull) = (text(&created["headSha"]), &created["pullRequest"]);
    assert_eq!([&pull["state"], &pull["title"], &pull["headSha"]], ["open", title, head]);
    assert_eq!(
        [&pull["number"], &pull["isDraft"], &created["replayed"]],
        [&json!(1), &json!(true), &json!(false)]
    );
    assert_eq!(desk.tip(&work.task.branch), head);
    let shown = desk.shop.checkout.git(&["show", "--format=%ae|%s", "--name-only", head]);
    assert_eq!(shown, "author@example.com|#1 -m $(x)\n\none.txt");

    let again = work.call("run_pr_action", create.clone()).await;
    assert_eq!([&again["replayed"], &again["headSha"]], [&json!(true), &json!(head)]);
    create["action"] = json!("push");
    work.refused("run_pr_action", create, "operation_mismatch").await;
    assert_eq!(work.act("create").await, head, "a second create finds the first's work done");
    assert_has(&work.cannot_merge(head, "not_published").await, "draft");

    let stale = work.update(&pull["metadataRevision"]);
    work.save(json!({ "title": "Better", "body": "", "isDraft": false, "baseBranch": "release/1" })).await;
    assert_has(&work.refused("update_pr", stale, "revision_conflict").await, "revision is 2");
    assert_eq!(work.workspace().await["pullRequest"]["body"], "a\nb", "saving alone changes nothing there");
    let update = work.update(&pull["metadataRevision"]);
    assert_eq!(work.call("update_pr", update.clone()).await["pullRequest"]["isDraft"], false);
    assert_eq!(work.call("update_pr", update).await["replayed"], true);
    let conflict =
        work.refused("update_pr", work.update(&pull["metadataRevision"]), "revision_conflict").await;
    assert_has(&conflict, "revision is 2");

    let seen = work.workspace().await;
    let now = &seen["pullRequest"];
    assert_eq!([&now["title"], &now["body"], &now["baseBranch"]], ["Better", "", "release/1"]);
    assert_eq!([&seen["git"]["ahead"], &seen["git"]["unpushed"], &seen["git"]["uncommitted"]], [1, 0, 1]);
    assert_eq!(desk.kinds("pull", &work).await, ["PullRequestOpened", "PullRequestEdited"]);
    assert!(desk.pulls().await.is_none_or(|pulls| pulls == 1));
    desk.host.token().inspect(|token| desk.assert_nowhere(token));
}

async fn only_what_was_reviewed_and_passed_is_merged(desk: Desk) {
    let (mut work, mut head) = desk.opened("echo none > ci").await;
    work.cannot_merge(&head, "checks_missing").await;
    desk.set(&["--check", "while grep -q pending ci; do sleep 0.2; done; grep success ci"]).await;
    for (state, code) in [("pending", "checks_pending"), ("failure", "checks_failing"), ("success", "")] {
        work.files.write("ci", state);
        let earlier = std::mem::replace(&mut head, work.publish().await);
        desk.report(&head, "ci", state).await;
        work.workspace().await;
        work.until_pull("checksState", state).await;
        assert_has(&work.cannot_merge(&earlier, "head_changed").await, &head);
        if !code.is_empty() {
            work.cannot_merge(&head, code).await;
        }
    }

    work.files.write("late.txt", "late");
    assert_has(&work.cannot_merge(&head, "not_published").await, "uncommitted");
    work.prepare(json!({})).await;
    work.act("commit").await;
    assert_has(&work.cannot_merge(&head, "not_published").await, "not pushed");

    // A colleague pushes after the review. Their commit is neither merged unseen nor overwritten.
    let theirs = desk.colleague_pushes(&work.task.branch, &[("theirs.txt", "theirs")]);
    assert_has(&work.cannot_merge(&head, "head_changed").await, &theirs);
    work.cannot("push", "push_rejected").await;
    assert_eq!(desk.tip(&work.task.branch), theirs);
    work.act("sync-upstream").await;
    let head = work.publish().await;
    desk.report(&head, "ci", "success").await;
    work.workspace().await;
    work.until_pull("checksState", "success").await;

    let before = desk.tip("main");
    let merges = futures::future::join_all((0..4).map(|_| work.merge(&head, "merge"))).await;
    assert_eq!(merges, vec![desk.tip("main"); 4]);
    assert_eq!(desk.shop.checkout.git(&["log", "-1", "--format=%P", &merges[0]]), format!("{before} {head}"));
    assert_eq!(
        desk.shop.checkout.git(&["ls-tree", "--name-only", &merges[0]]),
        "README.md\nci\nlate.txt\ntheirs.txt"
    );
    assert_eq!(work.merge(&head, "merge").await, merges[0]);
    work.cannot_merge(&theirs, "head_changed").await;

    let mut events = desk.events("pull", &work).await;
    events.retain(|event| text(&event["type"]).contains("Merge"));
    let [requested, merged] = &events[..] else { panic!("{events:#?}") };
    assert_eq!([&requested["type"], &merged["type"]], ["MergeRequested", "PullRequestMerged"]);
    assert_eq!(requested["data"], json!({ "head": head, "method": "merge", "anyway": false }));
}

async fn each_method_merges(desk: Desk) {
    desk.set(&["--no-checks"]).await;
    let two_commits = |name: &str| {
        let commit = "git -c user.name=Agent -c user.email=agent@example.com commit";
        format!("echo 1 > {name}-1; git add -A; {commit} -qm First; echo 2 > {name}-2")
    };
    let (squashed, squashed_head) = desk.opened(&two_commits("squash")).await;
    let (rebased, rebased_head) = desk.opened(&two_commits("rebase")).await;
    let (mut clashing, clashing_head) = desk.opened("echo ours > README.md").await;
    let base = desk.colleague_pushes("main", &[("README.md", "theirs\n")]);
    let git = |args: &[&str]| desk.shop.checkout.git(args);

    let squash = squashed.merge(&squashed_head, "squash").await;
    assert_eq!([desk.tip("main"), git(&["log", "-1", "--format=%P", &squash])], [squash.clone(), base]);
    let rebase = rebased.merge(&rebased_head, "rebase").await;
    assert_eq!(desk.tip("main"), rebase);
    assert_eq!(git(&["log", "--format=%s", &format!("{squash}..{rebase}")]), "Add things\nFirst");
    assert_eq!(git(&["log", "-1", "--format=%ae", &format!("{rebase}~")]), "agent@example.com");
    assert_eq!(
        git(&["ls-tree", "--name-only", &rebase]),
        "README.md\nrebase-1\nrebase-2\nsquash-1\nsquash-2"
    );
    squashed.cannot("create", "pull_request_closed").await;

    assert_has(&clashing.cannot_merge(&clashing_head, "merge_conflict").await, "README.md");
    let synced = clashing.call("run_pr_action", clashing.action("sync-base")).await;
    assert_eq!([&synced["state"], &synced["conflicts"][0]], ["conflicts", "README.md"]);
    clashing.follow_up("echo both > README.md").await;
    clashing.act("continue-sync").await;
    let head = clashing.publish().await;
    let merged = clashing.merge(&head, "merge").await;
    assert_eq!([desk.tip("main"), git(&["show", &format!("{merged}:README.md")])], [merged, "both".into()]);
}
