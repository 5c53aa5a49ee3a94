//! What the worker relies on: every line once, every message once, and no turn that runs for ever.

use std::path::Path;
use std::time::Duration;

use agent::session::{Attachment, Session};
use agent::{AgentEvent, Outcome, Prompt, PromptRef, Request};
use rustix::process::Signal;
use serde_json::json;

use super::desk::*;

async fn next_prompt(attachment: &mut Attachment) -> Prompt {
    let last = read_until(attachment, |event| matches!(event, AgentEvent::AskUser(_))).await.pop().unwrap();
    let AgentEvent::AskUser(prompt) = last.event else { panic!("no prompt came") };
    prompt
}

fn answer(prompt: &Prompt, allow: bool) -> Request {
    Request::Permission { id: PromptRef::Key(prompt.key.clone()), allow, always: false }
}

#[tokio::test]
async fn a_client_that_keeps_reconnecting_gets_every_line_once() {
    let desk = Desk::new();
    let (session, mut attachment) = desk.session(&desk.options("shell"), 0).await;
    send(&mut attachment, "m", "for n in {1..20}; do flood 5000; info $n; done").await;
    let mut entries = Vec::new();
    for _ in 0..20 {
        entries.extend(read_until(&mut attachment, |event| matches!(event, AgentEvent::Info { .. })).await);
        attachment = session.attach(entries.last().unwrap().seq).await.unwrap();
    }
    entries.extend(read_turn(&mut attachment).await);
    assert!(entries.iter().map(|entry| entry.seq).eq(1..=entries.len() as u64));
    assert_eq!(text_of(&entries).len(), 2_000_000);
    assert!(session.dir().join("journal.jsonl").metadata().unwrap().len() < 3_000_000, "text is merged");

    session.stop().await.unwrap();
    let mut dead = session.attach(3).await.unwrap();
    assert!(!dead.is_live());
    assert_eq!(read_until(&mut dead, |_| false).await, entries[3..]);
}

#[tokio::test]
async fn a_message_is_taken_once_even_across_an_idle_exit() {
    let desk = Desk::new();
    // Far too long for the address of a socket.
    let session = Session::at(desk.path("data").join("deep".repeat(50)));
    let (options, mut seen) = (desk.options("shell"), 0);
    for (new, said) in [("a", "1"), ("b", "2")] {
        let mut entries = Vec::new();
        // An idle exit may come before the message does.
        while entries.is_empty() {
            session.start(Path::new(RIVETD), &options, Some(Duration::from_millis(300))).await.unwrap();
            let mut attachment = session.attach(seen).await.unwrap();
            for id in ["a", new, new] {
                let text = "echo >> turns; say $(wc -l < turns)".into();
                let _ = attachment.send(Request::UserMessage { text, id: Some(id.into()) }).await;
            }
            entries = read_until(&mut attachment, |_| false).await;
        }
        assert_eq!(
            (text_of(&entries).as_str(), outcome_of(&entries).last_message.as_deref()),
            (said, Some(new))
        );
        assert!(!session.is_running().await);
        seen = entries.last().unwrap().seq;
    }
}

#[tokio::test]
async fn a_raw_client_can_resume_and_is_told_of_a_duplicate() {
    let desk = Desk::new();
    desk.json(&["detach", "s"]).await;
    let (mut client, _) = desk.attach("s").await;
    let message = json!({"type": "user_message", "text": "say hi", "id": 7});
    client.send(&message).await;
    assert_eq!(
        client.next().await,
        json!({"seq": 1, "event": "message_accepted", "id": "7", "text": "say hi"})
    );
    client.turn().await;
    client.send(&message).await;
    assert_eq!(client.next().await["duplicate"], true);
    client.send(json!({"type": "resume", "after": 2})).await;
    assert_eq!(client.next().await, json!({"event": "resumed", "after": 2}));
    assert_eq!(client.next().await, json!({"seq": 3, "event": "text_delta", "text": "hi"}));
}

