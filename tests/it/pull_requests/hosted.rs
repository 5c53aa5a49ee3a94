//! What others do on GitHub and Gitea.

use serde_json::{Value, json};
use testkit::{eventually, forges::Fault};

use super::desk::{Desk, Host, WEBHOOK_SECRET, assert_has};

super::on_forges!([github, gitea]: every_check_counts, what_people_do_on_the_forge_reaches_the_log);

async fn every_check_counts(desk: Desk) {
    desk.set(&["--no-checks"]).await;
    let (work, head) = desk.opened("echo work > work.txt").await;
    // GitHub lists the oldest first and Gitea the newest, so this one is on the last page of each.
    let failing = if desk.host.kind() == "github" { 104 } else { 0 };
    for number in 0..105 {
        desk.report(&head, &format!("job {number}"), if number == failing { "pending" } else { "success" })
            .await;
    }
    assert_has(&work.cannot_merge(&head, "checks_pending").await, &format!("job {failing}"));

    // It fails between the reading of the first page and of the second.
    let relay = desk.relay();
    relay.arm(Fault::Delay, "GET", "/status");
    let fail = async {
        relay.until_struck().await;
        relay.arm(Fault::Delay, "GET", "/status");
        relay.release();
        relay.until_struck().await;
        desk.report(&head, &format!("job {failing}"), "failure").await;
        relay.release();
    };
    assert_has(&tokio::join!(work.cannot_merge(&head, "checks_failing"), fail).0, &format!("job {failing}"));
    let seen = work.workspace().await;
    assert_eq!([&seen["totalChecks"], &seen["checks"][0]["state"]], [&json!(105), &json!("failure")]);
    desk.report(&head, &format!("job {failing}"), "success").await;

    match &desk.host {
        Host::Github(hub) => hub.world().protected = vec!["job 1".into(), "deploy".into()],
        Host::Gitea(gitea) => {
            let rule = json!({ "rule_name": "main", "enable_status_check": true, "status_check_contexts": ["job *", "deploy"] });
            gitea.call("POST", "branch_protections", rule).await;
        }
        _ => unreachable!(),
    }
    assert_eq!(
        work.cannot_merge(&head, "checks_missing").await,
        "these required checks have not reported: deploy"
    );
    desk.report(&head, "deploy", "success").await;
    work.merge(&head, "merge").await;
}

async fn retitle(desk: &Desk, number: u64, title: &str) {
    match &desk.host {
        Host::Github(hub) => hub.world().pull(number).title = title.into(),
        Host::Gitea(gitea) => {
            drop(gitea.call("PATCH", &format!("pulls/{number}"), json!({ "title": title })).await)
        }
        _ => unreachable!(),
    }
}

/// Returns the status with which the server takes a delivery about pull request 1.
async fn deliver(desk: &Desk, org: &str, secret: &str) -> u16 {
    let body =
        json!({ "repository": { "full_name": "owner/shop" }, "pull_request": { "number": 1 } }).to_string();
    let request = desk.shop.client.http.post(format!("{}/webhooks/forge/{org}", desk.shop.rivetd.url));
    let signature = testkit::forges::github::signature(secret, &body);
    request.header("X-Hub-Signature-256", signature).body(body).send().await.unwrap().status().as_u16()
}

