//! `kill -9`, of the server and of agents.

use rustix::process::{Signal, kill_process};
use testkit::{Scenario, eventually};

use super::{Tasks, assert_has, counted, text, until_exists};

#[tokio::test]
async fn an_agent_outlives_the_server_and_every_line_is_stored_once() {
    let mut shop = Scenario::with("worker.max_runs = 1", &[]).await;
    let script = r#"for n in $(seq 300); do
        say "$n,"; ((n % 10)) || tool; ((n % 100)) || { touch at-$n; await_file after-$n; }
    done"#;
    let task = shop.create_task(script).await;
    let worktree = shop.worktree(&task);
    until_exists(&worktree.path.join("at-100")).await;
    shop.client.send(&task, "say 301,").await;
    let queued = shop.create_task("say later").await;

    shop.rivetd.kill();
    worktree.write("after-100", "");
    until_exists(&worktree.path.join("at-200")).await;
    shop.rivetd.start().await;
    shop.client.until_said(&task, "200,").await;
    assert_eq!(shop.client.task(&queued).await["status"], "queued", "the agent has its slot back");

    // This time the turn ends while no server runs.
    shop.rivetd.stop();
    worktree.write("after-200", "");
    worktree.write("after-300", "");
    until_exists(&worktree.path.join("at-300")).await;
    shop.rivetd.start().await;
    assert_eq!(shop.client.until(&task, "done").await["usage"]["inputTokens"], 20);
    assert_eq!(shop.client.text(&task, "assistant").await, counted(1..=301));
    assert_eq!(shop.client.text(&task, "tool").await, "Bash true".repeat(30));
    shop.client.until(&queued, "done").await;
}

#[tokio::test]
async fn a_crash_at_any_moment_of_a_short_task_neither_loses_nor_repeats_it() {
    let mut shop = Scenario::start().await;
    let mut tasks = vec![];
    for millis in [0, 2, 5, 10, 15, 20, 30, 45, 70, 110] {
        tasks.push(shop.create_task("echo ran >> count; say once").await);
        tokio::time::sleep(std::time::Duration::from_millis(millis)).await;
        shop.rivetd.kill();
        shop.rivetd.start().await;
    }
    for task in &tasks {
        shop.client.until(task, "done").await;
        assert_eq!(shop.client.text(task, "assistant").await, "once");
        assert_eq!(shop.summary(task).await, ["added count*"]);
        assert_eq!(shop.read(task, "count").await, "ran\n");
    }
}

#[tokio::test]
async fn if_the_agent_died_too_the_turn_fails_and_a_message_resumes_it() {
    let mut shop = Scenario::start().await;
    let task = shop.create_task("echo kept > work; setsid sleep 6001 & say before,; sleep 6002").await;
    shop.client.until_said(&task, "before").await;
    shop.rivetd.kill();
    for (pid, _) in shop.rivetd.processes().iter().filter(|(_, command)| command.contains("agent-session")) {
        kill_process(*pid, Signal::KILL).unwrap();
    }
    shop.rivetd.start().await;
    assert_has(&shop.failure(&task).await, "died");
    assert!(!shop.runs("sleep 600"));
    shop.follow_up(&task, "say \"$(cat work)\"").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "before,kept");
}

#[tokio::test]
async fn what_people_decide_while_the_server_is_down_is_carried_out() {
    let mut shop = Scenario::start().await;
    let asking = shop.create_task("ask 'make a' && ask 'make a' && say twice").await;
    let prompt = shop.client.until(&asking, "awaiting_input").await["chats"][0]["pendingPrompts"][0].clone();
    let [cancelled, abandoned, revived] = [
        shop.create_task("say ready; sleep 6001").await,
        shop.create_task("say ready; sleep 6002").await,
        shop.create_task("say ready; sleep 6003").await,
    ];
    for task in [&cancelled, &abandoned, &revived] {
        shop.client.until_said(task, "ready").await;
    }
    shop.rivetd.kill();
    shop.rivetd.json(&["task", "answer", &asking.chat, text(&prompt["id"]), "--allow", "--always"]).await;
    shop.rivetd.json(&["task", "cancel", &cancelled.id]).await;
    shop.rivetd.json(&["task", "abandon", &abandoned.id]).await;
    shop.rivetd.json(&["task", "abandon", &revived.id]).await;
    shop.rivetd.json(&["task", "send", &revived.id, "say ' again'"]).await;

    shop.rivetd.start().await;
    shop.client.until(&asking, "done").await;
    assert_eq!(shop.client.text(&asking, "assistant").await, "twice");
    shop.client.until(&cancelled, "cancelled").await;
    shop.client.until(&revived, "done").await;
    assert_eq!(shop.client.text(&revived, "assistant").await, "ready again");
    eventually("the abandoned agent is stopped", async || (!shop.runs("sleep 600")).then_some(())).await;
}

#[tokio::test]
async fn a_cancel_does_not_wait_for_a_flood_to_be_stored() {
    let mut shop = Scenario::start().await;
    let flood =
        r#"line=$(printf '%030000d' 0); yes "{\"event\":\"text_delta\",\"text\":\"$line\"}" | head -400 >&3"#;
    let task = shop.create_task(&format!("say ready; await_file go; {flood}; touch said; sleep 6001")).await;
    shop.client.until_said(&task, "ready").await;
    shop.rivetd.kill();
    shop.worktree(&task).write("go", "");
    until_exists(&shop.worktree(&task).path.join("said")).await;
    shop.rivetd.json(&["task", "cancel", &task.id]).await;
    shop.rivetd.start().await;
    shop.client.until(&task, "cancelled").await;
    shop.follow_up(&task, "say after").await;

    let transcript = shop.client.transcript(&task).await;
    let said: Vec<_> = transcript.iter().map(|entry| text(&entry["text"])).collect();
    assert!((4 << 20..5 << 20).contains(&said.concat().len()));
    assert_has(said[said.len() - 5], "only in its session's journal");
    assert_eq!(said[said.len() - 2], "after");
}

#[tokio::test]
async fn a_task_goes_on_after_the_worker_lost_its_journal() {
    let shop = Scenario::start().await;
    let task = shop.create_task("flood 5; tool; say ready; sleep 6001").await;
    shop.client.until_said(&task, "ready").await;
    shop.cancel(&task).await;
    std::fs::remove_dir_all(shop.worktree(&task).path.with_file_name("chats")).unwrap();
    shop.follow_up(&task, "say ' anew'").await;
    assert!(shop.client.text(&task, "assistant").await.ends_with("ready anew"));
}
