//! More clients than the server has room for.

use futures::{StreamExt, stream::FuturesUnordered};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use testkit::Rivetd;
use tokio::net::TcpStream;

use super::{assert_has, shop_on, wrapper};

#[tokio::test]
async fn past_1024_calls_a_further_one_is_told_to_try_again_and_has_no_effect() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let shop = crate::history::sqlite_shop().await;
    let task = shop.run_task("say Done.").await;
    // Writes wait for as long as another process holds the file.
    let other = rusqlite::Connection::open(shop.rivetd.data().join("rivetd.db")).unwrap();
    other.busy_timeout(testkit::PATIENCE).and_then(|()| other.execute_batch("BEGIN IMMEDIATE")).unwrap();

    let draft = json!({ "worktreeId": task.id, "expectedRevision": 0, "title": "One of many" });
    let save = || shop.client.try_call("save_pr_draft", draft.clone());
    let mut calls: FuturesUnordered<_> = (0..1024 + 6).map(|_| save()).collect();
    for _ in 0..6 {
        let refusal = calls.next().await.unwrap().unwrap_err();
        assert_eq!(refusal["code"], "unavailable");
        assert_has(refusal["hint"].as_str().unwrap(), "try again");
    }
    assert_eq!(shop.client.text(&task, "assistant").await, "Done.");

    drop(other);
    let (saved, lost): (Vec<_>, Vec<_>) =
        calls.collect::<Vec<_>>().await.into_iter().partition(Result::is_ok);
    assert_eq!(saved.len(), 1);
    assert!(lost.iter().all(|lost| lost.as_ref().unwrap_err()["code"] == "revision_conflict"), "{lost:?}");
}

#[tokio::test]
async fn idle_connections_cannot_take_the_descriptors_that_a_task_needs() {
    let program = wrapper(r#"ulimit -n 300; exec "$RIVETD" "$@""#);
    let shop = shop_on(Rivetd::at(&program)).await;
    shop.client.call("whoami", json!({})).await;
    let mut idle = vec![];
    for _ in 0..290 {
        idle.push(TcpStream::connect(shop.rivetd.url.trim_start_matches("http://")).await.unwrap());
    }
    shop.run_task("echo one > one.txt").await;
    assert!(!shop.rivetd.log().contains("open files"), "{}", shop.rivetd.log());
}
