use futures::future::join_all;
use serde_json::json;
use testkit::Scenario;

#[tokio::test]
async fn a_token_gets_120_calls_a_minute_and_no_more() {
    let shop = Scenario::with("limits.calls_per_minute = 120", &[]).await;
    let notification = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    assert_eq!(shop.client.request("", json!({})).json(&notification).send().await.unwrap().status(), 202);

    let calls =
        (0..150).map(|_| shop.client.request("tools/call", json!({ "name": "rivets_whoami" })).send());
    let (served, refused): (Vec<_>, Vec<_>) =
        join_all(calls).await.into_iter().flatten().partition(|reply| reply.status() == 200);
    assert_eq!((served.len(), refused.len()), (120, 30));
    for reply in refused {
        assert_eq!(reply.status(), 429);
        assert!((1..=60).contains(&reply.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap()));
    }
    shop.rivetd.client(&[]).await.call("whoami", json!({})).await;
}

#[tokio::test]
async fn the_creation_limit_is_exact_per_member_and_a_replay_costs_nothing() {
    let mut shop = Scenario::with("limits.task_creations_per_hour = 3", &[]).await;
    let repo = shop.repo.clone();
    let create = |id: usize| json!({ "repoId": repo, "prompt": "hello", "clientRequestId": id.to_string() });
    for _ in 0..3 {
        shop.client.call("create_task", create(0)).await;
    }
    let second_token = shop.rivetd.client(&[]).await;
    let raced = join_all((1..9).map(|id| second_token.try_call("create_task", create(id)))).await;
    assert_eq!(raced.iter().filter(|reply| reply.is_ok()).count(), 2);

    shop.rivetd.stop();
    shop.rivetd.start().await;
    shop.client.refused("create_task", create(9), "create_rate_limited").await;
    assert_eq!(shop.client.call("create_task", create(0)).await["replayed"], true);

    shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
    let other = shop.rivetd.client(&["--user", "dev@example.com"]).await;
    assert_eq!(
        other.call("create_task", create(0)).await["replayed"],
        false,
        "request ids are each member's own"
    );
    shop.rivetd.json(&["task", "run", "a person is not counted"]).await;
}

#[tokio::test]
async fn a_result_that_cannot_be_paged_is_refused_past_60_kb() {
    let shop = Scenario::start().await;
    let labels: Vec<_> = (0..1300).map(|number| format!("{number:048}")).collect();
    let args: Vec<_> =
        ["worker", "label", "local"].into_iter().chain(labels.iter().map(String::as_str)).collect();
    shop.rivetd.json(&args).await;
    shop.client.refused("list_workers", json!({}), "result_too_large").await;
}
