//! What only GitHub has, and the credentials of forges.

use std::fs;

use serde_json::json;
use testkit::{
    Rivetd,
    forges::github::{APP_ID, Github, Pull, TOKEN},
};

use super::desk::{Desk, Host, assert_has};

fn hub(desk: &Desk) -> &Github {
    let Host::Github(hub) = &desk.host else { unreachable!() };
    hub
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_app_works_with_check_runs_rulesets_and_a_merge_queue() {
    let (github, rivetd) = (Github::start().await, Rivetd::default());
    fs::write(rivetd.data().join("app.pem"), github.world().install_app().replace('\n', "\r\n")).unwrap();
    let login = format!("kind = 'github'\napp_id = {APP_ID}\nprivate_key = {{ file = 'app.pem' }}");
    let desk = Desk::on(Host::Github(github), rivetd, &login).await;
    let (hub, (work, head)) = (hub(&desk), desk.opened("env > env.txt").await);
    let run = |name: &str, state: &str| hub.world().check_runs.push([&*head, name, state].map(Into::into));

    (0..120).for_each(|number| run(&format!("job {number}"), ["success", "neutral", "skipped"][number % 3]));
    for (state, code) in [
        ("pending", "checks_pending"),
        ("timed_out", "checks_failing"),
        ("action_required", "checks_failing"),
    ] {
        run("last", state);
        assert_has(&work.cannot_merge(&head, code).await, "last");
    }
    run("last", "success");
    hub.world().ruled = vec!["audit".into()];
    assert_has(&work.cannot_merge(&head, "checks_missing").await, "audit");
    run("audit", "success");

    hub.world().merge_queue = true;
    let queued = work.call("merge_pull_request", json!({ "expectedHeadSha": head })).await;
    assert_eq!([&queued["state"], &queued["merged"]], [&json!("queued"), &json!(false)]);
    let commit = hub.world().merge(1, "merge").unwrap();
    assert_eq!(work.merge(&head, "merge").await, commit);

    // One token for `repo add` and one for the server, each for this repository alone.
    let (issued, traffic) = {
        let world = hub.world();
        (world.issued.clone(), world.traffic.clone())
    };
    assert_eq!(issued.len(), 2);
    issued.iter().for_each(|token| desk.assert_nowhere(token));
    assert_eq!(traffic[1]["request"], json!({ "repositories": ["shop"] }));
    assert!(traffic.iter().any(|exchange| exchange["status"] == 304), "unchanged answers cost no quota");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_workflow_that_has_no_job_yet_or_could_not_start_holds_the_merge_back() {
    let desk = Desk::github().await.unwrap();
    let (hub, (work, head)) = (hub(&desk), desk.opened("echo work > work.txt").await);
    desk.report(&head, "lint", "success").await;
    let workflows = |states: &[&str]| {
        let all = states.iter().map(|state| ["github-actions", state]).chain([["idle-app", "pending"]]);
        hub.world().suites = all.map(|[app, state]| [&*head, app, state].map(Into::into)).collect();
    };
    for (states, code) in [
        (["pending", "success"], "checks_pending"),
        (["startup_failure", "success"], "checks_failing"),
        (["success", "cancelled"], "checks_failing"),
    ] {
        workflows(&states);
        assert_has(&work.cannot_merge(&head, code).await, "GitHub Actions");
    }
    workflows(&["cancelled", "success"]);
    hub.world().merge_queue = true;
    assert_eq!(work.call("merge_pull_request", json!({ "expectedHeadSha": head })).await["state"], "queued");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn where_checks_cannot_be_read_the_rest_is_current_and_only_a_person_can_merge() {
    let desk = Desk::github().await.unwrap();
    desk.set(&["--no-checks"]).await;
    let (hub, (work, head)) = (hub(&desk), desk.opened("echo work > work.txt").await);
    hub.world().checks_forbidden = true;
    hub.world().pull(1).title = "Theirs".into();
    let seen = work.call("pr_workspace", json!({})).await;
    assert_eq!(seen["pullRequest"]["title"], "Theirs");
    assert_has(&seen["warnings"].to_string(), "a classic token");
    work.cannot_merge(&head, "forge_not_connected").await;
    let anyway = ["task", "merge", &work.task.id, "--anyway", "--head", &head];
    assert_eq!(desk.shop.rivetd.json(&anyway).await["merged"], true);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn half_an_update_and_a_rate_limit_are_reported_and_can_be_retried() {
    let desk = Desk::github().await.unwrap();
    let (hub, mut work) = (hub(&desk), desk.drafted("echo work > work.txt").await);

    // A person opens the pull request on the web.
    work.act("commit-push").await;
    let (branch, base, title) = (work.task.branch.clone(), "main".into(), "By hand".into());
    hub.world().pulls.push(Pull { branch, base, title, ..Pull::default() });
    let pull = work.workspace().await["pullRequest"].take();
    assert_eq!(pull["title"], "By hand");

    work.save(json!({ "isDraft": true })).await;
    hub.world().graphql_error = Some("Drafts are not supported".into());
    let update = work.update(&pull["metadataRevision"]);
    assert_has(&work.refused("update_pr", update.clone(), "forge_refused").await, "Drafts are not supported");
    assert_eq!(
        [&work.pull().await["title"], &work.pull().await["isDraft"]],
        [&json!("Add things"), &json!(false)]
    );
    hub.world().graphql_error = None;
    assert_eq!(work.call("update_pr", update).await["pullRequest"]["isDraft"], true);

    let (head, before) = (desk.tip(&work.task.branch), hub.world().traffic.len());
    hub.world().rate_limited = Some(3000);
    for _ in 0..3 {
        work.cannot_merge(&head, "upstream_rate_limited").await;
    }
    let seen = work.call("pr_workspace", json!({})).await;
    assert_eq!(
        [&seen["warnings"][0]["code"], &seen["pullRequest"]["state"]],
        ["upstream_rate_limited", "open"]
    );
    let sent = hub.world().traffic.len() - before;
    assert_eq!(sent, 1, "nothing is sent while the forge says to wait");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_look_in_the_middle_of_an_update_records_no_half_of_it() {
    let desk = Desk::github().await.unwrap();
    let (mut work, _) = desk.opened("echo work > work.txt").await;
    let before = work.pull().await;
    work.save(json!({ "title": "Better", "isDraft": true })).await;

    // The title has changed by the time of this request, which changes the draft state.
    desk.relay().arm(testkit::forges::Fault::Delay, "POST", "/graphql");
    let look = async {
        desk.relay().until_struck().await;
        let seen = work.call("pr_workspace", json!({})).await;
        desk.relay().release();
        seen
    };
    let (updated, seen) =
        tokio::join!(work.call("update_pr", work.update(&before["metadataRevision"])), look);
    assert_eq!(seen["pullRequest"]["title"], before["title"]);
    assert_eq!(updated["pullRequest"]["metadataRevision"], 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn credentials_serve_only_their_own_organisation() {
    let mut desk = Desk::github().await.unwrap();
    let work = desk.drafted("echo work > work.txt").await;
    let source = format!("{}/owner/shop.git", desk.relay().url());
    let rivetd = &desk.shop.rivetd;
    rivetd.json(&["org", "create", "rival"]).await;
    assert_has(
        &rivetd.fails(&["--org", "rival", "repo", "add", &source, "--forge", "github"]).await,
        "password",
    );

    let entry = format!(
        "[[forges]]\nkind = 'github'\norg = 'rival'\ntoken = '{TOKEN}'\nurl = '{}'",
        desk.relay().url()
    );
    desk.restart_with(&entry).await;
    assert_eq!(work.client.call("list_repos", json!({})).await["repos"][0]["connected"], false);
    work.cannot("create", "forge_not_connected").await;
    assert_eq!(work.status(), "?? work.txt", "nothing was committed for it");

    let url = desk.relay().url().into();
    desk.shop
        .rivetd
        .env
        .extend([("RIVETD_GITHUB_URL".into(), url), ("RIVETD_GITHUB_TOKEN".into(), TOKEN.into())]);
    desk.restart_with("").await;
    work.act("create").await;

    let rivetd = &mut desk.shop.rivetd;
    rivetd.stop();
    rivetd.configure("[[forges]]\nkind = 'github'\ntoken = { env = 'NOT_SET' }");
    assert_has(&rivetd.fails(&["serve", "--listen", "127.0.0.1:0"]).await, "$NOT_SET is not set");
    let unknown_forge = rivetd.fails(&["--org", "rival", "repo", "add", &source]).await;
    assert!(
        unknown_forge.contains("$NOT_SET is not set") && unknown_forge.contains("--forge"),
        "{unknown_forge}"
    );
}

#[test]
fn the_schemas_catch_what_github_would_not_take_or_send() {
    let pulls = "/api/v3/repos/o/r/pulls";
    let graphql = json!({ "query": "mutation { markReady(input: {}) { id } }" });
    let traffic = [
        json!({ "method": "PATCH", "uri": format!("{pulls}/1"), "request": { "draft": true }, "status": 404, "reply": {} }),
        json!({ "method": "PUT", "uri": format!("{pulls}/1/merge"), "request": { "merge_method": "x" }, "status": 200, "reply": {} }),
        json!({ "method": "GET", "uri": format!("{pulls}?branch=x"), "request": null, "status": 200, "reply": [] }),
        json!({ "method": "GET", "uri": format!("{pulls}/1/checks"), "request": null, "status": 200, "reply": [] }),
        json!({ "method": "POST", "uri": "/api/graphql", "request": graphql, "status": 200, "reply": {} }),
    ];
    let Some(faults) = Github::faults(&traffic) else { return };
    for words in [
        "no field draft",
        "merge_method",
        "required property",
        "no parameter branch",
        "no such operation",
        "markReady",
    ] {
        assert_has(&faults.join("\n"), words);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_console_shows_what_an_update_would_replace_and_why_an_action_failed() {
    let desk = Desk::github().await.unwrap();
    let owner = testkit::console::Visitor::signed_in(&desk.shop.rivetd, &[]).await;
    let (hub, (mut work, _)) = (hub(&desk), desk.opened("echo work > work.txt").await);
    let path = format!("/tasks/{}/pull-request", work.task.id);
    assert!(!owner.get(&path).await.html.contains("replaces what it says"));
    hub.world().pull(1).body = "A colleague's words".into();
    assert_eq!(owner.get(&path).await.between("Description:<pre>", "<"), "A colleague's words");

    desk.colleague_pushes(&work.task.branch, &[("theirs", "1")]);
    work.follow_up("echo more > work.txt").await;
    work.prepare(json!({})).await;
    work.cannot("commit-push", "push_rejected").await;
    assert_has(&owner.get(&path).await.html, "has commits that this task lacks");
}
