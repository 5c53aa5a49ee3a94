use std::fs;

use serde_json::{Value, json};
use testkit::{SHELL_AGENT, Scenario, TaskRef, unique};

use super::{checkout_of, each, read, shop, turn};

const COMMIT: &str = "git -c user.name=Agent -c user.email=agent@example.com commit -qam Work";

async fn changes(shop: &Scenario, task: &TaskRef) -> Value {
    shop.client.call("list_changes", json!({ "worktreeId": task.id, "includeDiff": true })).await
}

#[tokio::test]
async fn a_fork_has_the_files_and_the_conversation_of_its_turn_and_leaves_the_original_alone() {
    let other = format!("providers.other = {{ kind = 'rpc', command = [{SHELL_AGENT:?}] }}");
    let shop = shop(&format!("worker.confine = false\n{other}"), &[]).await;
    let first =
        format!("echo one > kept.txt; git add .; {COMMIT}; echo x > run.sh; chmod +x run.sh; say Alpha.");
    let original = shop.run_task(&first).await;
    let (files, said) = (changes(&shop, &original).await, shop.client.transcript(&original).await);
    assert_eq!(each(&files["files"], "uncommitted"), [false, true]);
    turn(&shop, &original, "echo two > kept.txt; rm run.sh; say Beta.").await;
    let later = (changes(&shop, &original).await, shop.client.task(&original).await);

    let arguments =
        json!({ "worktreeId": original.id, "turn": 1, "provider": "other", "clientRequestId": unique() });
    let fork: TaskRef = shop.client.call("fork_task", arguments.clone()).await.into();
    assert_eq!(shop.client.call("fork_task", arguments).await["worktreeId"], fork.id);
    let view = shop.client.task(&fork).await;
    assert_eq!(
        [&view["status"], &view["chats"][0]["provider"], &view["baseBranch"]],
        ["done", "other", "main"]
    );
    assert_eq!(view["forkedFrom"], json!({ "worktreeId": original.id, "turn": 1 }));
    assert_eq!(changes(&shop, &fork).await, files);
    let copied = json!(shop.client.transcript(&fork).await);
    assert_eq!(each(&copied, "text")[..said.len()], each(&json!(said), "text"));
    assert!(!copied.to_string().contains("Beta"));

    turn(&shop, &fork, "Go on\n#!\necho \"$PROMPT\" > told.txt").await;
    let told = read(&shop, &fork, "told.txt").await.to_string();
    assert!(
        told.contains("[assistant] Alpha.") && told.contains("Go on") && !told.contains("Beta"),
        "{told}"
    );
    turn(&shop, &fork, "echo \"$PROMPT\" > told.txt").await;
    assert!(!read(&shop, &fork, "told.txt").await.to_string().contains("Alpha"), "it is told once");
    assert_eq!((changes(&shop, &original).await, shop.client.task(&original).await), later);
    assert_eq!(shop.rivetd.json(&["stats"]).await["total"]["turns"], 4, "copies count as no turns");
}

#[tokio::test]
async fn a_fork_with_a_prompt_is_set_up_and_runs_while_the_original_is_at_work() {
    let shop = shop("", &["--setup", "echo ready >> setup.log"]).await;
    shop.checkout.commit(&[(".gitignore", "setup.log\n")]);
    let original = shop.run_task("echo one > a.txt").await;
    shop.client.send(&original, "echo two > a.txt; say Waiting; await_file never").await;
    shop.client.until_said(&original, "Waiting").await;

    let fork: TaskRef = shop
        .rivetd
        .json(&["task", "fork", &original.id, "Other\n#!\ncat a.txt setup.log > b.txt"])
        .await
        .into();
    assert_eq!(shop.client.until(&fork, "done").await["title"], "Other");
    assert_eq!(read(&shop, &fork, "b.txt").await, "one\nready\n");
    assert!(!shop.client.text(&fork, "info").await.contains("missing"));
    for number in [0, 2] {
        let arguments = json!({ "worktreeId": original.id, "turn": number });
        assert!(
            shop.client
                .refused("fork_task", arguments, "invalid_argument")
                .await
                .contains("no finished turn")
        );
    }
    let arguments = json!({ "worktreeId": original.id, "provider": "nobody" });
    shop.client.refused("fork_task", arguments, "provider_unavailable").await;
}

#[tokio::test]
async fn forks_count_against_the_hourly_limit() {
    let shop = shop("limits.task_creations_per_hour = 1", &[]).await;
    let task = shop.run_task("true").await;
    shop.client.refused("fork_task", json!({ "worktreeId": task.id }), "create_rate_limited").await;
}

