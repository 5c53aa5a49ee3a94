//! A session that dies is started again by whoever started it.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use testkit::eventually;

use super::desk::{Desk, Talk, signal};

async fn supervised(desk: &Desk) -> (Talk, Value) {
    let mut supervisor = desk.talk(&["detach", "s", "--supervise", "--json"]);
    let started = supervisor.next().await;
    (supervisor, started)
}

fn log(started: &Value) -> String {
    fs::read_to_string(started["log"].as_str().unwrap()).unwrap()
}

/// The process behind the session `name`, once it is another than `old`.
async fn successor(desk: &Desk, name: &str, old: u64) -> u64 {
    eventually("the session is back", async || {
        let listed = desk.agents().await;
        listed.as_array()?.iter().find(|session| session["name"] == name)?["pid"]
            .as_u64()
            .filter(|&pid| pid != old)
    })
    .await
}

#[tokio::test]
async fn three_restarts_with_growing_pauses_and_then_it_is_left_down() {
    let desk = Desk::new();
    let (supervisor, started) = supervised(&desk).await;
    let mut pid = started["pid"].as_u64().unwrap();
    for pause in [250, 1000, 5000] {
        let killed = Instant::now();
        signal(pid, Signal::KILL);
        pid = successor(&desk, "s", pid).await;
        assert!(killed.elapsed() >= Duration::from_millis(pause));
    }
    assert_eq!(desk.json(&["s", "-p", "say back"]).await["answer"], "back");
    signal(pid, Signal::KILL);
    assert_eq!(supervisor.end().await, Some(1));
    let log = log(&started);
    let lines: Vec<_> = log.lines().map(|line| line.rsplit("; ").next().unwrap()).collect();
    let expected = [
        "restart 1 of 3 after 250ms",
        "restart 2 of 3 after 1s",
        "restart 3 of 3 after 5s",
        "left down after 3 restarts",
    ];
    assert_eq!(lines, expected);
    assert_eq!(desk.agents().await[0]["running"], false);
}

#[tokio::test]
async fn a_normal_exit_is_never_restarted() {
    let desk = Desk::new();
    let (supervisor, started) = supervised(&desk).await;
    desk.json(&["stop", "s"]).await;
    assert_eq!(supervisor.end().await, Some(0));

    let (supervisor, _) = supervised(&desk).await;
    let (mut client, _) = desk.attach("s").await;
    client.send(r#"{"type":"shutdown"}"#).await;
    assert_eq!(supervisor.end().await, Some(0));
    assert_eq!(log(&started), "");
}

#[tokio::test]
async fn a_socket_that_was_taken_over_is_left_alone() {
    let desk = Desk::new();
    let (supervisor, started) = supervised(&desk).await;
    let (watching, first) = (supervisor.child.id().unwrap().into(), started["pid"].as_u64().unwrap());
    signal(watching, Signal::STOP);
    signal(first, Signal::KILL);
    let second = eventually("another takes over", async || {
        Some(desk.json(&["detach", "s"]).await).filter(|start| start["started"] == true)
    })
    .await;
    signal(watching, Signal::CONT);
    assert_eq!(supervisor.end().await, Some(0));
    assert!(log(&started).contains("not restarted"));
    assert_eq!(desk.agents().await[0]["pid"], second["pid"]);
}
