//! Line mode, JSON mode, RPC mode and the terminal.

use serde_json::{Value, json};

use super::desk::{Desk, RIVETD, Talk, finish};

const ASK: &str = "if ask 'git push'; then say ran; else say refused; fi";

#[tokio::test]
async fn line_mode_runs_one_turn_for_each_line() {
    let ran =
        Desk::new().run(&[], "\u{feff}/HELP\r\nsay one\r\n\n/nope\n/a/path is a message\nsay twö").await;
    assert_eq!(ran.code, 0, "{}", ran.err);
    assert!(ran.out.contains("/quit") && ran.out.ends_with("one\nok\ntwö\n"), "{}", ran.out);
    assert!(ran.err.contains("no command /nope"));

    let ran = Desk::new().run(&[], "fail broken\nsay after\n/quit\nsay never\n").await;
    assert_eq!((ran.code, ran.out.as_str(), ran.err.matches("error: broken").count()), (1, "after\n", 1));
}

#[tokio::test]
async fn line_mode_denies_what_no_rule_covers_and_allow_all_yields_to_deny() {
    let desk = Desk::new();
    let denied = desk.run(&[], ASK).await.out;
    assert!(denied.contains("denied: git push (nobody") && denied.ends_with("refused\n"), "{denied}");
    assert_eq!(desk.run(&["--allow-all"], ASK).await.out, "ran\n");
    assert_eq!(desk.run(&["--allow", "git *"], ASK).await.out, "ran\n");

    let denied = Desk::with("[permissions]\nallow = ['git *']\ndeny = ['git push *']")
        .run(&["--allow-all"], ASK)
        .await
        .out;
    assert!(denied.contains("`git push *` forbids") && denied.ends_with("refused\n"), "{denied}");
}

#[tokio::test]
async fn json_mode_prints_one_object_of_ten_fields_and_nothing_else() {
    let desk = Desk::new();
    let script = "info note; say 2+2; tool Bash true; ask x; say 4; usage 19109 5";
    let ran = desk.run(&["-p", script, "--json", "--model", "m", "math"], "").await;
    let object: Value = serde_json::from_str(&ran.out).unwrap();
    let call = json!({"id": object["tool_calls"][0]["id"], "name": "Bash", "input": {"command": "true"}});
    let expected = json!({
        "protocol": 25, "name": "math", "cwd": desk.path("work"), "model": "m", "outcome": "done", "message": "",
        "answer": "2+2\n\n4", "tool_calls": [call], "input_tokens": 19109, "output_tokens": 5,
    });
    assert_eq!((ran.code, ran.out), (0, format!("{expected}\n")));
    for aside in ["note", "Bash", "denied: x", "19109 in, 5 out"] {
        assert!(ran.err.contains(aside), "{}", ran.err);
    }
    assert_eq!(desk.run(&["-p", "-"], "info note\nsay plain").await.out, "plain\n");
    assert_eq!(
        desk.json(&["math", "-p", "say $AGENT_MODEL"]).await["answer"],
        "m",
        "a session keeps its model"
    );
}

#[tokio::test]
async fn json_mode_and_the_exit_status_agree() {
    let cases: [(Desk, &[&str], &str, &str); 8] = [
        (Desk::new(), &["-p", "say half; limit spent"], "limit", "spent"),
        (Desk::new(), &["-p", "fail refused"], "error", "refused"),
        (Desk::new(), &["-p", "echo last words >&2; die"], "error", "last words"),
        (Desk::new(), &["-p", " "], "error", "empty"),
        (Desk::new(), &["-p", "hi", "--provider", "nobody"], "error", "no provider `nobody`"),
        (Desk::new(), &["-p", "hi", "../up"], "error", "cannot name a session"),
        (Desk::with("colour = 1"), &["-p", "hi"], "error", "colour"),
        (
            Desk::configured("[providers.x]\nkind = 'rpc'\ncommand = ['no-such']"),
            &["-p", "hi", "--provider=x"],
            "error",
            "not found",
        ),
    ];
    for (desk, args, outcome, message) in cases {
        let ran = desk.run(&[args, &["--json"]].concat(), "").await;
        let object: Value =
            serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{args:?}: {}", ran.err));
        assert_eq!((object["outcome"].as_str().unwrap(), ran.code), (outcome, i32::from(outcome == "error")));
        assert!(object["message"].as_str().unwrap().contains(message), "{object}");
        assert_eq!(object.as_object().unwrap().len(), 10);
    }
}

