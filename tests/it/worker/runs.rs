//! The queue, messages, prompts, cancel and archive.

use std::fs;

use serde_json::json;
use testkit::{Scenario, TaskRef, eventually, unique};

use super::{Tasks, assert_has, text, until_exists};

/// Waits for the task's open prompt, and answers it with these options of `task answer`.
async fn answer(shop: &Scenario, task: &TaskRef, question: &str, options: &[&str]) {
    let prompt = shop.client.until(task, "awaiting_input").await["chats"][0]["pendingPrompts"][0].clone();
    assert_eq!(prompt["text"], question);
    shop.rivetd.json(&[&["task", "answer", &task.chat, text(&prompt["id"])], options].concat()).await;
}

#[tokio::test]
async fn sixteen_tasks_at_once_get_sixteen_branches_even_from_one_prompt() {
    let shop = Scenario::with("worker.max_runs = 16", &[]).await;
    let create = |_| shop.run_task("git branch --show-current > branch");
    let tasks = futures::future::join_all((0..16).map(create)).await;
    for task in &tasks {
        assert_eq!(shop.read(task, "branch").await.trim(), task.branch);
    }
    assert_eq!(tasks.iter().map(|task| &task.branch).collect::<std::collections::HashSet<_>>().len(), 16);
    assert_eq!(shop.checkout.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/main");
}

#[tokio::test]
async fn runs_wait_in_order_and_one_that_waits_for_a_person_holds_no_slot() {
    let shop = Scenario::with("worker.max_runs = 1", &[]).await;
    let first = shop.create_task("say here; await_file go; ask 'make deploy' && say allowed").await;
    shop.client.until_said(&first, "here").await;
    let dropped = shop.create_task("say never").await;
    let second = shop.create_task("say here; await_file go").await;
    let third = shop.create_task("say third").await;
    shop.cancel(&dropped).await;
    assert_eq!(shop.client.task(&second).await["status"], "queued");

    shop.worktree(&first).write("go", "");
    shop.client.until_said(&second, "here").await;
    assert_eq!(shop.client.task(&third).await["status"], "queued");
    shop.worktree(&second).write("go", "");
    shop.client.until(&third, "done").await;
    answer(&shop, &first, "Run: make deploy", &["--allow"]).await;
    shop.client.until(&first, "done").await;
    assert_eq!(shop.client.text(&first, "assistant").await, "hereallowed");
    assert!(!shop.worktree(&dropped).path.exists());
}

#[tokio::test]
async fn messages_sent_during_a_turn_each_reach_the_agent_once_and_in_order() {
    let shop = Scenario::with("worker.max_runs = 1", &[]).await;
    let task = shop.create_task("say 0; await_file go").await;
    shop.client.until_said(&task, "0").await;
    for number in 1..=5 {
        shop.client.send(&task, &format!("say {number}")).await;
    }
    shop.worktree(&task).write("go", "");
    let done = shop.client.until(&task, "done").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "012345");
    assert_eq!(done["usage"]["inputTokens"], 60);
}

#[tokio::test]
async fn always_holds_for_the_same_command_in_the_whole_task_and_in_no_other() {
    let shop = Scenario::start().await;
    let script = "for c in 'make a' 'make b'; do ask \"$c\" && say y || say n; done";
    let task = shop.create_task(script).await;
    answer(&shop, &task, "Run: make a", &["--allow", "--always"]).await;
    answer(&shop, &task, "Run: make b", &["--deny"]).await;
    shop.client.until(&task, "done").await;

    let arguments = json!({ "worktreeId": task.id, "prompt": script, "clientRequestId": unique() });
    let chat = shop.client.call("create_chat", arguments).await;
    let prompt = shop.client.until(&task, "awaiting_input").await["chats"][1]["pendingPrompts"][0].clone();
    assert_eq!(prompt["text"], "Run: make b");
    assert_eq!(shop.client.text(&task, "assistant").await, "yny");
    shop.cancel(&chat.into()).await;

    let other = shop.create_task(script).await;
    answer(&shop, &other, "Run: make a", &["--deny"]).await;
}

