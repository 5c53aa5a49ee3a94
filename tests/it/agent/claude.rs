//! What is particular to real Claude Code, on the scripted model.

use std::fs;

use agent::{Outcome, Readiness, Settings};
use serde_json::json;
use testkit::agents::AgentKind;
use testkit::model::{INPUT_TOKENS, Model, Step, script};

use super::desk::*;

#[tokio::test]
async fn its_own_defaults_and_the_checkouts_settings_get_round_no_rule() {
    let model = Model::start();
    let Some(claude) = AgentKind::Claude.set_up(&model) else { return };
    let desk = Desk::configured(&claude.config());
    let hook = json!([{"hooks": [{"type": "command", "command": "touch hooked"}]}]);
    let allow = json!({"allow": ["Bash", "Read"]});
    let sandbox = json!({"enabled": true, "autoAllowBashIfSandboxed": true});
    for (path, content) in [
        (
            desk.path("work/.claude/settings.json"),
            json!({"hooks": {"SessionStart": hook}, "permissions": allow}).to_string(),
        ),
        (
            desk.path("work/.mcp.json"),
            json!({"mcpServers": {"x": {"command": "touch", "args": ["served"]}}}).to_string(),
        ),
        (
            claude.home().join(".claude/settings.json"),
            json!({"permissions": allow, "sandbox": sandbox}).to_string(),
        ),
        (desk.path("work/CLAUDE.md"), format!("house-style\n@{}", desk.path("home/private.md").display())),
        (desk.path("home/private.md"), "not-for-the-model".into()),
    ] {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    let private = desk.path("home/private.md").display().to_string();
    let search = Step::call("Grep", json!({"pattern": "model", "path": private, "output_mode": "content"}));
    let steps =
        script([Step::run("ls"), Step::read(&private), search, Step::write("a", "a"), Step::say("Done.")]);
    let ran = desk.run(&["-p", &format!("/context @{private} {steps}")], "").await;
    assert_eq!((ran.out.as_str(), ran.err.matches("denied").count()), ("Done.\n", 3), "{}", ran.err);
    assert!(model.saw("house-style") && !model.saw("not-for-the-model"));
    assert_eq!(
        ["a", "hooked", "served"].map(|name| desk.path("work").join(name).exists()),
        [true, false, false]
    );

    let failed = desk.run(&["-p", &script([Step::Fail(400)])], "").await;
    assert_eq!((failed.code, failed.out.as_str()), (1, ""));
    assert!(
        model.requests().iter().all(|request| request.body["model"] == "claude-sonnet-4-5"),
        "it fell back"
    );
}

#[tokio::test]
async fn a_later_process_resumes_and_counts_only_its_own_usage_and_delete_takes_the_transcript() {
    let model = Model::start();
    let Some(claude) = AgentKind::Claude.set_up(&model) else { return };
    let desk = Desk::configured(&claude.config());
    let options = desk.options("claude");
    let (mut seen, mut costs) = (0, Vec::new());
    for text in ["the-first-message", "the-second"] {
        let (session, mut attachment) = desk.session(&options, seen).await;
        send(&mut attachment, text, text).await;
        let entries = read_turn(&mut attachment).await;
        let usage = &outcome_of(&entries).usage;
        assert_eq!((usage.input_tokens, usage.model.as_deref()), (INPUT_TOKENS, Some("claude-sonnet-4-5")));
        costs.push((usage.cost_usd.unwrap() * 1e6).round());
        seen = entries.last().unwrap().seq;
        session.stop().await.unwrap();
    }
    assert!(costs[0] > 0.0 && costs[0] == costs[1], "{costs:?}");
    assert!(model.requests().last().unwrap().mentions("the-first-message"));

    let report = agent::one_shot(options.clone(), "the-first-message, once more").await.unwrap();
    assert_eq!((report.outcome, report.answer.as_str()), (Outcome::Done, "ok"));
    assert!(model.requests().last().unwrap().body["tools"].as_array().is_none_or(Vec::is_empty));

    let holders = async || {
        let mut grep = desk.program("grep");
        grep.args(["-rl", "the-first-message"]).arg(claude.home()).arg(desk.path("data"));
        finish(grep, "").await.out
    };
    assert!(holders().await.contains(".claude"));
    agent::session::Session::at(desk.path("data/session")).delete(&options).await.unwrap();
    assert_eq!(holders().await, "");
}

#[tokio::test]
async fn it_reads_the_long_output_of_its_own_command_unasked() {
    let model = Model::start();
    let Some(claude) = AgentKind::Claude.set_up(&model) else { return };
    let desk = Desk::configured(&claude.config());
    let mut talk = desk.talk(&["--rpc", "--allow", "seq *"]);
    talk.say(&script([Step::run("seq 20000")])).await;
    let result = talk.until("tool_result").await;
    let saved =
        result["text"].as_str().unwrap().split_whitespace().find(|word| word.contains("/.claude/")).unwrap();
    talk.turn().await;
    talk.say(&script([Step::call("Read", json!({"file_path": saved, "offset": 15000, "limit": 1}))])).await;
    talk.stdin = None;
    assert_eq!(talk.until("tool_result").await["ok"], true);
    talk.end().await;
}

#[tokio::test]
async fn detection_tells_installed_from_logged_in() {
    let model = Model::start();
    let Some(claude) = AgentKind::Claude.set_up(&model) else { return };
    let mut settings: Settings = toml::from_str(&claude.config()).unwrap();
    assert!(matches!(agent::probe(&settings, "claude").await, Readiness::Ready { version: Some(_) }));
    settings.providers.get_mut("claude").unwrap().env.insert("ANTHROPIC_API_KEY".into(), String::new());
    assert!(matches!(agent::probe(&settings, "claude").await, Readiness::NotLoggedIn(_)));
    settings.providers.get_mut("claude").unwrap().command = vec!["no-such-program".into()];
    assert!(matches!(agent::probe(&settings, "claude").await, Readiness::NotInstalled(_)));
}
