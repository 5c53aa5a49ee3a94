use serde_json::json;
use testkit::{
    Scenario,
    console::{Page, Visitor},
    unique,
};

async fn signed_in(repo_args: &[&str]) -> (Scenario, Visitor) {
    let shop = Scenario::with("", repo_args).await;
    let owner = Visitor::signed_in(&shop.rivetd, &[]).await;
    (shop, owner)
}

/// Sends the draft's form as it was on `opened`, with a title and a body.
async fn edit(visitor: &Visitor, path: &str, opened: &Page, action: &str, [title, body]: [&str; 2]) -> Page {
    let [revision, before, request] = ["revision", "before", "request"].map(|name| opened.field(name));
    let fields = [
        ("do", action),
        ("revision", &revision),
        ("before", &before),
        ("request", &request),
        ("title", title),
        ("body", body),
        ("base", "main"),
    ];
    visitor.post(path, &fields).await
}

#[tokio::test]
async fn two_people_editing_one_draft_lose_no_text() {
    let (shop, owner) = signed_in(&[]).await;
    let task = shop.run_task("echo work > file.txt").await;
    let path = format!("/tasks/{}/pull-request", task.id);
    let saved = async || {
        let draft = shop.client.call("pr_workspace", json!({ "worktreeId": task.id })).await["draft"].clone();
        json!([draft["title"], draft["body"]])
    };

    let opened = owner.get(&path).await;
    assert_eq!(edit(&owner, &path, &opened, "save", ["First title", ""]).await.status, 303);
    assert_eq!(edit(&owner, &path, &opened, "save", ["", "One\r\ntwo"]).await.status, 303);
    assert_eq!(saved().await, json!(["First title", "One\ntwo"]));

    let clash = edit(&owner, &path, &opened, "create", ["Other title", ""]).await;
    assert_eq!(
        [clash.field("title"), clash.between("as they saved it:<pre>", "<")],
        ["Other title", "First title"]
    );
    assert_eq!(saved().await, json!(["First title", "One\ntwo"]));
    assert_eq!(shop.client.task(&task).await.get("pullRequest"), None);
    assert_eq!(edit(&owner, &path, &clash, "save", ["Both titles", "One\ntwo"]).await.status, 303);
    assert_eq!(saved().await, json!(["Both titles", "One\ntwo"]));
}

#[tokio::test]
async fn a_form_whose_action_failed_can_be_sent_again() {
    let (shop, owner) = signed_in(&[]).await;
    let task = shop.run_task("true").await;
    let path = format!("/tasks/{}/pull-request", task.id);
    let opened = owner.get(&path).await;
    assert_eq!(
        edit(&owner, &path, &opened, "create", ["Work", ""]).await.status,
        409,
        "there is no work yet"
    );

    shop.client.send(&task, "echo work > file.txt").await;
    shop.client.until(&task, "done").await;
    assert_eq!(edit(&owner, &path, &opened, "create", ["Work", ""]).await.status, 303);
    assert_eq!(shop.client.task(&task).await["pullRequest"]["title"], "Work");
}

#[tokio::test]
async fn merging_anyway_needs_the_reviewed_head_and_is_recorded() {
    let (shop, owner) = signed_in(&["--check", "false"]).await;
    let task = shop.run_task("echo work > file.txt").await;
    let (path, merge) = (format!("/tasks/{}/pull-request", task.id), format!("/tasks/{}/merge", task.id));
    assert_eq!(edit(&owner, &path, &owner.get(&path).await, "create", ["Work", ""]).await.status, 303);
    let head = owner.get(&path).await.field("head");

    let press = async |button: &str, head: &str| {
        owner.post(&merge, &[("do", button), ("head", head), ("method", "squash")]).await.status
    };
    assert_eq!(
        [press("merge", &head).await, press("anyway", &"a".repeat(40)).await, press("anyway", &head).await],
        [409, 409, 303]
    );
    assert_eq!(shop.checkout.git(&["show", "main:file.txt"]), "work");
    let events = shop.rivetd.events().await;
    let asked: Vec<_> = events.iter().filter(|event| event["type"] == "MergeRequested").collect();
    assert_eq!(
        json!([asked.len(), asked[0]["data"]["anyway"], asked[0]["metadata"]["via"]]),
        json!([1, true, "console"])
    );
}

#[tokio::test]
async fn long_transcripts_and_diffs_come_in_pages() {
    let (shop, owner) = signed_in(&[]).await;
    let task = shop
        .run_task("for n in {100..399}; do info line-$n; done; for n in {10..69}; do seq 500 > file-$n; done")
        .await;
    let home = format!("/tasks/{}", task.id);
    let shows = async |path: &str, words: [&str; 2]| {
        let page = owner.get(&format!("{home}{path}")).await;
        words.map(|word| page.html.contains(word))
    };
    assert_eq!(shows("", ["line-100", "line-399"]).await, [false, true]);
    assert_eq!(shows("?from=1", ["line-100", "line-399"]).await, [true, false]);
    assert_eq!(shows("/changes", ["file-34", "file-35"]).await, [true, false]);
    assert_eq!(shows("/changes?skip=50", ["file-69", "+500</td>"]).await, [true, false]);
    assert_eq!(shows("/changes?path=file-69", ["file-68", "+500</td>"]).await, [false, true]);
}

#[tokio::test]
async fn a_task_is_forked_from_a_turn_once_however_often_the_form_is_sent() {
    let (shop, owner) = signed_in(&[]).await;
    let task = shop.run_task("echo one > file.txt").await;
    let (path, request) = (format!("/tasks/{}/fork", task.id), unique());
    let fields = [("turn", "1"), ("request", &request), ("prompt", "say forked")];
    let (first, second) = (owner.post(&path, &fields).await, owner.post(&path, &fields).await);
    assert_eq!(first.headers["location"], second.headers["location"]);
    assert!(owner.get(first.headers["location"].to_str().unwrap()).await.html.contains("Forked at turn 1"));
}

#[tokio::test]
async fn owners_manage_repositories_but_never_name_a_path_or_a_credential() {
    let (shop, owner) = signed_in(&[]).await;
    let add = async |url: &str| owner.post("/settings/repositories", &[("url", url)]).await.status;
    for refused in ["/etc", "file:///etc", "ext::sh -c id", "https://me:secret@git.example.com/a"] {
        assert!([400, 403].contains(&add(refused).await), "{refused}");
    }
    assert_eq!(add(" https://git.example.com/team/blog.git ").await, 303);

    let member = shop.rivetd.json(&["member", "add", "dev@example.com"]).await["id"].clone();
    let fields = [("do", "save-access"), ("restricted", "yes"), ("granted", member.as_str().unwrap())];
    assert_eq!(owner.post(&format!("/settings/repositories/{}", shop.repo), &fields).await.status, 303);
    let repos = shop.rivetd.json(&["repo", "list"]).await["repos"].clone();
    assert_eq!(
        json!([repos[0]["restricted"], repos[0]["granted"], repos[1]["name"]]),
        json!([true, [member], "blog"])
    );

    assert_eq!(owner.post("/audit", &[]).await.status, 303);
    assert!(owner.get("/audit").await.html.contains(">Intact<"));
}
