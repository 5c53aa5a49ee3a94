//! When a turn ends, however it ends, every process that it started is gone.

use agent::Outcome;
use rustix::process::Signal;

use super::desk::*;

/// Leaves its session, parent and environment behind, and ignores a polite signal.
const DAEMON: &str =
    r#"(setsid env -i /bin/sh -c 'trap "" TERM; echo $$ > pid; exec sleep 600' &); await_file pid"#;

#[tokio::test]
async fn a_turns_end_takes_its_daemons_but_not_the_provider_or_a_neighbour() {
    let (desk, neighbour) = (Desk::new(), Desk::new());
    let mut other = neighbour.talk(&["--rpc"]);
    other.say(&format!("{DAEMON}; sleep 600")).await;
    let theirs = neighbour.pid_in("pid").await;

    let mut talk = desk.talk(&["--rpc"]);
    talk.say(&format!("{DAEMON}; until [[ -s pid ]]; do :; done; say $$")).await;
    let (provider, outcome) = talk.turn().await;
    assert_eq!(outcome["outcome"], "done");
    assert!(!is_alive(desk.pid_in("pid").await) && is_alive(theirs));
    talk.say("say $$").await;
    assert_eq!(talk.turn().await.0, provider);

    other.stdin = None;
    signal(other.child.id().unwrap().into(), Signal::TERM);
    other.end().await;
    assert!(!is_alive(theirs));
}

#[tokio::test]
async fn cancel_leaves_nothing_even_if_the_provider_ignores_it() {
    for then in ["sleep 600", "hang"] {
        let desk = Desk::new();
        let (session, mut attachment) = desk.session(&desk.options("shell"), 0).await;
        send(&mut attachment, "a", &format!("{DAEMON}; {then}")).await;
        let pid = desk.pid_in("pid").await;
        session.cancel().await.unwrap();
        assert_eq!(outcome_of(&read_turn(&mut attachment).await).outcome, Outcome::Cancelled);
        assert!(!is_alive(pid));
        send(&mut attachment, "b", "say again").await;
        assert_eq!(text_of(&read_turn(&mut attachment).await), "again");
    }
}

#[tokio::test]
async fn cancel_leaves_nothing_after_the_session_itself_was_killed() {
    let desk = Desk::new();
    let (session, mut attachment) = desk.session(&desk.options("shell"), 0).await;
    send(&mut attachment, "a", &format!("{DAEMON}; sleep 600")).await;
    let pid = desk.pid_in("pid").await;
    drop(attachment);
    let host = session.record().unwrap().pid.unwrap().into();
    signal(host, Signal::KILL);
    testkit::eventually("the session is dead", async || (!is_alive(host)).then_some(())).await;
    assert!(is_alive(pid));
    session.cancel().await.unwrap();
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn silence_fails_a_turn_but_waiting_for_a_person_does_not() {
    let desk = Desk::with("max_silence_seconds = 8");
    let (mut silent, mut asking) = (desk.talk(&["--rpc"]), desk.talk(&["--rpc"]));
    asking.say("ask x && say allowed").await;
    asking.until("ask_user").await;
    silent.say("echo $BASHPID > pid; sleep 600").await;
    let (_, outcome) = silent.turn().await;
    assert!(
        outcome["outcome"] == "error"
            && outcome["message"].as_str().unwrap().contains("said nothing for 8 s")
    );
    assert!(!is_alive(desk.pid_in("pid").await));
    asking.send(r#"{"type":"permission","id":1,"allow":true}"#).await;
    assert_eq!(asking.turn().await.0, "allowed");
}

#[tokio::test]
async fn a_provider_that_died_between_turns_is_started_again() {
    let desk = Desk::new();
    let mut talk = desk.talk(&["--rpc"]);
    talk.say("say $$").await;
    let provider = talk.turn().await.0.parse().unwrap();
    signal(provider, Signal::KILL);
    testkit::eventually("it is dead", async || (!is_alive(provider)).then_some(())).await;
    talk.say("say back").await;
    assert_eq!(talk.turn().await.0, "back");
}