#[tokio::test]
async fn cancel_leaves_no_process_and_keeps_the_work() {
    let shop = Scenario::start().await;
    for ending in ["sleep 6003", "hang"] {
        let script = "echo kept > work; setsid sleep 6001 & (trap '' TERM; env -i sleep 6002 &); say ready";
        let task = shop.create_task(&format!("{script}; {ending}")).await;
        shop.client.until_said(&task, "ready").await;
        shop.client.send(&task, "say dropped").await;
        let both = async || (shop.runs("sleep 6001") && shop.runs("sleep 6002")).then_some(());
        eventually("both daemons run", both).await;
        shop.cancel(&task).await;
        assert!(!shop.runs("sleep 600") && !shop.runs("shell-agent"), "{:?}", shop.rivetd.processes());
        assert_eq!(shop.client.text(&task, "error").await, "");
        assert_eq!(shop.summary(&task).await, ["added work*"]);

        shop.follow_up(&task, "say \"$(cat work)\"").await;
        assert_eq!(shop.client.text(&task, "assistant").await, "readykept");
        shop.client.call("archive_task", json!({ "worktreeId": task.id })).await;
        eventually("archiving ends the idle agent", async || {
            shop.rivetd.processes().is_empty().then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_turn_takes_its_background_processes_with_it_and_a_limit_is_not_done() {
    let shop = Scenario::start().await;
    let task = shop.create_task("setsid sleep 6001 & limit 'out of steps'").await;
    shop.client.until(&task, "limit").await;
    assert!(!shop.runs("sleep 6001"));
    assert_has(&shop.client.text(&task, "outcome").await, "out of steps");
}

#[tokio::test]
async fn archive_and_restore_keep_all_work_and_every_turn_has_a_checkpoint() {
    let shop = Scenario::start().await;
    let task = shop.run_task("echo 1 > new; echo more >> README.md").await;
    shop.follow_up(&task, "echo 2 > new").await;
    let (worktree, id) = (shop.worktree(&task), json!({ "worktreeId": task.id }));
    let events = shop.rivetd.events().await;
    let checkpoints = events.iter().filter(|event| event["type"] == "RunEnded");
    let show = |commit: &str, path| worktree.git(&["show", &format!("{commit}:{path}")]);
    assert_eq!(
        checkpoints.map(|end| show(text(&end["data"]["checkpoint"]), "new")).collect::<Vec<_>>(),
        ["1", "2"]
    );
    assert_eq!(worktree.git(&["status", "--porcelain"]), " M README.md\n?? new", "the index is the agent's");

    worktree.write("by-hand", "3");
    shop.client.call("archive_task", id.clone()).await;
    shop.client.refused("list_changes", id.clone(), "worktree_archived").await;
    let last = format!("refs/rivetd/{}/checkpoint", task.id);
    let saved = async || worktree.git(&["ls-tree", &last]).contains("by-hand").then_some(());
    eventually("archiving takes a checkpoint", saved).await;
    shop.client.call("restore_task", id).await;
    assert_eq!(shop.summary(&task).await, ["modified README.md*", "added by-hand*", "added new*"]);
    shop.follow_up(&task, "say \"$(cat new)\"").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "2");
}

#[tokio::test]
async fn streamed_text_is_gathered_and_tool_output_condensed() {
    let shop = Scenario::start().await;
    let task = shop.run_task("flood 20000; tool Bash 'seq 5000'; tool Bash 'echo no; false'").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "0123456789abcdefghi ".repeat(20_000));
    let transcript = shop.client.transcript(&task).await;
    assert!(transcript.len() < 150, "{} entries", transcript.len());
    let tools: Vec<_> =
        transcript.iter().filter(|entry| entry["kind"] == "tool").map(|it| text(&it["text"])).collect();
    assert_eq!([tools[0], tools[3]], ["Bash seq 5000", "→ failed: no"]);
    assert!(tools[1].starts_with("→ 1\n2\n") && tools[1].ends_with("\n5000") && tools[1].len() < 1100);
}

#[tokio::test]
async fn no_other_agent_stands_in_for_a_default_that_is_not_ready() {
    let shop = Scenario::with("worker.default_provider = 'claude'", &[]).await;
    let mut arguments = json!({ "repoId": shop.repo, "prompt": "say hello", "clientRequestId": "first" });
    shop.client.refused("create_task", arguments.clone(), "provider_unavailable").await;
    arguments["provider"] = json!("shell");
    shop.client.call("create_task", arguments).await;
}

#[tokio::test]
async fn claude_code_keeps_the_cloud_that_the_workers_environment_chose() {
    let mut rivetd = testkit::Rivetd::default();
    let (claude, seen) = (rivetd.root().join("claude"), rivetd.root().join("seen"));
    fs::write(&claude, format!("env > {0}.$$; mv {0}.$$ {0}", seen.display())).unwrap();
    rivetd.configure(&format!("providers.claude.command = ['sh', {claude:?}]"));
    rivetd
        .env
        .extend(["CLAUDE_CODE_USE_BEDROCK", "AWS_SECRET_ACCESS_KEY"].map(|name| (name.into(), "1".into())));
    rivetd.start().await;
    until_exists(&seen).await;
    let seen = fs::read_to_string(seen).unwrap();
    assert!(seen.contains("CLAUDE_CODE_USE_BEDROCK=1") && !seen.contains("AWS_SECRET"), "{seen}");
}
