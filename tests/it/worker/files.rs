//! `list_changes` and `read_file`.

use serde_json::{Value, json};
use testkit::Scenario;

use super::{Tasks, assert_has, text};

fn lines(count: u32, word: &str) -> String {
    (1..=count).map(|number| format!("{word} {number}\n")).collect()
}

#[tokio::test]
async fn committed_uncommitted_and_untracked_work_is_listed_alike() {
    let shop = Scenario::start().await;
    let (moved, staged) = (lines(30, "moved"), lines(30, "staged"));
    shop.checkout.commit(&[
        ("moved", &moved),
        ("staged", &staged),
        ("gone", "x\n"),
        (".gitignore", "*.log\n"),
    ]);
    let script = r#"echo 1 > committed; git add committed; git commit -qm Add
        mkdir 'my dir'; mv moved 'my dir/déjà vu'; echo more >> 'my dir/déjà vu'; git mv staged ./-rf; rm gone
        printf 'a\0b' > image.png; printf 'caf\351\n' > latin1; echo 1 > "$(printf 'bad\377name')"
        echo 1 > '*'; echo noise > debug.log; echo more >> README.md"#;
    let task = shop.run_task(script).await;
    let expected = [
        "added **",
        "renamed -rf*",
        "modified README.md*",
        "added bad\u{fffd}name*",
        "added committed",
        "deleted gone*",
        "added image.png*",
        "added latin1*",
        "renamed my dir/déjà vu*",
    ];
    assert_eq!(shop.summary(&task).await, expected);

    let changes = shop.changes(&task, json!({ "includeDiff": true })).await;
    let file =
        |path: &str| changes["files"].as_array().unwrap().iter().find(|it| it["path"] == path).unwrap();
    let renamed = file("my dir/déjà vu");
    assert_eq!(
        [&renamed["oldPath"], &renamed["additions"], &renamed["deletions"]],
        [&json!("moved"), &json!(1), &json!(0)]
    );
    assert_has(text(&renamed["diff"]), "rename to my dir/déjà vu\n");
    assert_has(text(&file("README.md")["diff"]), " # Shop\n+more\n");
    assert_has(text(&file("latin1")["diff"]), "+caf\u{fffd}\n");
    assert_eq!(
        [&file("image.png")["binary"], &file("gone")["binary"], &changes["truncated"]],
        [true, false, false]
    );

    for (paths, count) in
        [(json!(["*"]), 1), (json!(["./my dir/", "-rf"]), 2), (json!(["."]), 9), (json!(["REA"]), 0)]
    {
        assert_eq!(shop.changes(&task, json!({ "paths": paths })).await["totalFiles"], count, "{paths}");
    }
    shop.client
        .refused("list_changes", json!({ "worktreeId": task.id, "paths": ["../x"] }), "invalid_argument")
        .await;
    assert_eq!(shop.read(&task, "my dir/déjà vu").await, moved + "more\n");
    assert_eq!(shop.read(&task, "latin1").await, "caf\u{fffd}\n");
    shop.client
        .refused("read_file", json!({ "worktreeId": task.id, "path": "image.png" }), "binary_file")
        .await;
}

#[tokio::test]
async fn what_the_base_branch_gained_is_never_the_tasks_work() {
    let shop = Scenario::start().await;
    let task = shop.run_task("echo 1 > mine; git add mine; git commit -qm Mine").await;
    shop.checkout.commit(&[("theirs", "1")]);
    shop.run_task("say 'This fetches.'").await;
    assert_eq!(shop.summary(&task).await, ["added mine"]);
    shop.follow_up(&task, "git merge -q --no-edit origin/main; say \"$(cat theirs)\"").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "1");
    assert_eq!(shop.summary(&task).await, ["added mine"]);
}

