//! Credentials: whose they are, where they come from, and where they never show.

use serde_json::{Value, json};
use testkit::{
    FIVE_SCOPES, Rivetd, Scenario,
    linear::{API_KEY, CLIENT_ID, CLIENT_SECRET, Linear, WEBHOOK_SECRET, World, sign},
};

use super::{Office, column};

async fn status(rivetd: &Rivetd, exit: i32) -> Value {
    let ran = rivetd.run(&["linear", "status", "--json"]).await;
    assert_eq!(ran.status, exit, "{ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

#[tokio::test]
async fn another_organisation_is_not_connected() {
    let office = Office::start().await;
    office.rivetd.json(&["org", "create", "rival"]).await;
    let outsider = office.rivetd.client(&[&["--org", "rival"][..], &FIVE_SCOPES].concat()).await;
    for (tool, arguments) in super::contract::calls(0) {
        outsider.refused(&format!("linear_{tool}"), arguments, "linear_not_connected").await;
    }
    assert_eq!(office.linear.take_requests(), [""; 0]);
    let delivery = sign(&json!({ "type": "Issue" }), WEBHOOK_SECRET, 0);
    assert_eq!(office.post("rival", delivery.clone()).await, office.post("nobody", delivery.clone()).await);
    assert_eq!(
        [office.post("rival", delivery.clone()).await.0, office.post("default", delivery).await.0],
        [401, 200]
    );
}

#[tokio::test]
async fn an_app_comments_as_itself_renews_its_token_and_leaks_no_secret() {
    let linear = Linear::start().await;
    linear.lock().world.add_issue("ENG", json!({ "title": "a" }));
    let config = format!(
        "[[linear]]\nurl = '{}'\nclient_id = '{CLIENT_ID}'\nclient_secret = '{CLIENT_SECRET}'",
        linear.url
    );
    let shop = Scenario::with(&config, &[]).await;
    let comment = async |body| {
        shop.client.call("linear_create_comment", json!({ "issueId": "ENG-1", "body": body })).await
    };
    futures::future::join_all(["a", "b"].map(&comment)).await;
    assert_eq!(linear.take_requests(), ["token", "CreateComment", "CreateComment"]);
    let revoked = linear.lock().tokens.remove(0);
    comment("c").await;
    assert_eq!(linear.take_requests(), ["CreateComment", "token", "CreateComment"]);
    let issue = shop.client.call("linear_get_issue", json!({ "id": "ENG-1" })).await;
    assert_eq!(column(&issue["comments"], "author"), [World::APP; 3]);

    let view = status(&shop.rivetd, 0).await;
    assert_eq!([&view["login"], &view["actsAs"], &view["workspace"]], ["oauth_app", World::APP, "Shop"]);
    let written = format!("{view} {} {}", json!(shop.rivetd.events().await), shop.rivetd.log());
    for secret in [CLIENT_SECRET, &revoked, &linear.lock().tokens[0]] {
        assert!(!written.contains(secret));
    }
}

#[tokio::test]
async fn credentials_come_from_the_environment_or_a_file_and_wrong_ones_are_not_repeated() {
    let (linear, mut rivetd) = (Linear::start().await, Rivetd::default());
    assert_eq!(status(&rivetd, 1).await["error"]["code"], "linear_not_connected");

    let file = rivetd.root().join("key");
    std::fs::write(&file, format!("\u{feff}{API_KEY}\r\n")).unwrap();
    rivetd.env.insert("RIVETD_LINEAR_URL".into(), linear.url.clone());
    rivetd.env.insert("RIVETD_LINEAR_API_KEY_FILE".into(), file.display().to_string());
    assert_eq!(status(&rivetd, 0).await["actsAs"], World::KEY_OWNER);

    rivetd.env.remove("RIVETD_LINEAR_API_KEY_FILE");
    for login in
        ["api_key = 'hunter2'".into(), format!("client_id = '{CLIENT_ID}'\nclient_secret = 'hunter2'")]
    {
        rivetd.configure(&format!("[[linear]]\n{login}"));
        let error = status(&rivetd, 1).await["error"].take();
        assert_eq!(error["code"], "linear_not_connected");
        assert!(error.to_string().contains("[secret]") && !error.to_string().contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_faulty_entry_stops_the_server_but_no_command_that_does_without_linear() {
    let (linear, mut rivetd) = (Linear::start().await, Rivetd::default());
    rivetd.env.insert("RIVETD_LINEAR_URL".into(), linear.url.clone());
    for (entry, words) in [
        ("client_id = 'a'", "either api_key"),
        ("api_key = { env = 'UNSET' }", "$UNSET is not set"),
        ("api_key = 'a'\ntasks.label = 'b'", "both repos"),
        ("api_key = 'a'\ntasks = { label = 'b', repos.ENG = 'c' }", "webhook_secret"),
        ("api_key = 'a'\n[[linear]]\norg = 'Default'\napi_key = 'b'", "more than one"),
    ] {
        rivetd.configure(&format!("[[linear]]\n{entry}"));
        let stderr = rivetd.fails(&["serve", "--listen", "127.0.0.1:0"]).await;
        assert!(stderr.contains(words), "{stderr}");
        rivetd.json(&["task", "list"]).await;
    }
}

#[tokio::test]
async fn relative_paths_in_the_configuration_start_from_its_folder() {
    let (linear, mut rivetd) = (Linear::start().await, Rivetd::default());
    rivetd.env.remove("RIVETD_DATABASE_URL");
    let entry = format!("[[linear]]\nurl = '{}'\napi_key = {{ file = 'linear.key' }}", linear.url);
    rivetd.configure(&format!("database_url = 'sqlite:other.db'\n{entry}"));
    std::fs::write(rivetd.data().join("linear.key"), API_KEY).unwrap();
    assert_eq!(status(&rivetd, 0).await["connected"], true);
    assert!(rivetd.data().join("other.db").exists());
}