#[tokio::test]
async fn cancel_drops_the_messages_before_it_and_keeps_those_after() {
    let desk = Desk::new();
    let (_session, mut attachment) = desk.session(&desk.options("shell"), 0).await;
    send(&mut attachment, "first", "ask x").await;
    let prompt = next_prompt(&mut attachment).await;
    send(&mut attachment, "queued", "say never").await;
    attachment.send(Request::Cancel).await.unwrap();
    send(&mut attachment, "later", "say later").await;

    let entries = read_turn(&mut attachment).await;
    let withdrawn = AgentEvent::PromptClosed { id: prompt.id, key: prompt.key, allowed: None };
    assert!(entries.iter().any(|entry| entry.event == withdrawn));
    let turn = outcome_of(&entries);
    assert_eq!((turn.outcome, turn.last_message.as_deref()), (Outcome::Cancelled, Some("queued")));
    assert_eq!(text_of(&read_turn(&mut attachment).await), "later");
}

#[tokio::test]
async fn a_death_fails_the_turn_and_a_late_answer_approves_nothing() {
    let desk = Desk::new();
    let options = desk.options("shell");
    let (session, mut attachment) = desk.session(&options, 0).await;
    send(&mut attachment, "a", "ask harmless").await;
    let old = next_prompt(&mut attachment).await;
    signal(session.record().unwrap().pid.unwrap().into(), Signal::KILL);
    let entries = read_until(&mut attachment, |_| false).await;
    assert!(matches!(entries[0].event, AgentEvent::PromptClosed { allowed: None, .. }));
    let turn = outcome_of(&entries);
    assert!(
        turn.outcome == Outcome::Error
            && turn.message.contains("died")
            && turn.last_message == Some("a".into())
    );

    let (_, mut attachment) = desk.session(&options, entries.last().unwrap().seq).await;
    send(&mut attachment, "b", "ask dangerous && say ran; ask harmless && say allowed").await;
    let new = next_prompt(&mut attachment).await;
    assert_eq!(new.id, old.id);
    let always = Request::Allow { commands: vec![old.command.clone().unwrap()] };
    for request in [answer(&old, true), always, answer(&new, false)] {
        attachment.send(request).await.unwrap();
    }
    assert_eq!(text_of(&read_turn(&mut attachment).await), "allowed");
}

#[tokio::test]
async fn a_giant_line_and_broken_text_do_not_take_the_session_down() {
    let desk = Desk::new();
    let (session, mut attachment) = desk.session(&desk.options("shell"), 0).await;
    let script = r#"head -c 100000000 /dev/zero >&3; raw ''; raw 'not json'; raw '{"event":"new"}'
        printf '{"event":"text_delta","text":"a\xffb\\u0000c"}\r\n' >&3"#;
    send(&mut attachment, "m", script).await;
    let entries = read_turn(&mut attachment).await;
    assert!(
        entries
            .iter()
            .any(|entry| matches!(&entry.event, AgentEvent::Info { text } if text.contains("skipped")))
    );
    assert_eq!((text_of(&entries).as_str(), outcome_of(&entries).outcome), ("a\u{fffd}b\0c", Outcome::Done));
    assert!(memory(session.record().unwrap().pid.unwrap().into(), "VmHWM") < 100_000);
}

#[tokio::test]
async fn a_providers_environment_is_clean_and_its_keys_stay_out_of_arguments_and_files() {
    let desk = Desk::with("env = { KEY = 'hush-hush' }");
    let (session, mut attachment) = desk.session(&desk.options("shell"), 0).await;
    assert!(std::env::var("CARGO_MANIFEST_DIR").is_ok());
    send(&mut attachment, "m", "say ${#KEY}$CARGO_MANIFEST_DIR").await;
    assert_eq!(text_of(&read_turn(&mut attachment).await), "9");
    let pid = session.record().unwrap().pid.unwrap();
    let files = ["session.json", "journal.jsonl", "session.log"].map(|name| session.dir().join(name));
    for path in
        files.into_iter().chain(["cmdline", "environ"].map(|name| format!("/proc/{pid}/{name}").into()))
    {
        assert!(!std::fs::read_to_string(&path).unwrap().contains("hush-hush"), "{path:?}");
    }
}

#[tokio::test]
async fn a_one_shot_turn_runs_away_from_the_checkout() {
    let desk = Desk::with("[permissions]\nallow_all = true");
    let report = agent::one_shot(desk.options("shell"), "touch stray; tool; tool; ask x || say refused")
        .await
        .unwrap();
    assert_eq!((report.outcome, report.answer.as_str()), (Outcome::Done, "refused"));
    assert_eq!(report.usage.tool_calls, 2);
    assert!(!desk.path("work/stray").exists());
}
