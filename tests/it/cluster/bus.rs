//! What NATS carries, keeps and refuses.

use bus::{EventStream, Nats, Uplink, WorkerToken};
use domain::{Code, bus::GetAgenda};
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};
use testkit::{cluster::Cluster, eventually, nats};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{metric, published, stored};

fn token(registered: &Value) -> WorkerToken {
    registered["token"].as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn the_permissions_from_register_keep_a_worker_to_its_own_subjects() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let client = cluster.add_gateway("").await;
    cluster.add_worker("", &[]).await;
    let (other, neighbour) = (token(&cluster.workers[0].registered), cluster.register(&[]).await);
    let config = bus::Config { url: Some(cluster.nats.address.clone()), ..Default::default() };
    let nats = Nats::connect(&config, Some(&token(&neighbour))).await.unwrap();

    let mut wakes = nats.wakes(other.address).await.unwrap().boxed();
    let answer = |_| async { Ok(json!("from the wrong worker")) };
    tokio::spawn(nats.answer(other.address, CancellationToken::new(), answer).await.unwrap());
    tokio::spawn(nats.serve(CancellationToken::new(), |_, _| async { Ok(Value::Null) }).await.unwrap());
    let as_other = Uplink::new(&nats, other.clone(), Uuid::nil());
    let (called, events) = tokio::join!(as_other.call(GetAgenda {}.into()), EventStream::open(&nats));
    assert!(called.unwrap_err().code == Code::Unavailable && events.is_err());
    let (org, worker) = (other.address.org, other.address.worker);
    for refused in [
        format!("Subject \"rivetd.down.{org}.{worker}.wake\""),
        format!("Subject \"rivetd.down.{org}.{worker}.open\""),
        format!("Subject \"rivetd.up.{org}.{worker}.open\""),
        "Subject \"rivetd.up.*.*.open\"".into(),
        "Subject \"$JS.API.STREAM.INFO.RIVETD_EVENTS\"".into(),
    ] {
        cluster.nats.until_logged(&refused, 1).await;
    }

    let task = cluster.create_task(&client, json!({}), "echo mine > file").await;
    client.until(&task, "done").await;
    let file =
        Cluster::once_reachable(&client, "read_file", json!({ "worktreeId": task.id, "path": "file" })).await;
    assert_eq!(file["content"], "mine\n");
    while let Some(wake) = wakes.next().now_or_never() {
        assert_eq!(wake, Some(None), "it heard of another worker's task");
    }
}

#[tokio::test]
async fn a_worker_needs_its_nats_user_and_the_right_token_even_with_a_gateways_login() {
    let Some(mut cluster) = Cluster::new().await else { return };
    cluster.add_gateway("").await;
    let registered = cluster.operator.json(&["worker", "register", "build-1"]).await;
    let mut worker = cluster.worker("", &registered);
    assert!(
        worker.rivetd.fails(&["worker", "run"]).await.contains("Add the user that `rivetd worker register`")
    );

    let mistyped = WorkerToken::new("rvw_mistyped", token(&registered).address);
    worker.rivetd.env.insert("RIVETD_WORKER_TOKEN".into(), mistyped.reveal().into());
    let url = nats::Server::gateway_url(&cluster.nats.address);
    assert!(worker.rivetd.fails(&["worker", "run", "--nats-url", &url]).await.contains("token is not known"));

    let wrong = url.replace(nats::LOGIN.1, "hunter2");
    let refusal = cluster
        .operator
        .fails(&["serve", "--listen", "127.0.0.1:0", "--no-worker", "--nats-url", &wrong])
        .await;
    assert!(refusal.contains("refused these credentials") && !refusal.contains("hunter2"), "{refusal}");
}

#[tokio::test]
async fn events_are_published_once_in_order_without_text_through_a_lost_gateway_and_a_lost_directory() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let first = cluster.add_gateway("").await;
    cluster.add_worker("", &[]).await;
    let task = cluster.create_task(&first, json!({}), "say confidential").await;
    first.until(&task, "done").await;
    let assert_published = async |cluster: &Cluster| {
        let log = cluster.operator.events().await;
        let essence = |event: &Value| {
            ["position", "stream", "revision", "id", "type", "metadata", "data"]
                .map(|field| event[field].clone())
        };
        let events = published(&cluster.nats, &log).await;
        assert_eq!(Vec::from_iter(events.iter().map(essence)), Vec::from_iter(log.iter().map(essence)));
    };
    assert_published(&cluster).await;

    let (events, wakes) =
        (stored(&cluster.nats, "RIVETD_EVENTS").await, stored(&cluster.nats, "RIVETD_WAKES").await);
    let org = token(&cluster.workers[0].registered).address.org;
    assert!(
        events.iter().any(|event| event.subject.as_str() == format!("rivetd.events.{org}.task.TaskCreated"))
    );
    assert_eq!(
        events[0].headers.as_ref().unwrap().get("Nats-Msg-Id").unwrap().as_str(),
        format!("{org}.1.1")
    );
    assert_eq!(wakes[0].payload, task.id);
    let kept = format!("{events:?}{wakes:?}");
    assert!(["confidential", "rvw_", "rvp_", "@"].iter().all(|secret| !kept.contains(secret)), "{kept}");

    // The first gateway is the one that relays.
    let second = cluster.add_gateway("").await;
    cluster.gateways[0].rivetd.kill();
    second.send(&task, "say more").await;
    second.until(&task, "done").await;
    assert_published(&cluster).await;

    cluster.nats.wipe();
    second.send(&task, "say ' unheard'").await;
    let behind = async || {
        metric(&cluster.gateways[1].rivetd, "rivetd_outbox_lag_events").await.filter(|lag| *lag > 0.0)
    };
    eventually("the lag shows", behind).await;
    cluster.nats.start().await;
    second.until_said(&task, "confidentialmore unheard").await;
    assert_published(&cluster).await;
}

#[tokio::test]
async fn gateways_and_workers_wait_for_nats_and_use_tls_with_client_certificates() {
    let Some(mut cluster) = Cluster::new().await else { return };
    let registered = cluster.register(&[]).await;
    cluster.nats.kill();
    let [cert, key] = cluster.nats.require_tls();
    let config = format!("nats = {{ ca_file = {cert:?}, cert_file = {cert:?}, key_file = {key:?} }}");
    let client = cluster.add_gateway(&config).await;
    assert_eq!(metric(&cluster.gateways[0].rivetd, "rivetd_nats_up").await, Some(0.0));

    let mut worker = cluster.worker(&config, &registered);
    tokio::join!(worker.rivetd.start_worker(), cluster.nats.start());
    client.until(&cluster.create_task(&client, json!({}), "say hello").await, "done").await;
    let refusal = cluster.worker("", &registered).rivetd.fails(&["worker", "run"]).await;
    assert!(refusal.contains("cannot connect to NATS") && refusal.contains("certificate"), "{refusal}");
}
