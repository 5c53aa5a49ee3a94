//! Metrics, logs and the KurrentDB copy, none of which needs a second machine.

use serde_json::{Value, json};
use testkit::{Checkout, Rivetd, Scenario, eventually, kurrentdb::KurrentDb};

use super::{get, metric};

#[tokio::test]
async fn metrics_count_calls_commits_and_runs_and_name_nobody() {
    let shop = Scenario::start().await;
    let task = shop.create_task("Confidential\n#!\nawait_file never").await;
    shop.client.until(&task, "running").await;
    shop.client.refused("get_task", json!({ "worktreeId": "wt_confidential" }), "not_found").await;
    shop.client.rpc("tools/call", json!({ "name": "confidential" })).await;
    testkit::Client::new(&shop.rivetd.url, "rvp_confidential")
        .request("ping", json!({}))
        .send()
        .await
        .unwrap();

    for series in [
        r#"rivetd_calls_total{code="ok",tool="rivets_create_task"}"#,
        r#"rivetd_calls_total{code="not_found",tool="rivets_get_task"}"#,
        r#"rivetd_call_seconds_count{tool="rivets_create_task"}"#,
        r#"rivetd_refused_requests_total{code="unauthenticated"}"#,
        r#"rivetd_runs{status="running"}"#,
        "rivetd_database_up",
    ] {
        assert_eq!(metric(&shop.rivetd, series).await, Some(1.0), "{series}");
    }
    assert!(metric(&shop.rivetd, "rivetd_append_batch_events_sum").await > Some(5.0));
    assert!(metric(&shop.rivetd, "rivetd_projection_lag_events").await.is_some());
    let (_, all) = get(format!("{}/metrics", shop.rivetd.url)).await;
    for private in ["onfidential", "org_", "wt_", "tok_", "worker_", "@", "/"] {
        assert!(!all.contains(private), "{private} is in {all}");
    }
}

#[tokio::test]
async fn one_correlation_id_is_in_the_reply_the_json_log_and_the_events() {
    let mut rivetd = Rivetd::default();
    rivetd.env.extend(
        [("RIVETD_LOG_FORMAT", "JSON"), ("RIVETD_LOG", "rivetd=debug")]
            .map(|(name, value)| (name.into(), value.into())),
    );
    let checkout = Checkout::new(rivetd.root().join("shop"));
    let mut shop = Scenario::on(rivetd, checkout, &[]).await;
    let arguments = json!({ "repoId": shop.repo, "prompt": "confidential", "clientRequestId": "1" });
    let request =
        shop.client.request("tools/call", json!({ "name": "rivets_create_task", "arguments": arguments }));
    let correlation =
        request.send().await.unwrap().headers()["x-correlation-id"].to_str().unwrap().to_owned();
    shop.rivetd.stop();

    let log = shop.rivetd.log();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let call = lines.iter().find(|line| line["span"]["correlation"] == correlation).expect(&log);
    assert_eq!([&call["span"]["tool"], &call["message"]], ["rivets_create_task", "answered"]);
    assert!(!log.contains("confidential") && !log.contains(&shop.client.token));
    let events = shop.rivetd.events().await;
    assert_eq!(
        events.iter().find(|event| event["type"] == "TaskCreated").unwrap()["metadata"]["correlation"],
        correlation
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn serve_copies_to_kurrentdb_behind_an_outage_and_with_text_only_when_asked() {
    use base64::prelude::*;

    let mut shop = Scenario::start().await;
    for with_text in [false, true] {
        let kurrentdb = KurrentDb::start().await;
        kurrentdb.contents().down = true;
        shop.rivetd.stop();
        let args = ["--kurrentdb-url", kurrentdb.url(), "--kurrentdb-copy-text"];
        shop.rivetd.start_with(&args[..2 + usize::from(with_text)]).await;
        let task = shop.run_task("say confidential").await;
        let behind =
            async || metric(&shop.rivetd, "rivetd_kurrentdb_lag_events").await.filter(|lag| *lag > 0.0);
        eventually("the lag shows", behind).await;
        kurrentdb.contents().down = false;

        let stream = format!("transcript-{}", task.id);
        let copied = eventually("the transcript is copied", async || {
            let mut events = kurrentdb.contents().events.clone();
            events.retain(|event| event.stream.ends_with(&stream));
            (events.len() == 3).then_some(events)
        });
        let copied = copied.await;
        assert_eq!(copied[0].message["metadata"]["type"], "MessageSent");
        let bytes = |field: &str| BASE64_STANDARD.decode(copied[0].message[field].as_str().unwrap()).unwrap();
        let held = String::from_utf8([bytes("data"), bytes("customMetadata")].concat()).unwrap();
        assert_eq!(held.contains("confidential"), with_text, "{held}");
    }
    shop.rivetd.stop();
    let refusal =
        shop.rivetd.fails(&["serve", "--listen", "127.0.0.1:0", "--kurrentdb-url", "admin:hunter2"]).await;
    assert!(refusal.contains("KurrentDB URL is not valid") && !refusal.contains("hunter2"), "{refusal}");
}
