//! More clients than the server has room for.

use futures::{StreamExt, stream::FuturesUnordered};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use testkit::Rivetd;
use tokio::net::TcpStream;

use super::{assert_has, shop_on, wrapper};

fn allow_many_descriptors() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = current.map(|current| current.max(8192).min(maximum.unwrap_or(u64::MAX)));
    setrlimit(Resource::Nofile, Rlimit { current: wanted, maximum }).unwrap();
}

#[tokio::test]
async fn past_1024_calls_a_further_one_is_told_to_try_again_and_has_no_effect() {
    allow_many_descriptors();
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
    // On a slow machine, some give up on their turn.
    let mut codes = lost.iter().map(|lost| &lost.as_ref().unwrap_err()["code"]);
    assert!(codes.all(|code| code == "revision_conflict" || code == "unavailable"), "{lost:?}");
}

#[tokio::test]
async fn idle_connections_cannot_take_the_descriptors_that_a_task_needs() {
    allow_many_descriptors();
    let program = wrapper(r#"ulimit -n 500; exec "$RIVETD" "$@""#);
    let shop = shop_on(Rivetd::at(&program)).await;
    shop.client.call("whoami", json!({})).await;
    let mut idle = vec![];
    for _ in 0..490 {
        idle.push(TcpStream::connect(shop.rivetd.url.trim_start_matches("http://")).await.unwrap());
    }
    shop.run_task("echo one > one.txt").await;
    assert!(!shop.rivetd.log().contains("open files"), "{}", shop.rivetd.log());
}
