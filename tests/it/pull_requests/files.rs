//! Preparing, committing and discarding exactly what is named.

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use super::desk::{Desk, assert_has, text};

/// One change of each kind, to the files of [`odd_repository`].
const ODD_CHANGES: &str = r"rm gone.txt; mv old.txt new.txt; printf '\0\1\2' > image.bin; chmod +x run.sh
    ln -sfn /etc/passwd link; rm was-file; mkdir was-file; echo in > was-file/in; echo new > -rf; echo new > '*.md'
    echo new > ':(top)a b'; printf new > $'caf\xc3\xa9\n.txt'; echo other >> README.md; git add README.md -- -rf";
const ODD_PATHS: [&str; 12] = [
    "gone.txt",
    "old.txt",
    "new.txt",
    "image.bin",
    "run.sh",
    "link",
    "was-file",
    "was-file/in",
    "-rf",
    "*.md",
    ":(top)a b",
    "caf\u{e9}\n.txt",
];

async fn odd_repository() -> Desk {
    let desk = Desk::local(&[]).await;
    symlink("README.md", desk.shop.checkout.path.join("link")).unwrap();
    let names = ["gone.txt", "old.txt", "image.bin", "run.sh", "was-file", "-rf", ".gitignore"];
    desk.shop.checkout.commit(&names.map(|name| (name, if name == ".gitignore" { "*.log\n" } else { name })));
    desk
}

#[tokio::test]
async fn files_of_every_kind_are_committed_as_they_were_captured() {
    let desk = odd_repository().await;
    let mut work = desk.drafted(ODD_CHANGES).await;
    let prepared = work.prepare(json!({ "paths": ODD_PATHS })).await;
    let renamed =
        prepared["files"].as_array().unwrap().iter().find(|file| file["status"] == "renamed").unwrap();
    assert_eq!([&renamed["oldPath"], &renamed["path"]], ["old.txt", "new.txt"]);
    work.follow_up("echo later > new.txt; echo later > later.txt").await;
    let files = work.listing();

    let head = work.act("commit").await;
    assert_eq!(work.listing(), files, "no file is touched");
    assert_eq!(work.status(), "M  README.md\n M new.txt\n?? later.txt");
    let tree =
        work.files.git(&["ls-tree", "-r", "-z", "--format=%(objectmode) %(objectsize) %(path)", &head]);
    let expected = [
        "100644 4 *.md",
        "100644 4 -rf",
        "100644 6 .gitignore",
        "100644 4 :(top)a b",
        "100644 7 README.md",
        "100644 3 \"caf\\303\\251\\n.txt\"",
        "100644 3 image.bin",
        "120000 11 link",
        "100644 7 new.txt",
        "100755 6 run.sh",
        "100644 3 was-file/in",
    ];
    let unquoted = |entry: &str| entry.replace("caf\u{e9}\n.txt", "\"caf\\303\\251\\n.txt\"");
    assert_eq!(Vec::from_iter(tree.split_terminator('\0').map(unquoted)), expected);
    assert_has(&work.cannot("commit", "stale_preparation").await, &head);
}

#[tokio::test]
async fn files_of_every_kind_are_discarded_and_nothing_else_is() {
    let desk = odd_repository().await;
    let work = desk.work("echo other >> README.md; echo kept > kept.md; echo kept > build.log").await;
    let before = work.listing();
    work.follow_up(&ODD_CHANGES.replace("echo other >> README.md;", "")).await;
    let changed = work.listing();
    let discard = |paths: Value| json!({ "paths": paths, "confirm": true });

    work.refused("discard_changes", json!({ "paths": ["-rf"], "confirm": false }), "invalid_argument").await;
    for paths in [
        json!([]),
        json!(["."]),
        json!([""]),
        json!(["../x"]),
        json!([".git"]),
        json!(["was-file"]),
        json!(["*"]),
    ] {
        work.refused("discard_changes", discard(paths), "invalid_argument").await;
    }
    assert_eq!(work.call("discard_changes", discard(json!(["build.log"]))).await["discarded"], json!([]));
    assert_eq!(work.listing(), changed);

    let discarded = work.call("discard_changes", discard(json!(ODD_PATHS))).await;
    assert_eq!(discarded["discarded"].as_array().unwrap().len(), ODD_PATHS.len());
    assert_eq!(work.listing(), before);
    assert_eq!(work.status(), "M  README.md\n?? kept.md");
}

