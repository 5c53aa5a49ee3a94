//! A session that dies is started again by whoever started it.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use testkit::agents::AgentKind;
use testkit::model::{Model, Step, script};
use testkit::{Scenario, eventually};

use super::desk::*;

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

fn start_agent(name: &str, steps: impl IntoIterator<Item = Step>) -> String {
    script([Step::call("StartAgent", json!({"name": name, "prompt": script(steps)}))])
}

#[tokio::test]
async fn an_agent_supervises_the_session_that_it_started_which_outlives_its_turn() {
    let model = Model::start();
    let desk = Desk::configured(&AgentKind::Builtin.set_up(&model).unwrap().config());
    let mut parent = desk.talk(&["--rpc"]);
    parent.say(&start_agent("helper", [Step::run("ls")])).await;
    assert_eq!(parent.turn().await.1["outcome"], "done");
    eventually("its prompt waits for a person", async || {
        desk.attach("helper").await.1["pending"].get(0).cloned()
    })
    .await;

    let first = successor(&desk, "helper", 0).await;
    signal(first, Signal::KILL);
    successor(&desk, "helper", first).await;
    assert_eq!(desk.attach("helper").await.1["pending"], json!([]));
}

#[tokio::test]
async fn a_tasks_agent_starts_none_that_would_go_on_editing_after_its_turn() {
    let model = Model::start();
    let shop = Scenario::with(&AgentKind::Builtin.set_up(&model).unwrap().config(), &[]).await;
    let prompt = start_agent("helper", [Step::write("late.txt", "work")]);
    let task = shop.rivetd.json(&["task", "run", "--provider", "builtin", &prompt]).await.into();
    shop.client.until(&task, "done").await;
    assert_eq!(model.requests()[0].tools(), ["Read", "Write", "Edit", "Grep", "Glob", "Bash"]);
    assert!(model.saw("cannot start others"), "calling it anyway is refused");
}
