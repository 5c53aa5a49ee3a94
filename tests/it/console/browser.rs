//! In real Chromium.

use serde_json::json;
use testkit::{Scenario, TaskRef, console::Visitor, needs, unique};

async fn visit(shop: &Scenario, (dir, chromium): (String, String), script: &str, args: &[&str]) {
    let link = shop.rivetd.json(&["member", "login-link"]).await;
    shop.node(&dir, script, &[&[&chromium, link["url"].as_str().unwrap()], args].concat()).await;
}

fn browser() -> Option<(String, String)> {
    needs("RIVETD_TEST_BROWSER").zip(needs("RIVETD_TEST_CHROMIUM"))
}

#[tokio::test]
async fn a_person_goes_from_a_token_and_a_prompt_to_a_merge() {
    let Some(browser) = browser() else { return };
    let shop = Scenario::with("", &["--check", "test -f greeting.txt"]).await;
    visit(&shop, browser, "prompt-to-merge.mts", &[]).await;
    assert_eq!(shop.checkout.git(&["show", "main:greeting.txt"]), "hello");
}

#[tokio::test]
async fn html_script_links_and_remote_images_stay_text() {
    let Some(browser) = browser() else { return };
    let shop = Scenario::start().await;
    let hostile = "<img src=x onerror=alert(1)> [a](javascript:alert(2)) ![b](http://127.0.0.1:9/b.png) </textarea><script>alert(3)</script>";
    let branch = "<img/src=x/onerror=alert(4)>";
    shop.checkout.git(&["branch", branch]);
    let prompt = format!(
        "{hostile}\n#!\nsay '{hostile}'; echo '{hostile}' > '<img src=x onerror=alert(5)>'; fail '{hostile}'"
    );
    let arguments =
        json!({ "repoId": shop.repo, "prompt": prompt, "baseBranch": branch, "clientRequestId": unique() });
    let task = TaskRef::from(shop.client.call("create_task", arguments).await);
    shop.client.until(&task, "failed").await;
    shop.client
        .call(
            "save_pr_draft",
            json!({ "worktreeId": task.id, "expectedRevision": 0, "title": hostile, "body": hostile }),
        )
        .await;
    shop.rivetd.json(&["token", "create", "--name", hostile]).await;
    let (owner, home) = (Visitor::signed_in(&shop.rivetd, &[]).await, format!("/tasks/{}", task.id));
    assert_eq!(owner.post(&format!("{home}/discussion"), &[("text", hostile)]).await.status, 303);
    testkit::eventually("it is indexed", async || {
        owner.get("/search?q=onerror").await.html.contains(&task.id).then_some(())
    })
    .await;

    let tabs = ["", "/changes", "/pull-request", "/discussion", "/history?at=999999"]
        .map(|tab| format!("{home}{tab}"));
    let pages: Vec<_> = tabs
        .iter()
        .map(String::as_str)
        .chain(["/", "/search?q=onerror", "/audit", "/settings/tokens"])
        .collect();
    visit(&shop, browser, "inert.mts", &pages).await;
}
