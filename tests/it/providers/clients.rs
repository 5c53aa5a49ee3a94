//! Real agents on both sides of the server: as its MCP clients, connected as the manual says, and as a task's agent.

use serde_json::json;
use testkit::agents::{AgentKind, TestAgent};
use testkit::model::{Model, Step, script};
use testkit::{Ran, Scenario, TaskRef, eventually, unique};

const MANUAL: &str = include_str!("../../../docs/clients.md");

#[tokio::test]
async fn claude_code_creates_a_task() {
    creates_a_task(AgentKind::Claude, "Claude Code").await;
}

#[tokio::test]
async fn codex_creates_a_task() {
    creates_a_task(AgentKind::Codex, "Codex").await;
}

#[tokio::test]
async fn opencode_creates_a_task() {
    creates_a_task(AgentKind::Opencode, "opencode").await;
}

#[tokio::test]
async fn gemini_cli_creates_a_task() {
    creates_a_task(AgentKind::Gemini, "Gemini CLI").await;
}

async fn creates_a_task(kind: AgentKind, heading: &str) {
    let model = Model::start();
    let Some(agent) = kind.set_up(&model) else { return };
    let scenario = Scenario::start().await;
    let create = json!({"repoId": scenario.repo, "prompt": "say made-over-mcp", "clientRequestId": unique()});
    let missing = json!({"worktreeId": scenario.repo.replace("repo_", "wt_")});
    let prompt = script([
        Step::mcp("rivets_create_task", create),
        Step::mcp("rivets_get_task", missing),
        Step::say("Filed."),
    ]);
    let ran = follow_the_manual(heading, &agent, &scenario, &prompt).await;
    assert!(ran.stdout.contains("Filed."), "{ran:?}");

    let listed = scenario.client.call("list_tasks", json!({})).await;
    let id = listed["tasks"][0]["worktreeId"].as_str().unwrap_or_else(|| panic!("no task after {ran:?}"));
    assert!(model.saw(id), "the model is shown a result");
    assert!(model.saw("not_found"), "the model is shown an error's code");
    let task = scenario.client.call("get_task", json!({"worktreeId": id})).await;
    let task = TaskRef::from(
        json!({"worktreeId": id, "chatId": task["chats"][0]["chatId"], "branch": task["branch"]}),
    );
    scenario.client.until_said(&task, "made-over-mcp").await;
}

/// Runs the commands under a heading, with our address and prompt in place of the examples.
async fn follow_the_manual(heading: &str, agent: &TestAgent, scenario: &Scenario, prompt: &str) -> Ran {
    let section = MANUAL.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let commands: String =
        section.split("```sh").skip(1).filter_map(|block| block.split("```").next()).collect();
    let commands =
        commands.replace("http://127.0.0.1:7420", &scenario.rivetd.url).replace("List my tasks", prompt);
    let token = scenario.rivetd.json(&["token", "create", "--name", agent.name]).await;
    let mut shell = std::process::Command::new("bash");
    shell
        .args(["-euc", &commands])
        .current_dir(scenario.checkout.source())
        .stdin(std::process::Stdio::null());
    shell.env_clear().envs(&agent.env).env("RIVETS_MCP_TOKEN", token["token"].as_str().unwrap());
    Ran::of(shell).await
}

#[tokio::test]
async fn every_provider_works_a_task() {
    let model = Model::start();
    let kinds =
        [AgentKind::Builtin, AgentKind::Claude, AgentKind::Codex, AgentKind::Opencode, AgentKind::Gemini];
    let agents: Vec<_> = kinds.into_iter().map_while(|kind| kind.set_up(&model)).collect();
    let config: String = agents.iter().map(TestAgent::config).collect();
    let Scenario { client, repo, rivetd: _rivetd, .. } =
        Scenario::with(&format!("permissions.allow = ['touch ran']\n{config}"), &[]).await;

    // On a busy machine the first look at five agents outlasts the server's wait for it.
    let worker = eventually("the worker is online", async || {
        let listed = client.call("list_workers", json!({})).await;
        Some(listed["workers"][0].clone()).filter(|worker| worker["online"] == true)
    })
    .await;

    for agent in &agents {
        assert!(worker["providers"].as_array().unwrap().contains(&json!(agent.name)), "{worker}");
        let prompt =
            script([Step::write("notes.txt", "one\n"), Step::run("touch ran"), Step::say("Written.")]);
        let create =
            json!({"repoId": repo, "prompt": prompt, "provider": agent.name, "clientRequestId": unique()});
        let task = TaskRef::from(client.call("create_task", create).await);
        let done = client.until(&task, "done").await;
        assert_eq!(done["usage"]["inputTokens"], 3 * testkit::model::INPUT_TOKENS, "{done}");
        assert_eq!(client.text(&task, "assistant").await, "Written.");
        let changes = client.call("list_changes", json!({"worktreeId": task.id})).await;
        let paths: Vec<_> = changes["files"].as_array().unwrap().iter().map(|file| &file["path"]).collect();
        assert_eq!(paths, ["notes.txt", "ran"], "{}", agent.name);
    }
}
