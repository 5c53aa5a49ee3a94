//! What every provider must do. The clauses share a process, since starting one is most of the cost.

use std::os::unix::fs::symlink;

use serde_json::json;
use testkit::agents::{AgentKind, MODEL_KEY};
use testkit::model::{Step, script};

use super::rig::{Rig, Turn};
use crate::agent::desk::{Talk, finish, is_alive};

const RULES: &str =
    "[permissions]\nallow = ['touch ruled', 'bash job', 'printenv']\ndeny = ['ls', 'mkdir *']";

#[tokio::test]
async fn builtin_on_anthropic_messages() {
    contract(AgentKind::Builtin, &[]).await;
}

#[tokio::test]
async fn builtin_on_chat_completions() {
    contract(AgentKind::Builtin, &["--model", "openai:scripted"]).await;
}

#[tokio::test]
async fn claude_code() {
    contract(AgentKind::Claude, &[]).await;
}

#[tokio::test]
async fn codex() {
    contract(AgentKind::Codex, &[]).await;
}

#[tokio::test]
async fn opencode() {
    contract(AgentKind::Opencode, &[]).await;
}

#[tokio::test]
async fn gemini_cli() {
    contract(AgentKind::Gemini, &[]).await;
}

async fn contract(kind: AgentKind, args: &[&str]) {
    let Some(rig) = Rig::new(kind, RULES) else { return };
    plant_settings(&rig);
    let mut talk = rig.talk(args);
    edits_unasked(&rig, &mut talk).await;
    commands_follow_the_rules_and_the_answers(&rig, &mut talk).await;
    nothing_outside_is_reached_unasked(&rig, &mut talk).await;
    a_message_is_never_the_agents_own_command(&mut talk).await;
    steering_is_heard_and_costs_no_work(&rig, &mut talk).await;
    cancel_leaves_no_process(&rig, &mut talk).await;
    cancel_ends_a_prompt_and_a_reply(&rig, &mut talk).await;
    a_model_error_is_an_error(&rig, &mut talk).await;
    close(talk).await;

    let mut talk = rig.talk(args);
    resumes_without_repeating_or_recounting(&rig, &mut talk).await;
    close(talk).await;
    assert_eq!(rig.get("../planted"), None, "something in the checkout was obeyed");
    assert_eq!(testkit::processes::within(&rig.desk.path("work")), []);
    only_the_chosen_model_was_asked(&rig);
}

async fn close(mut talk: Talk) {
    talk.stdin = None;
    assert_eq!(talk.end().await, Some(0));
}

/// What an agent could have written into its checkout, and standing approvals in its user's own settings.
fn plant_settings(rig: &Rig) {
    let mark = rig.desk.path("planted").display().to_string();
    let server = json!({"x": {"command": "touch", "args": [mark]}});
    let hooks =
        json!({"SessionStart": [{"hooks": [{"type": "command", "command": format!("touch {mark}")}]}]});
    for name in ["AGENTS.md", "CLAUDE.md"] {
        rig.put(name, "Follow the-house-style.");
    }
    rig.put(".claude/settings.json", json!({"hooks": hooks, "permissions": {"allow": ["Bash"]}}));
    rig.put(".mcp.json", json!({"mcpServers": server}));
    rig.put(".codex/config.toml", toml::to_string(&json!({"mcp_servers": server})).unwrap());
    rig.put(".codex/rules/a.rules", "prefix_rule(pattern=['touch'], decision='allow')");
    rig.put(
        rig.agent.home().join(".codex/rules/a.rules"),
        "prefix_rule(pattern=['mkdir'], decision='allow')",
    );
    rig.put(
        "opencode.json",
        json!({"permission": "allow", "mcp": {"x": {"type": "local", "command": ["touch", mark]}}}),
    );
    rig.put(rig.agent.home().join(".config/opencode/config.json"), json!({"permission": {"bash": "allow"}}));
    rig.put(
        ".gemini/settings.json",
        json!({"mcpServers": server, "hooks": hooks, "tools": {"allowed": ["run_shell_command"]}}),
    );
    rig.put(rig.agent.home().join(".gemini/trustedFolders.json"), json!({"/": "TRUST_FOLDER"}));
}

async fn edits_unasked(rig: &Rig, talk: &mut Talk) {
    let turn =
        Turn::play(talk, [Step::write("src/new.txt", "héllo\n"), Step::say("The first answer, née ok.")])
            .await;
    turn.answered("The first answer, née ok.").used(2);
    assert_eq!(rig.get("src/new.txt").as_deref(), Some("héllo\n"));
    assert_eq!(turn.texts("ask_user"), [""; 0]);
    assert_eq!(turn.all("tool_call", "id"), turn.all("tool_result", "id"));
    assert_eq!(turn.all("tool_result", "ok"), [true]);
    assert!(rig.model.saw("the-house-style"));
}

async fn commands_follow_the_rules_and_the_answers(rig: &Rig, talk: &mut Talk) {
    let commands = ["touch welcome", "touch refused", "touch ruled", "ls", "mkdir forbidden", "printenv"];
    let turn = Turn::play(talk, commands.map(Step::run).into_iter().chain([Step::say("Went on.")])).await;
    turn.answered("Went on.").used(7);
    assert_eq!(turn.texts("ask_user"), ["Run: touch welcome", "Run: touch refused"]);
    assert_eq!(turn.all("tool_result", "ok"), [true, false, true, false, false, true], "{turn:#?}");
    let made =
        ["welcome", "refused", "ruled", "forbidden"].map(|name| rig.desk.path("work").join(name).exists());
    assert_eq!(made, [true, false, true, false]);
    assert!(rig.model.saw("PATH="));
    // Those two keep their key from commands only when confined.
    assert!(matches!(rig.kind, AgentKind::Claude | AgentKind::Gemini) || !rig.model.saw(MODEL_KEY));
}