#[tokio::test]
async fn gc_frees_only_archived_checkouts_and_a_restore_brings_the_files_back() {
    let mut shop = shop("", &[]).await;
    let (task, live) = (shop.run_task("echo work > a.txt").await, shop.run_task("true").await);
    let nested = shop.run_task("true").await;
    let folder = checkout_of(&shop.rivetd, &task);
    testkit::Checkout::new(checkout_of(&shop.rivetd, &nested).join("vendor"));
    for archived in [&task, &nested] {
        shop.client.call("archive_task", json!({ "worktreeId": archived.id })).await;
    }
    shop.rivetd.stop();
    fs::write(folder.join("by-hand.txt"), "late edit").unwrap();

    assert_eq!(shop.rivetd.json(&["gc", "--older-than", "1d"]).await["freed"], json!([]));
    assert_eq!(shop.rivetd.json(&["gc", "--dry-run"]).await["freed"], json!([task.id, nested.id]));
    assert!(folder.exists());
    let collected = shop.rivetd.json(&["gc"]).await;
    assert_eq!(collected["freed"], json!([task.id]));
    assert!(collected["kept"][0]["reason"].as_str().unwrap().contains("vendor"), "{collected}");
    assert!(!folder.exists() && checkout_of(&shop.rivetd, &live).exists());
    assert_eq!(shop.rivetd.json(&["gc", "--force"]).await["freed"], json!([nested.id]));

    shop.rivetd.start().await;
    assert_eq!(each(&shop.rivetd.json(&["history", &task.id, "--diff"]).await["files"], "path"), ["a.txt"]);
    let fork: TaskRef = shop.client.call("fork_task", json!({ "worktreeId": task.id })).await.into();
    assert_eq!(read(&shop, &fork, "a.txt").await, "work\n");
    shop.client.call("restore_task", json!({ "worktreeId": task.id })).await;
    assert_eq!(read(&shop, &task, "by-hand.txt").await, "late edit");
    turn(&shop, &task, "cat a.txt by-hand.txt > both.txt").await;
    assert_eq!(read(&shop, &task, "both.txt").await, "work\nlate edit");
}

#[tokio::test]
async fn restoring_brings_back_a_checkout_that_an_interrupted_gc_had_removed() {
    let mut shop = shop("", &[]).await;
    let task = shop.run_task("echo work > a.txt").await;
    shop.rivetd.stop();
    shop.rivetd.json(&["task", "archive", &task.id]).await;
    fs::remove_dir_all(checkout_of(&shop.rivetd, &task)).unwrap();

    shop.rivetd.json(&["task", "restore", &task.id]).await;
    assert_eq!(shop.rivetd.json(&["task", "diff", &task.id]).await["files"][0]["path"], "a.txt");
}

#[tokio::test]
async fn a_fork_of_a_very_long_turn_has_its_start_and_its_end_and_counts_the_rest() {
    let shop = shop("", &[]).await;
    let original = shop.run_task(r#"seq 22000 | sed 's/.*/{"event":"info","text":"&"}/' >&3"#).await;
    turn(&shop, &original, "say Later.").await;
    let arguments = json!({ "worktreeId": original.id, "turn": 1, "clientRequestId": unique() });
    let copied = shop.client.transcript(&shop.client.call("fork_task", arguments).await.into()).await;

    let texts = Vec::from_iter(copied.iter().map(|entry| entry["text"].as_str().unwrap()));
    let gap = texts.iter().position(|text| text.ends_with("left out of this copy.")).unwrap();
    let number = |at: usize| texts[at].split(' ').next().unwrap().parse::<usize>().unwrap();
    assert_eq!([number(1), number(gap - 1) + number(gap) + 1], [1, number(gap + 1)]);
    assert_eq!(texts[gap + 22_000 - number(gap + 1) + 1..][..2], ["22000", "done"]);
    assert!(gap > 3000 && texts.len() > 15_000 && !texts.contains(&"Later."), "{gap} of {}", texts.len());
}

#[tokio::test]
async fn an_answer_that_was_streamed_in_pieces_is_retold_whole() {
    let shop = shop("", &[]).await;
    let task = shop.create_task("say src/mid; await_file go; say 'dleware.rs is done'").await;
    shop.client.until_said(&task, "src/mid").await;
    std::fs::write(super::checkout_of(&shop.rivetd, &task).join("go"), "").unwrap();
    shop.client.until(&task, "done").await;

    let fork: TaskRef = shop.rivetd.json(&["task", "fork", &task.id]).await.into();
    turn(&shop, &fork, "Go on\n#!\necho \"$PROMPT\" > told.txt").await;
    let then = shop.rivetd.run(&["history", &task.id, "--as-of", &commands::now().to_rfc3339()]).await.stdout;
    for told in [read(&shop, &fork, "told.txt").await.to_string(), then] {
        assert!(told.contains("src/middleware.rs is done"), "{told}");
    }
}
