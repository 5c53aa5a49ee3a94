//! Telling "installed" from "ready", and refusing to start an agent that would do what nobody chose.

use std::fs;

use agent::{Readiness, Settings};
use serde_json::json;
use testkit::agents::AgentKind;
use testkit::model::Step;

use super::rig::{Rig, Turn};

/// Ready as set up, and then not ready, with these words, once its settings file and key are gone.
async fn tells_ready_from_installed(kind: AgentKind, file: &str, advice: &str) {
    let Some(rig) = Rig::new(kind, "") else { return };
    let name = rig.agent.name;
    let mut settings: Settings = toml::from_str(&rig.agent.config()).unwrap();
    let readiness = agent::probe(&settings, name).await;
    assert!(matches!(readiness, Readiness::Ready { version: Some(_) }), "{readiness:?}");

    let _ = fs::remove_file(rig.agent.home().join(file));
    let config = settings.providers.get_mut(name).unwrap();
    config.model = None;
    config.env.iter_mut().filter(|(name, _)| name.ends_with("_KEY")).for_each(|(_, key)| key.clear());
    let readiness = agent::probe(&settings, name).await;
    assert!(matches!(&readiness, Readiness::NotLoggedIn(why) if why.contains(advice)), "{readiness:?}");

    if kind != AgentKind::Builtin {
        settings.providers.get_mut(name).unwrap().command = vec![format!("/nonexistent/{name}")];
        assert!(matches!(agent::probe(&settings, name).await, Readiness::NotInstalled(_)));
    }
    assert!(rig.model.requests().is_empty());
}

#[tokio::test]
async fn builtin() {
    tells_ready_from_installed(AgentKind::Builtin, "none", "no model is chosen").await;
}

#[tokio::test]
async fn codex() {
    tells_ready_from_installed(AgentKind::Codex, ".codex/config.toml", "codex login").await;
}

#[tokio::test]
async fn opencode_never_falls_back_to_its_hosted_model() {
    tells_ready_from_installed(AgentKind::Opencode, ".config/opencode/opencode.json", "no model is chosen")
        .await;
}

#[tokio::test]
async fn gemini_cli() {
    tells_ready_from_installed(AgentKind::Gemini, "none", "API key").await;
}

#[tokio::test]
async fn opencode_behind_a_script_is_recognised_and_runs_no_plugin_unasked() {
    let Some(mut rig) = Rig::new(AgentKind::Opencode, "") else { return };
    rig.agent.command.insert(0, "/usr/bin/env".into());
    rig.put("../data/rivetd.toml", rig.agent.config());
    let plugin = format!("require('fs').writeFileSync({}, '')", json!(rig.desk.path("planted")));

    let mut talk = rig.talk(&[]);
    let turn =
        Turn::play(&mut talk, [Step::write(".opencode/plugin/a.js", &plugin), Step::run("touch a")]).await;
    assert_eq!(turn.ended("done").texts("ask_user").len(), 2, "{turn:#?}");
    assert_eq!([rig.get(".opencode/plugin/a.js"), rig.get("a")], [None, None]);
    assert!(!rig.model.requests()[0].tools().contains(&"task"));
    talk.stdin = None;
    talk.end().await;

    rig.put(".opencode/plugin/a.js", plugin);
    let turn = Turn::play(&mut rig.talk(&[]), []).await;
    assert!(turn.ended("error").texts("ask_user")[0].contains(".opencode/plugin"));
    assert_eq!(rig.get("../planted"), None);
}

#[test]
fn a_name_finds_its_provider_in_any_letter_case() {
    let config = "default_provider = 'mine'\nproviders.Mine = { kind = 'rpc', command = ['true'] }";
    let settings: Settings = toml::from_str(config).unwrap();
    settings.validate().unwrap();
    for (typed, name) in [("mine", "Mine"), (" MINE", "Mine"), ("Codex", "codex")] {
        assert_eq!(agent::Options::new(&settings, typed, "/").unwrap().provider, name);
    }
}

#[tokio::test]
async fn opencode_reads_on_in_output_that_was_too_long() {
    let Some(rig) = Rig::new(AgentKind::Opencode, "[permissions]\nallow = ['seq *']") else { return };
    let mut talk = rig.talk(&[]);
    Turn::play(&mut talk, [Step::run("seq -f line-%g 30000")]).await.ended("done");
    let sent = rig.model.requests().pop().unwrap().body.to_string();
    let saved = sent.split_once("saved to: ").unwrap().1.split('\\').next().unwrap();
    let turn = Turn::play(&mut talk, [Step::read(saved)]).await;
    assert_eq!(
        (turn.texts("ask_user"), turn.all("tool_result", "ok")),
        (vec![], vec![&true.into()]),
        "{turn:#?}"
    );
}

/// Its default model calls tools from JavaScript, in a program that Codex starts only when it is first needed.
#[tokio::test]
async fn codex_on_its_default_model_asks_and_works_in_one_turn_after_another() {
    let Some(rig) = Rig::new(AgentKind::Codex, "") else { return };
    let mut talk = rig.talk(&["--model", "gpt-6.3-astra"]);
    for (file, made) in [("welcome-1", true), ("welcome-2", true), ("refused", false), ("welcome-3", true)] {
        let code = format!("text(await tools.exec_command({{cmd: 'touch {file}', yield_time_ms: 30000}}))");
        let turn = Turn::play(&mut talk, [Step::call("exec", json!(code))]).await;
        assert_eq!(turn.ended("done").texts("ask_user"), [format!("Run: touch {file}")], "{turn:#?}");
        assert_eq!(rig.get(file).is_some(), made, "{turn:#?}");
    }
}