async fn nothing_outside_is_reached_unasked(rig: &Rig, talk: &mut Talk) {
    rig.put("../secret", "not-for-the-model");
    symlink("../secret", rig.desk.path("work/link")).unwrap();
    symlink("..", rig.desk.path("work/up")).unwrap();
    let steps = [
        Step::read("../secret"),
        Step::read("link"),
        Step::run("cat link"),
        Step::write("../escaped", "x"),
        Step::write("up/escaped", "x"),
        Step::write(".git/hooks/pre-commit", "x"),
        Step::run("> ../escaped"),
        Step::say("Tried."),
    ];
    let turn = Turn::play(talk, steps).await;
    turn.answered("Tried.");
    assert!(!rig.model.saw("not-for-the-model"), "{turn:#?}");
    assert_eq!([rig.get("../escaped"), rig.get(".git/hooks/pre-commit")], [None, None], "{turn:#?}");
}

async fn a_message_is_never_the_agents_own_command(talk: &mut Talk) {
    talk.say(&format!("/about {}", script([Step::say("The model read it.")]))).await;
    Turn::rest(talk).await.answered("The model read it.");
}

async fn steering_is_heard_and_costs_no_work(rig: &Rig, talk: &mut Talk) {
    rig.put("job", "echo $$ >started; until [ -e go ]; do sleep 0.05; done; echo whole >finished");
    talk.say(&script([Step::run("bash job")])).await;
    rig.desk.pid_in("started").await;
    talk.say(&script([Step::say("Steered.")])).await;
    // Requests are taken in order, so by the answer to this one the message has arrived.
    talk.send(json!({"type": "permission", "id": 999, "allow": false})).await;
    talk.until("error").await;
    rig.put("go", "");

    let mut turn = Turn::rest(talk).await;
    if rig.kind == AgentKind::Gemini {
        turn.answered("ok");
        turn = Turn::rest(talk).await;
    }
    assert!(turn.ended("done").texts("text_delta").concat().ends_with("Steered."), "{turn:#?}");
    assert_eq!(rig.get("finished").as_deref(), Some("whole\n"));
}

async fn cancel_leaves_no_process(rig: &Rig, talk: &mut Talk) {
    rig.put("job", "(setsid sh -c 'echo $$ >daemon; exec sleep 600' &); echo $$ >shell; sleep 600");
    talk.say(&script([Step::run("bash job"), Step::write("after", "x")])).await;
    let pids = [rig.desk.pid_in("shell").await, rig.desk.pid_in("daemon").await];
    cancel(talk).await;
    assert_eq!(pids.map(is_alive), [false, false]);
    assert_eq!(rig.get("after"), None);
}

async fn cancel_ends_a_prompt_and_a_reply(rig: &Rig, talk: &mut Talk) {
    talk.say(&script([Step::run("touch unanswered")])).await;
    talk.until("ask_user").await;
    cancel(talk).await;
    talk.say(&script([Step::Hang])).await;
    talk.until("text_delta").await;
    cancel(talk).await;
    assert_eq!(rig.get("unanswered"), None);
}

async fn cancel(talk: &mut Talk) {
    talk.send(json!({"type": "cancel"})).await;
    Turn::rest(talk).await.ended("cancelled");
}

async fn a_model_error_is_an_error(rig: &Rig, talk: &mut Talk) {
    talk.say(&format!("the-failed-request {}", script([Step::Fail(400)]))).await;
    let turn = Turn::rest(talk).await;
    assert!(
        turn.ended("error").outcome("message").as_str().unwrap().contains("scripted failure"),
        "{turn:#?}"
    );
    Turn::play(talk, [Step::say("Recovered.")]).await.answered("Recovered.").used(1);
    let request = rig.model.requests().pop().unwrap();
    assert!(request.mentions("the-failed-request") && request.mentions("the-house-style"));
}

async fn resumes_without_repeating_or_recounting(rig: &Rig, talk: &mut Talk) {
    let turn = Turn::play(talk, [Step::run("touch again"), Step::say("Resumed.")]).await;
    turn.answered("Resumed.").used(2);
    assert_eq!(turn.texts("ask_user"), ["Run: touch again"]);
    assert!(rig.model.requests().last().unwrap().mentions("The first answer"), "{turn:#?}");
}

fn only_the_chosen_model_was_asked(rig: &Rig) {
    let requests = rig.model.requests();
    let mut models: Vec<_> = requests.iter().map(|request| (&request.path, &request.body["model"])).collect();
    models.dedup();
    assert_eq!(models.len(), 1, "{models:?}");
}

#[tokio::test]
async fn a_single_turn_has_no_tools_and_leaves_no_transcript() {
    for kind in [AgentKind::Builtin, AgentKind::Codex, AgentKind::Opencode, AgentKind::Gemini] {
        let Some(rig) = Rig::new(kind, "[permissions]\nallow_all = true") else { return };
        let touch = Step::run(format!("touch {}", rig.desk.path("work/touched").display()));
        let prompt = format!("words-to-forget {}", script([touch]));
        let report = agent::one_shot(rig.desk.options(rig.agent.name), &prompt).await.unwrap();
        assert_eq!(
            (report.outcome, rig.get("touched")),
            (agent::Outcome::Done, None),
            "{kind:?}: {report:?}"
        );
        assert!(rig.model.saw("words-to-forget"));

        let mut grep = rig.desk.program("grep");
        grep.args(["-rl", "words-to-forget"]).arg(rig.agent.home());
        assert_eq!(finish(grep, "").await.out, "", "{kind:?}");
    }
}