#[tokio::test]
async fn rpc_mode_finishes_its_turns_after_standard_input_closes() {
    let input =
        [json!({"type": "user_message", "text": "say 4"}), json!({"type": "user_message", "text": ASK})];
    let ran = Desk::new().run(&["--rpc"], &format!("{}\n{}\n", input[0], input[1])).await;
    let first_turn = r#"{"event":"ready","protocol":25}
{"event":"text_delta","text":"4"}
{"event":"turn_outcome","outcome":"done","message":"","input_tokens":10,"output_tokens":5}
{"event":"turn_ended"}
"#;
    assert!(ran.code == 0 && ran.out.starts_with(first_turn) && ran.out.contains("refused"), "{}", ran.out);
}

#[tokio::test]
async fn rpc_prompts_count_from_one_and_an_open_one_is_denied_at_the_end_of_input() {
    let desk = Desk::new();
    let mut talk = desk.talk(&["--rpc"]);
    for (id, allow, said) in [(1, true, "ran"), (2, false, "refused")] {
        talk.say(ASK).await;
        assert_eq!(
            talk.until("ask_user").await,
            json!({"event": "ask_user", "id": id, "text": "Run: git push"})
        );
        talk.send(json!({"type": "permission", "id": id - 1, "allow": true})).await;
        assert_eq!(talk.next().await["event"], "error");
        talk.send(json!({"type": "permission", "id": id, "allow": allow})).await;
        assert_eq!(talk.turn().await.0, said);
    }
    // The provider's own numbering starts again with its next process; ours does not.
    talk.say("die").await;
    talk.turn().await;
    talk.say(ASK).await;
    assert_eq!(talk.until("ask_user").await["id"], 3);
    talk.stdin = None;
    assert_eq!(talk.turn().await.0, "refused");
    assert_eq!(talk.end().await, Some(0));
}

#[tokio::test]
async fn a_bad_rpc_line_is_an_error_line_and_never_fatal() {
    let desk = Desk::new();
    let mut talk = desk.talk(&["--rpc"]);
    talk.next().await;
    let (long, deep) = ("x".repeat(17 << 20), format!("{{\"type\":{}", "[".repeat(100_000)));
    let bad = [
        "nonsense",
        "[]",
        "{}",
        r#"{"type":"dance"}"#,
        r#"{"type":"user_message","text":7}"#,
        r#"{"type":"permission","id":1}"#,
    ];
    for line in bad.into_iter().chain([&*long, &*deep]) {
        talk.send(line).await;
        assert_eq!(talk.next().await["event"], "error");
    }
    talk.send("\r\n\u{feff}{\"type\":\"user_message\",\"text\":\"say fine; sleep 600\"}\r").await;
    assert_eq!(talk.next().await["text"], "fine");
    talk.send(r#"{"type":"shutdown"}"#).await;
    assert!(talk.next().await["text"].as_str().unwrap().contains("stopped while a turn was running"));
    assert_eq!(talk.end().await, Some(0));
}

#[tokio::test]
async fn rpc_mode_is_itself_a_provider() {
    let inner = Desk::new();
    let command = json!([RIVETD, "--data", inner.path("data"), "agent", "--rpc"]);
    let outer = Desk::configured(&format!("[providers.nested]\nkind = 'rpc'\ncommand = {command}"));
    assert_eq!(outer.json(&["-p", ASK, "--allow-all"]).await["answer"], "ran");
    assert_eq!(outer.json(&["-p", ASK, "--allow-all", "--deny", "git push"]).await["answer"], "refused");
}

#[tokio::test]
async fn an_agent_never_inherits_the_servers_credentials() {
    let desk = Desk::new();
    let mut command = desk.agent(&["-p", "say $RIVETD_TOKEN$GITHUB_TOKEN$MINE"]);
    command.envs([("RIVETD_TOKEN", "secret"), ("GITHUB_TOKEN", "secret"), ("MINE", "mine")]);
    assert_eq!(finish(command, "").await.out, "mine\n");
}

#[tokio::test]
async fn at_a_terminal_a_person_answers_prompts_and_interrupts() {
    let Some(script) = testkit::needs("RIVETD_TEST_SCRIPT") else { return };
    let desk = Desk::new();
    let mut command = desk.program(&script);
    command.args([
        "-qefc",
        &format!("exec {RIVETD} --data {} agent", desk.path("data").display()),
        "/dev/null",
    ]);
    let mut talk = Talk::to(command);
    let mut exchange = async |typed: &str, shown: &str| {
        talk.send(typed).await;
        while !talk.line().await.expect(shown).contains(shown) {}
    };
    exchange("ask x && ask x && say $((6 * 7))", "Permission needed. Run: x").await;
    exchange("Always", "42").await;
    exchange("ask 'a\u{202e}b'; sleep 600", r"Run: a\u{202e}b").await;
    exchange("\x03", "[cancelled]").await;
    talk.send("/quit").await;
    assert_eq!(talk.end().await, Some(0));
}