#[tokio::test]
async fn a_preparation_is_reused_until_something_changes_and_is_stale_once_head_moves() {
    let desk = Desk::local(&[]).await;
    let commit = "git -c user.name=Agent -c user.email=agent@example.com commit -qm Own";
    let mut work = desk
        .drafted(&format!("echo a > a; git add a; {commit}; mkdir dir; echo b > dir/b; echo c > c"))
        .await;
    let first = work.preparation.clone();
    let paths = |prepared: Value| {
        Vec::from_iter(prepared["files"].as_array().unwrap().iter().map(|it| text(&it["path"]).to_owned()))
    };

    assert_eq!(paths(work.prepare(json!({ "paths": ["./dir/"] })).await), ["a", "dir/b"]);
    assert_eq!(paths(work.prepare(json!({ "paths": [] })).await), ["a"]);
    work.cannot("commit", "invalid_argument").await;
    assert_eq!(work.prepare(json!({})).await["preparationId"], first);
    assert_ne!(work.prepare(json!({ "refresh": true })).await["preparationId"], first);
    for (arguments, words) in [
        (json!({ "baseBranch": "mian" }), "mian"),
        (json!({ "baseBranch": "main", "paths": ["d"] }), "\"d\""),
    ] {
        let mut arguments = arguments;
        arguments["generate"] = json!(false);
        assert_has(&work.refused("prepare_pr", arguments, "invalid_argument").await, words);
    }
    assert_eq!(desk.kinds("publication", &work).await, ["PrPrepared"; 4]);

    let mut outdated = work.action("commit");
    outdated["draftRevision"] = json!(0);
    assert_has(&work.refused("run_pr_action", outdated, "revision_conflict").await, "is 1");
    work.follow_up(&format!("{commit} --allow-empty")).await;
    for action in ["commit", "push", "create"] {
        assert_has(&work.cannot(action, "stale_preparation").await, &work.files.git(&["rev-parse", "HEAD"]));
    }
}

#[tokio::test]
async fn the_checkout_is_left_alone_while_an_agent_is_at_work() {
    let desk = Desk::local(&[]).await;
    let mut work = desk.drafted("echo a > a").await;
    work.act("commit").await;
    work.client.send(&work.task, "echo b > b; say Waiting; await_file go").await;
    work.client.until_said(&work.task, "Waiting").await;

    work.prepare(json!({})).await;
    for action in
        ["commit", "commit-push", "create", "sync-base", "sync-upstream", "continue-sync", "abort-sync"]
    {
        work.cannot(action, "task_running").await;
    }
    work.refused("discard_changes", json!({ "paths": ["b"], "confirm": true }), "task_running").await;
    assert_eq!(work.act("push").await, desk.tip(&work.task.branch));
    work.files.write("go", "");
    work.client.until(&work.task, "done").await;
    work.act("commit").await;

    work.call("archive_task", json!({})).await;
    work.cannot("push", "worktree_archived").await;
    work.refused("save_pr_draft", json!({ "expectedRevision": 1 }), "worktree_archived").await;
    let seen = work.call("pr_workspace", json!({})).await;
    assert_eq!([&seen["draft"]["title"], &seen["warnings"][0]["code"]], ["Add things", "worktree_archived"]);
}

#[tokio::test]
async fn a_private_file_that_an_agent_committed_is_not_pushed() {
    let desk = Desk::local(&[]).await;
    desk.shop.checkout.commit(&[(".gitignore", ".env\n"), (".worktreeinclude", ".env\n")]);
    desk.shop.checkout.write(".env", "KEY=1");
    let commit = "git -c user.name=Agent -c user.email=agent@example.com commit -qm";
    let work =
        desk.drafted(&format!("git add -f .env; {commit} In; git rm -q --cached .env; {commit} Out")).await;
    assert_has(&work.cannot("push", "git_failed").await, ".env");
    assert_eq!(desk.shop.checkout.git(&["branch", "--format=%(refname:short)"]), "main");
}

#[tokio::test]
async fn files_in_git_lfs_are_pushed_and_put_back_whole() {
    if testkit::needs("RIVETD_TEST_GIT_LFS").is_none() {
        return;
    }
    let desk = Desk::local(&[]).await;
    desk.shop.checkout.commit(&[(".gitattributes", "*.bin filter=lfs -text\n")]);
    let work = desk.drafted("echo large > large.bin").await;
    let head = work.act("commit-push").await;
    let pointer = work.files.git(&["cat-file", "blob", &format!("{head}:large.bin")]);
    let oid = pointer.split_once("sha256:").unwrap().1.lines().next().unwrap();
    let stored = desk.shop.checkout.path.join(format!(".git/lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]));
    assert_eq!(fs::read_to_string(stored).unwrap(), "large\n");

    work.files.write("large.bin", "spoilt");
    work.call("discard_changes", json!({ "paths": ["large.bin"], "confirm": true })).await;
    assert_eq!(
        (work.read("large.bin"), work.workspace().await["git"]["uncommitted"].take()),
        ("large\n".into(), json!(0))
    );
}