async fn what_people_do_on_the_forge_reaches_the_log(mut desk: Desk) {
    let (mut work, head) = desk.opened("echo work > work.txt").await;

    // By webhook. Gitea sends its own.
    if let Host::Gitea(gitea) = &desk.host {
        let url = format!("{}/webhooks/forge/default", desk.shop.rivetd.url);
        let config = json!({ "url": url, "content_type": "json", "secret": WEBHOOK_SECRET });
        gitea
            .call(
                "POST",
                "hooks",
                json!({ "type": "gitea", "active": true, "events": ["pull_request"], "config": config }),
            )
            .await;
    }
    retitle(&desk, 1, "Theirs").await;
    desk.shop.rivetd.json(&["org", "create", "rival"]).await;
    desk.shop.rivetd.env.insert("RIVETD_ORG".into(), "default".into());
    for (org, secret) in [("default", "wrong"), ("rival", WEBHOOK_SECRET), ("nobody", WEBHOOK_SECRET)] {
        assert_eq!(deliver(&desk, org, secret).await, 401);
    }
    if desk.host.kind() == "github" {
        assert_eq!(deliver(&desk, "default", WEBHOOK_SECRET).await, 202);
    }
    let seen = work.until_pull("title", "Theirs").await;

    // An edit that we have not yet heard of is not overwritten.
    retitle(&desk, 1, "Theirs again").await;
    assert_has(
        &work.refused("update_pr", work.update(&seen["metadataRevision"]), "revision_conflict").await,
        "is 3",
    );

    // By polling.
    desk.restart_with("pull_requests.poll_seconds = 1").await;
    match &desk.host {
        Host::Github(hub) => {
            let said = [("APPROVED", ""), ("CHANGES_REQUESTED", "Not so."), ("COMMENTED", "Well?")];
            hub.world().pull(1).reviews =
                said.map(|(state, body)| ["reviewer", state, body].map(Into::into)).into();
        }
        Host::Gitea(gitea) => {
            for (verdict, body) in [("APPROVED", ""), ("REQUEST_CHANGES", "Not so."), ("COMMENT", "Well?")] {
                gitea.review(1, verdict, body).await;
            }
        }
        _ => unreachable!(),
    }
    desk.report(&head, "ci", "success").await;
    work.until_pull("checksState", "success").await;
    let review = &work.workspace().await["reviews"][0];
    assert_eq!(
        [&review["reviewer"], &review["state"], &review["body"]],
        ["reviewer", "changes_requested", "Not so."]
    );
    let before = desk.kinds("pull", &work).await;
    work.workspace().await;
    match &desk.host {
        Host::Github(hub) => hub.world().pull(1).closed_at = Some(head.clone()),
        Host::Gitea(gitea) => drop(gitea.call("PATCH", "pulls/1", json!({ "state": "closed" })).await),
        _ => unreachable!(),
    }
    work.until_pull("state", "closed").await;
    assert_eq!(
        desk.kinds("pull", &work).await[before.len()..],
        ["PullRequestClosed"],
        "only a change is an event"
    );
    work.cannot_merge(&head, "pull_request_closed").await;

    // The task opens another, and a person merges that.
    work.prepare(json!({})).await;
    assert_eq!(work.call("run_pr_action", work.action("create")).await["pullRequest"]["number"], 2);
    match &desk.host {
        Host::Github(hub) => drop(hub.world().merge(2, "squash")),
        Host::Gitea(gitea) => {
            let merge = json!({ "Do": "squash", "delete_branch_after_merge": true });
            eventually("Gitea merges", async || {
                gitea.try_call("POST", "pulls/2/merge", merge.clone()).await.ok()
            })
            .await;
        }
        _ => unreachable!(),
    }
    assert_eq!(work.until_pull("state", "merged").await["mergeSha"], desk.tip("main"));
    let merged = desk.events("pull", &work).await.pop().unwrap();
    assert_eq!([&merged["type"], &merged["metadata"]["user"]], [&json!("PullRequestMerged"), &Value::Null]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_pull_request_that_is_deleted_or_replaced_by_hand_does_not_hold_its_task() {
    let Some(desk) = Desk::gitea().await else { return };
    let (Host::Gitea(gitea), (mut work, _)) = (&desk.host, desk.opened("echo work > work.txt").await) else {
        unreachable!()
    };
    gitea.call("DELETE", "issues/1", Value::Null).await;
    assert_eq!(work.workspace().await["pullRequest"]["state"], "closed");

    gitea.call("POST", "branches", json!({ "new_branch_name": "develop" })).await;
    gitea
        .call("POST", "pulls", json!({ "head": work.task.branch, "base": "develop", "title": "Theirs" }))
        .await;
    assert_eq!(work.workspace().await["pullRequest"]["title"], "Theirs");

    gitea.call("DELETE", "issues/2", Value::Null).await;
    work.prepare(json!({})).await;
    assert_eq!(work.call("run_pr_action", work.action("create")).await["pullRequest"]["number"], 3);
}
