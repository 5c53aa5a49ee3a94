use serde_json::json;
use testkit::{Client, Scenario};

async fn status(client: &Client) -> u16 {
    client.request("ping", json!({})).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn without_a_good_token_the_answer_is_401() {
    let shop = Scenario::start().await;
    let anonymous = shop.client.http.post(&shop.client.url).json(&json!({})).send().await.unwrap();
    assert_eq!(anonymous.status(), 401);
    assert_eq!(anonymous.headers()["www-authenticate"], "Bearer");
    assert_eq!(status(&Client::new(&shop.rivetd.url, "rvp_guess")).await, 401);

    let sloppy = shop
        .client
        .http
        .post(&shop.client.url)
        .header("authorization", format!("bearer  {} ", shop.client.token));
    assert_eq!(
        sloppy.json(&json!({ "jsonrpc": "2.0", "id": 0, "method": "ping" })).send().await.unwrap().status(),
        200
    );
}

#[tokio::test]
async fn revocation_suspension_and_removal_hold_on_the_very_next_request() {
    let Scenario { rivetd, client, .. } = Scenario::start().await;
    let id = client.call("whoami", json!({})).await["token"]["id"].clone();
    rivetd.json(&["token", "revoke", id.as_str().unwrap()]).await;
    assert_eq!(status(&client).await, 401);
    assert_eq!(rivetd.json(&["token", "list"]).await["tokens"], json!([]));

    rivetd.json(&["member", "add", "dev@example.com"]).await;
    let member = rivetd.client(&["--user", "Dev@Example.com"]).await;
    for (change, expected) in [("suspend", 403), ("resume", 200), ("remove", 403), ("add", 403)] {
        rivetd.json(&["member", change, "dev@example.com"]).await;
        assert_eq!(status(&member).await, expected, "after {change}");
    }
    assert_eq!(rivetd.json(&["token", "list"]).await["tokens"], json!([]), "it can never work again");
}

#[tokio::test]
async fn a_token_shows_the_tools_of_its_scopes_and_is_stored_only_as_a_hash() {
    let shop = Scenario::start().await;
    let usual = shop.rivetd.client(&[]).await;
    assert_eq!(
        usual.call("whoami", json!({})).await["token"]["scopes"],
        json!(["tasks:read", "tasks:write"])
    );
    let names = usual.tool_names().await;
    assert!(
        names.contains(&"rivets_create_task".into()) && !names.contains(&"rivets_merge_pull_request".into())
    );
    let forker = shop.rivetd.client(&["--scope", "git:write"]).await.tool_names().await;
    assert!(forker.contains(&"rivets_whoami".into()) && !forker.contains(&"rivets_get_task".into()));

    assert!(usual.token.starts_with("rvp_"));
    let mut found = std::process::Command::new("grep");
    found.args(["-rlF", &usual.token[4..]]).arg(shop.rivetd.root());
    assert_eq!(testkit::Ran::of(found).await.stdout, "");
    assert!(!json!(shop.rivetd.events().await).to_string().contains(&usual.token[4..]));
}

#[tokio::test]
async fn a_revocation_ends_a_wait_without_giving_it_what_comes_after() {
    let shop = Scenario::start().await;
    let task = shop.create_task("say ready; hang").await;
    shop.client.until_said(&task, "ready").await;
    let leaked = shop.rivetd.client(&[]).await;
    let id = leaked.call("whoami", json!({})).await["token"]["id"].clone();

    let arguments = json!({ "name": "rivets_get_task_output", "arguments": { "worktreeId": task.id, "afterSeq": 2, "waitSeconds": 50 } });
    let waiting = tokio::spawn(leaked.request("tools/call", arguments).send());
    shop.rivetd.json(&["token", "revoke", id.as_str().unwrap()]).await;
    shop.client.send(&task, "the new secret").await;
    let reply = waiting.await.unwrap().unwrap().text().await.unwrap();
    assert!(reply.contains("unauthenticated") && !reply.contains("secret"), "{reply}");
}