#[tokio::test]
async fn each_cap_falls_between_characters_and_a_large_diff_crowds_out_no_small_one() {
    let shop = Scenario::start().await;
    shop.checkout.commit(&[("a-tracked", "")]);
    let task = shop.run_task("echo small > z").await;
    let worktree = shop.worktree(&task);
    for (name, padding) in [("a-tracked", ""), ("a-tracked", "x"), ("a-new", "xx"), ("a-new", "xxx")] {
        let content = format!("{padding}{}", "🦀".repeat(50_000));
        worktree.write(name, &content);
        let changes = shop.changes(&task, json!({ "includeDiff": true, "paths": [name, "z"] })).await;
        let diffs: Vec<_> =
            changes["files"].as_array().unwrap().iter().map(|file| text(&file["diff"])).collect();
        assert!(diffs[0].ends_with('🦀') && diffs[1].ends_with("+small\n") && changes["truncated"] == true);
        assert!((35_000..=40 << 10).contains(&diffs.concat().len()));

        let mut read = String::new();
        loop {
            let arguments = json!({ "worktreeId": task.id, "path": name, "offset": read.chars().count() });
            let page = shop.client.call("read_file", arguments).await;
            read += text(&page["content"]);
            if page["truncated"] == false {
                break assert!(read == content && page["size"] == content.len());
            }
        }
    }
    worktree.write("long", "a".repeat(39_999) + "éé");
    assert!(shop.read(&task, "long").await == "a".repeat(39_999) + "é");
}

#[tokio::test]
async fn many_and_huge_files_are_counted_and_cut() {
    let shop = Scenario::start().await;
    let task = shop.run_task("mkdir many; cd many; seq 3000 | xargs touch").await;
    std::fs::File::create(shop.worktree(&task).path.join("huge")).unwrap().set_len(20 << 30).unwrap();
    let changes = shop.changes(&task, json!({ "includeDiff": true })).await;
    assert_eq!([&changes["totalFiles"], &changes["truncated"]], [&json!(3001), &json!(true)]);
    assert_eq!(
        [&changes["files"][0]["path"], &changes["files"][0]["binary"]],
        [&json!("huge"), &json!(true)]
    );
    std::fs::remove_file(shop.worktree(&task).path.join("README.md")).unwrap();
    let moved = shop.changes(&task, json!({ "paths": ["huge", "README.md"] })).await;
    assert_eq!(moved["totalFiles"], 2, "it is not read as a deleted file's new place either");
    let saved = shop.worktree(&task).git(&["ls-tree", &format!("refs/rivetd/{}/checkpoint:many", task.id)]);
    assert_eq!(saved.lines().count(), 3000);
}

#[tokio::test]
async fn read_file_stays_in_the_checkout_and_out_of_git() {
    let shop = Scenario::start().await;
    let secret = shop.rivetd.root().join("secret");
    std::fs::write(&secret, "hunter2").unwrap();
    let script = format!(
        "ln -s {secret:?} absolute; ln -s ../base.json relative; ln -s .. up; ln -s .git git-link; ln -s loop loop
         ln -s README.md inside; mkdir folder; mkfifo pipe; git init -q nested"
    );
    let task = shop.run_task(&script).await;
    let ask = |path: &str| -> Value { json!({ "worktreeId": task.id, "path": path }) };
    let refusals = [
        ("../base.json", "`..`"),
        ("folder/../../base.json", "`..`"),
        (secret.to_str().unwrap(), "relative"),
        ("absolute", "leads out"),
        ("relative", "leads out"),
        ("up/base.json", "leads out"),
        ("up/missing", "leads out"),
        (".git", ".git"),
        (".GIT/config", ".git"),
        ("nested/.git/config", ".git"),
        ("git-link", ".git"),
        ("loop", "cannot be read"),
        ("folder", "a folder"),
        ("pipe", "not a regular file"),
    ];
    for (path, why) in refusals {
        assert_has(&shop.client.refused("read_file", ask(path), "invalid_argument").await, why);
    }
    shop.client.refused("read_file", ask("missing"), "not_found").await;
    assert_eq!(shop.read(&task, "./inside").await, "# Shop\n");
    assert!(!shop.changes(&task, json!({ "includeDiff": true })).await.to_string().contains("hunter2"));
}
