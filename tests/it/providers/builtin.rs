//! What is particular to the built-in agent.

use serde_json::json;
use testkit::agents::{AgentKind, MODEL_KEY};
use testkit::eventually;
use testkit::model::{Step, script};

use super::rig::{Rig, Turn};
use crate::agent::desk::{is_alive, memory};

fn rig(settings: &str) -> Rig {
    Rig::new(AgentKind::Builtin, &format!("{settings}\n[permissions]\nallow_all = true")).unwrap()
}

#[tokio::test]
async fn each_vendor_gets_its_own_path_and_key() {
    let rig = rig("");
    for (model, path, header, key) in [
        ("anthropic:a", "/v1/messages", "x-api-key", MODEL_KEY.to_owned()),
        ("openai:b:7", "/v1/chat/completions", "authorization", format!("Bearer {MODEL_KEY}")),
    ] {
        let result = rig.desk.json(&["chat", "--provider", "builtin", "--model", model, "-p", model]).await;
        assert_eq!([&result["model"], &result["answer"]], [model, "ok"]);
        let request = rig.model.requests().pop().unwrap();
        assert_eq!((request.path.as_str(), request.headers[header].to_str().unwrap()), (path, key.as_str()));
        assert_eq!(request.body["model"], model.split_once(':').unwrap().1);
        assert_eq!(request.tools(), ["Read", "Write", "Edit", "Grep", "Glob", "Bash", "StartAgent"]);
        assert!(request.mentions("anthropic:a"), "the conversation goes on under another vendor");
    }
}

#[tokio::test]
async fn only_passing_failures_are_retried_and_not_for_ever() {
    let rig = rig("");
    let mut talk = rig.talk(&[]);
    rig.model.fail_next([429, 529, 500]);
    Turn::play(&mut talk, [Step::say("At last.")]).await.answered("At last.").used(1);
    for (step, requests) in [(Step::Fail(401), 1), (Step::Fail(503), 6), (Step::Disconnect, 1)] {
        let before = rig.model.requests().len();
        Turn::play(&mut talk, [step]).await.ended("error");
        assert_eq!(rig.model.requests().len() - before, requests);
    }
}

#[tokio::test]
async fn a_spent_budget_ends_as_limit_and_the_next_turn_goes_on() {
    let rig = rig("max_steps = 2");
    let mut talk = rig.talk(&[]);
    Turn::play(&mut talk, ["a", "b", "c"].map(|name| Step::write(name, ""))).await.ended("limit").used(2);
    assert_eq!(rig.get("c"), None);
    talk.say("Go on.").await;
    Turn::rest(&mut talk).await.answered("ok");
    assert!(rig.get("c").is_some());
}

#[tokio::test]
async fn a_long_conversation_is_summarised_before_it_fills_the_context() {
    let rig = rig("context_tokens = 8000");
    rig.put("big", "a line of some forty bytes, more or less\n".repeat(100));
    let mut talk = rig.talk(&[]);
    let steps = std::iter::repeat_n(Step::read("big"), 30).chain([Step::say("All read.")]);
    let turn = Turn::play(&mut talk, steps).await;
    assert_eq!(turn.answered("All read.").all("tool_call", "id").len(), 30);
    let summaries = turn.texts("info").iter().filter(|note| note.contains("summarised")).count();
    assert!(summaries > 2, "{turn:#?}");
    turn.used(31 + summaries as u64);

    talk.stdin = None;
    talk.end().await;
    Turn::play(&mut rig.talk(&[]), []).await.answered("ok");
    let requests = rig.model.requests();
    assert!(requests.last().unwrap().mentions("Notes on the earlier part"));
    assert!(requests.iter().all(|request| request.body.to_string().len() < 8000 * 4));
}

#[tokio::test]
async fn a_request_that_the_server_finds_too_large_is_summarised_and_sent_again() {
    let rig = rig("");
    let mut talk = rig.talk(&[]);
    talk.say(&"filler ".repeat(10_000)).await;
    Turn::rest(&mut talk).await.answered("ok");
    // The request itself, and then twice the request for a summary.
    rig.model.fail_next([413, 413, 413]);
    Turn::play(&mut talk, [Step::say("It fits.")]).await.answered("It fits.");
    assert!(!rig.model.requests().last().unwrap().mentions("filler"));
}

