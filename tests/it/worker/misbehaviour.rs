//! Agents that do what they should not.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;
use testkit::{Scenario, eventually};

use super::{Tasks, assert_has};

const UNCONFINED: &str = "worker.confine = false";

#[tokio::test]
async fn work_on_another_branch_comes_back_to_the_tasks_own() {
    let shop = Scenario::start().await;
    let task =
        shop.run_task("git switch -qc other; echo 1 > a; git add a; git commit -qm A; echo 1 > b").await;
    let worktree = shop.worktree(&task);
    assert_has(&shop.client.text(&task, "info").await, "had left the branch");
    assert_eq!(worktree.git(&["branch", "--show-current"]), task.branch);
    assert_eq!(shop.summary(&task).await, ["added a", "added b*"]);

    // Here the branch cannot follow without losing its own commit.
    shop.follow_up(&task, "git switch -q --detach HEAD^; echo 1 > c; git add c; git commit -qm C").await;
    assert_eq!(worktree.git(&["log", "-1", "--format=%s %D"]), format!("A HEAD -> {}, other", task.branch));
    assert_eq!(shop.summary(&task).await, ["added b*", "added c*"]);
    assert_has(
        &worktree.git(&["log", "--format=%s", &format!("refs/rivetd/{}/checkpoint", task.id)]),
        "\nC\n",
    );

    shop.follow_up(&task, &format!("git switch -q --detach; git branch -qD {}", task.branch)).await;
    assert_eq!(worktree.git(&["branch", "--show-current"]), task.branch);
}

#[tokio::test]
async fn a_rebase_left_half_done_is_named_shown_and_can_be_finished() {
    let shop = Scenario::start().await;
    let script = "git branch side; echo mine > README.md; git commit -qam Mine
        git switch -q side; echo theirs > README.md; git commit -qam Theirs; git switch -q -; git rebase side
        touch \"$(git rev-parse --git-dir)/index.lock\"";
    let task = shop.run_task(script).await;
    assert_has(&shop.client.text(&task, "info").await, "rebase is unfinished");
    assert_has(&shop.changes(&task, json!({ "includeDiff": true })).await.to_string(), "+<<<<<<<");
    shop.follow_up(&task, "echo both > README.md; git add .; GIT_EDITOR=true git rebase --continue").await;
    assert_eq!(shop.summary(&task).await, ["modified README.md"]);
    assert_eq!(shop.client.text(&task, "error").await, "");
}

#[tokio::test]
async fn a_deleted_worktree_comes_back_from_its_last_checkpoint() {
    for config in ["", UNCONFINED] {
        let shop = Scenario::with(config, &["--setup", "mkdir -p cache; echo '*' > cache/.gitignore"]).await;
        let task = shop.run_task("echo 1 > a; git add a; git commit -qm A; echo 2 > b; rm README.md").await;
        shop.follow_up(&task, "rm -rf \"$PWD\"").await;
        assert_has(&shop.client.text(&task, "info").await, "The checkout was missing");
        assert_eq!(shop.summary(&task).await, ["deleted README.md*", "added a", "added b*"]);
        shop.follow_up(&task, "say \"$(git status --porcelain; ls -d cache)\"").await;
        assert_eq!(shop.client.text(&task, "assistant").await, " D README.md\n?? b\ncache");
    }
}

#[tokio::test]
async fn a_checkout_that_lost_its_link_to_the_clone_gets_it_back() {
    let shop = Scenario::start().await;
    let task = shop.run_task("echo 1 > a").await;
    for damage in ["rm .git", "rm .git; git init -q", "rm -r \"$(git rev-parse --git-dir)\""] {
        shop.follow_up(&task, damage).await;
        assert_eq!(
            shop.worktree(&task).git(&["status", "-sb"]),
            format!("## {}\n?? a", task.branch),
            "{damage}"
        );
    }
    assert_eq!(shop.client.text(&task, "error").await, "");
}

#[tokio::test]
async fn a_worktree_replaced_by_a_link_is_never_followed() {
    let shop = Scenario::start().await;
    let task = shop.run_task("echo 1 > mine").await;
    let (worktree, id) = (shop.worktree(&task), json!({ "worktreeId": task.id }));
    shop.checkout.write("private", "hunter2");
    fs::remove_dir_all(&worktree.path).unwrap();
    symlink(&shop.checkout.path, &worktree.path).unwrap();

    shop.client.refused("list_changes", id.clone(), "checkout_not_ready").await;
    shop.client
        .refused("read_file", json!({ "worktreeId": task.id, "path": "private" }), "checkout_not_ready")
        .await;
    shop.client.call("archive_task", id.clone()).await;
    eventually("the agent is stopped", async || shop.rivetd.processes().is_empty().then_some(())).await;
    shop.client.call("restore_task", id).await;
    shop.follow_up(&task, "echo 1 > more").await;
    assert_eq!(shop.summary(&task).await, ["added mine*", "added more*"]);
    assert_eq!(shop.checkout.git(&["status", "--porcelain"]), "?? private");
}

#[tokio::test]
async fn odd_bytes_and_a_huge_line_do_not_stop_the_turn() {
    let shop = Scenario::start().await;
    let script = r#"raw '{"event":"text_delta","text":"a\u0000b "}'; say "$(printf 'c\377d ')"
        printf 'not json\0\377\n' >&3; head -c 100000000 /dev/zero | tr '\0' x >&3; raw ''; say end"#;
    let task = shop.run_task(script).await;
    assert_eq!(shop.client.text(&task, "assistant").await, "a\0b c\u{fffd}d end");
}

#[tokio::test]
async fn a_long_answer_is_kept_whole_across_every_cut() {
    let shop = Scenario::start().await;
    let task = shop.run_task(r#"say "x$(printf '🦀%.0s' $(seq 60000))""#).await;
    assert!(shop.client.text(&task, "assistant").await == format!("x{}", "🦀".repeat(60_000)));
}

#[tokio::test]
async fn a_command_too_long_to_show_is_denied() {
    let shop = Scenario::start().await;
    let task = shop.run_task(r#"ask "echo $(printf 'x%.0s' $(seq 70000))" || say denied"#).await;
    assert_eq!(shop.client.text(&task, "assistant").await, "denied");
    assert_has(&shop.client.text(&task, "info").await, "Too long");
}

#[tokio::test]
async fn an_agent_that_goes_silent_or_dies_fails_its_turn_and_frees_its_slot() {
    let shop = Scenario::with("worker.max_runs = 1\nproviders.shell.max_silence_seconds = 8", &[]).await;
    let (silent, dying) = (shop.create_task("echo 1 > a; sleep 6001").await, shop.create_task("die").await);
    assert_has(&shop.failure(&silent).await, "said nothing for 8 s");
    assert!(!shop.runs("sleep 6001"));
    assert_eq!(shop.summary(&silent).await, ["added a*"]);
    assert_has(&shop.failure(&dying).await, "shell");
    shop.follow_up(&dying, "say back").await;
}