#[tokio::test]
async fn commands_are_bounded_in_output_and_time_and_bad_calls_are_explained() {
    let rig = rig("");
    let mut talk = rig.talk(&[]);
    let steps = [
        Step::run("echo first; head -c 200000000 /dev/zero | tr '\\0' x; echo last >&2; exit 3"),
        Step::call("Bash", json!({"command": "echo begun; sleep 600", "timeout_seconds": 8})),
        Step::run("sleep 600 & echo $! >background"),
        Step::call("Bash", json!({"cmd": "ls"})),
        Step::call("Teleport", json!({})),
    ];
    let turn = Turn::play(&mut talk, steps).await;
    let results = turn.answered("ok").texts("tool_result");
    assert!(results[0].starts_with("first\nxx") && results[0].ends_with("xlast\n\n[exit status: 3]"));
    assert!(results[0].len() < 31_000 && memory(talk.child.id().unwrap().into(), "VmHWM") < 100_000);
    assert_eq!(
        results[1..],
        [
            "begun\n\n[killed after 8 s]",
            "[no output]",
            "invalid input: missing field `command`",
            "there is no tool `Teleport`"
        ]
    );
    assert!(!is_alive(rig.desk.pid_in("background").await));
}

#[tokio::test]
async fn a_session_killed_in_the_middle_of_a_call_goes_on() {
    let rig = rig("");
    let mut talk = rig.talk(&[]);
    talk.say(&format!("before-the-crash {}", script([Step::run("echo $$ >shell; exec sleep 600")]))).await;
    let shell = rig.desk.pid_in("shell").await;
    talk.child.kill().await.unwrap();

    let result = rig.desk.json(&["chat", "--provider", "builtin", "-p", "And now?"]).await;
    assert_eq!(result["answer"], "ok");
    let request = rig.model.requests().pop().unwrap();
    assert!(request.mentions("before-the-crash") && request.mentions("Interrupted."));
    assert!(!is_alive(shell));
}

#[tokio::test]
async fn a_started_agent_outlives_the_turn_and_has_its_parents_rules() {
    let rig =
        Rig::new(AgentKind::Builtin, "[permissions]\nallow_all = true\ndeny = ['touch forbidden']").unwrap();
    let work = ["until [ -e go ]; do sleep 0.05; done", "touch forbidden"].map(Step::run);
    let prompt = script(work.into_iter().chain([Step::write("finished", "")]));
    let mut talk = rig.talk(&[]);
    let turn =
        Turn::play(&mut talk, [Step::call("StartAgent", json!({"name": "helper", "prompt": prompt}))]).await;
    assert_eq!(turn.answered("ok").all("tool_result", "ok"), [true], "{turn:#?}");
    rig.put("go", "");
    eventually("the helper has finished", async || rig.get("finished")).await;
    assert_eq!(rig.get("forbidden"), None);
}

#[tokio::test]
async fn refusals_that_would_hold_a_conversation_for_ever_are_got_round() {
    let rig = rig("");
    rig.desk.json(&["chat", "--provider", "builtin", "-p", &"filler ".repeat(10_000)]).await;
    let sessions = std::fs::read_dir(rig.desk.path("data/agent-sessions")).unwrap().next().unwrap().unwrap();
    let history = sessions.path().join("chat/state/history.jsonl");
    let signed = r#""text":"ok","thinking":[{"type":"thinking","thinking":"hm","signature":"stale"}]"#;
    std::fs::write(&history, std::fs::read_to_string(&history).unwrap().replace(r#""text":"ok""#, signed))
        .unwrap();
    let after = async |model: &str, status, refusal| {
        rig.model.refuse_next(status, refusal);
        let before = rig.model.requests().len();
        let result = rig.desk.json(&["chat", "--provider", "builtin", "--model", model, "-p", "Go on"]).await;
        assert_eq!(result["outcome"], "done", "{result}");
        let requests = rig.model.requests();
        [requests[before].clone(), requests.last().unwrap().clone()]
    };

    let requests =
        after("anthropic:a", 400, "messages.1.content.0: Invalid `signature` in `thinking` block").await;
    assert_eq!(requests.map(|request| request.mentions("stale")), [true, false]);
    let requests = after("openai:b", 400, "To use function tools, set reasoning_effort to 'none'.").await;
    assert_eq!(requests.map(|request| request.body["reasoning_effort"] == "none"), [false, true]);
    let requests = after("openai:b", 429, "Request too large for b on tokens per min (TPM)").await;
    assert_eq!(requests.map(|request| request.mentions("filler")), [true, false]);
}

#[tokio::test]
async fn a_message_outlasts_a_provider_that_cannot_start() {
    let rig = rig("");
    let turn = |model, text| ["chat", "--provider", "builtin", "--model", model, "-p", text];
    assert_eq!(rig.desk.run(&turn("mistyped", "the-first-words"), "").await.code, 1);
    for text in ["Try again", "Go on"] {
        rig.desk.json(&turn("anthropic:a", text)).await;
        let sent = rig.model.requests().pop().unwrap().body.to_string();
        assert_eq!(sent.matches("the-first-words").count(), 1);
    }
}
