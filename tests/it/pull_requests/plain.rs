//! The whole loop with no account: a local repository, check commands and the command line.

use std::fs;

use futures::future::join_all;
use serde_json::json;
use testkit::processes::write_program;

use super::desk::{Desk, assert_has, text};

#[tokio::test]
async fn of_sixteen_racing_saves_one_wins() {
    let desk = Desk::local(&[]).await;
    let mut work = desk.work("true").await;
    let save = |number| {
        work.client.try_call(
            "save_pr_draft",
            work.about(json!({ "expectedRevision": 0, "title": format!("{number}") })),
        )
    };
    let results = join_all((0..16).map(save)).await;
    let winners = Vec::from_iter((0..16).filter(|&number| results[number].is_ok()));
    assert_eq!(winners.len(), 1);
    for lost in results.iter().filter_map(|result| result.as_ref().err()) {
        assert_eq!(
            [&lost["code"], &lost["message"]],
            ["revision_conflict", "the draft's current revision is 1"]
        );
    }
    assert_eq!(work.workspace().await["draft"]["title"], winners[0].to_string());

    // The largest draft comes back whole, beside long lists.
    work.revision = 1;
    work.follow_up("for n in $(seq 400); do echo > $(printf %0200d $n); done").await;
    let (body, message) = ("\u{e9}".repeat(20_000), "m".repeat(8000));
    work.save(json!({ "body": body, "commitMessage": message })).await;
    let seen = work.workspace().await;
    assert_eq!(
        [&seen["draft"]["body"], &seen["git"]["uncommitted"], &seen["truncated"]],
        [&json!(body), &json!(400), &json!(true)]
    );
    assert_eq!(work.prepare(json!({})).await["totalFiles"], 400);
    work.refused("save_pr_draft", json!({ "expectedRevision": 2, "body": body + "x" }), "invalid_argument")
        .await;
}

#[tokio::test]
async fn checks_run_on_the_exact_head_and_a_push_runs_a_failed_one_again() {
    let check = "git rev-parse HEAD; cat made-by-setup; ls; exit 3";
    let desk = Desk::local(&[
        "--setup",
        "echo set up > made-by-setup",
        "--check",
        "test -e pushed",
        "--check",
        check,
    ])
    .await;
    let mut work = desk.drafted("touch pushed unpushed; rm made-by-setup").await;
    work.prepare(json!({ "paths": ["pushed"] })).await;
    let head = work.act("create").await;
    work.until_pull("checksState", "failure").await;
    let output = format!("{head}\nset up\nREADME.md\nmade-by-setup\npushed\n[exit status: 3]");
    let checks = json!([{ "name": check, "state": "failure", "output": output }, { "name": "test -e pushed", "state": "success" }]);
    assert_eq!(work.workspace().await["checks"], checks);
    assert_eq!(work.status(), "?? unpushed");

    desk.set(&["--setup", "exit 1"]).await;
    work.act("push").await;
    work.until_pull("checksState", "failure").await;
    assert_has(text(&work.workspace().await["checks"][0]["output"]), "The setup command failed");
}

#[tokio::test]
async fn a_merge_never_overwrites_work_in_the_users_checkout() {
    let desk = Desk::local(&["--no-checks"]).await;
    let user = &desk.shop.checkout;
    let (work, head) = desk.opened("echo ours > README.md; mkdir dir; echo ours > dir/new").await;
    let base = desk.tip("main");
    user.write(".git/info/exclude", "dir\n");
    for (path, words) in [("README.md", "README.md"), ("dir/new", "dir/new"), ("dir", "\"dir\"")] {
        user.write(path, "precious");
        assert_has(&work.cannot_merge(&head, "git_failed").await, words);
        assert_eq!(
            (fs::read_to_string(user.path.join(path)).unwrap(), desk.tip("main")),
            ("precious".into(), base.clone())
        );
        user.git(&["checkout", "-q", "."]);
        user.git(&["clean", "-qfdx"]);
    }
    assert_has(text(&work.pull().await["mergeError"]), "would be overwritten");

    user.write("notes.txt", "precious");
    assert_eq!(work.merge(&head, "merge").await, user.git(&["rev-parse", "HEAD"]));
    assert_eq!(
        (user.git(&["status", "--porcelain"]), fs::read(user.path.join("dir/new")).unwrap()),
        ("?? notes.txt".into(), b"ours\n".into())
    );

    // On another branch, the user's files are of no concern.
    let (work, head) = desk.opened("echo again > README.md").await;
    assert_eq!(work.pull().await["number"], 2);
    user.git(&["switch", "-qc", "feature"]);
    user.write("README.md", "precious");
    assert_eq!(work.merge(&head, "rebase").await, head);
    assert_eq!(
        (desk.tip("main"), fs::read(user.path.join("README.md")).unwrap()),
        (head, b"precious".into())
    );
}

#[tokio::test]
async fn the_users_work_in_other_files_stays_as_it_is_and_their_hooks_still_decide() {
    let desk = Desk::local(&["--no-checks"]).await;
    let user = &desk.shop.checkout;
    user.commit(&[("edited", "old"), ("staged", "old"), ("deleted", "old"), ("theirs", "old")]);
    let (work, head) = desk.opened("echo ours > README.md; echo ours > new; rm theirs").await;
    user.write("staged", "precious");
    user.write("added é", "precious");
    user.git(&["add", "."]);
    user.write("edited", "precious");
    fs::remove_file(user.path.join("deleted")).unwrap();
    let state = || [&["status", "--porcelain"][..], &["diff"], &["diff", "--staged"]].map(|it| user.git(it));
    let (before, base) = (state(), desk.tip("main"));

    // Deleting a file is work too, though git alone would bring the file back.
    fs::remove_file(user.path.join("README.md")).unwrap();
    assert_has(&work.cannot_merge(&head, "git_failed").await, "README.md");
    user.git(&["checkout", "-q", "README.md"]);
    let hook = user.path.join(".git/hooks/pre-receive");
    write_program(&hook, "#!/bin/sh\necho not today; exit 1");
    assert_has(&work.cannot_merge(&head, "git_failed").await, "not today");
    assert_eq!((state(), desk.tip("main")), (before.clone(), base));

    fs::remove_file(hook).unwrap();
    assert_eq!(work.merge(&head, "squash").await, user.git(&["rev-parse", "HEAD"]));
    let content = ["README.md", "new", "theirs"].map(|path| fs::read_to_string(user.path.join(path)).ok());
    assert_eq!((state(), content), (before, [Some("ours\n".into()), Some("ours\n".into()), None]));
}

#[tokio::test]
async fn what_is_done_with_git_alone_is_noticed() {
    let desk = Desk::local(&["--no-checks"]).await;
    let user = &desk.shop.checkout;
    let empty = desk.drafted("true").await;
    assert_has(&empty.cannot("create", "forge_refused").await, "has all of this task's commits");

    let (work, head) = desk.opened("echo work > work.txt").await;
    let state = async || work.workspace().await["pullRequest"]["state"].take();
    user.git(&["branch", "-qD", &work.task.branch]);
    assert_eq!(state().await, "closed");
    work.act("push").await;
    assert_eq!(state().await, "open");
    user.git(&["merge", "-q", &head]);
    assert_eq!(state().await, "merged");
}

#[tokio::test]
async fn only_a_person_can_merge_anyway_and_still_names_the_head() {
    let mut desk = Desk::local(&["--check", "test ! -e broken"]).await;
    let (broken, broken_head) = desk.opened("touch broken").await;
    let (good, good_head) = desk.opened("touch good").await;
    broken.until_pull("checksState", "failure").await;
    good.until_pull("checksState", "success").await;
    broken
        .refused(
            "merge_pull_request",
            json!({ "expectedHeadSha": broken_head, "anyway": true }),
            "invalid_argument",
        )
        .await;

    // It needs no server.
    desk.shop.rivetd.stop();
    let (rivetd, id) = (&desk.shop.rivetd, &*broken.task.id);
    assert_has(
        &rivetd.run(&["task", "show", id]).await.stdout,
        &format!("#1 is open at {broken_head} (checks: failure)"),
    );
    assert_has(&rivetd.fails(&["task", "merge", id]).await, "these checks failed");
    assert_eq!(rivetd.run(&["task", "merge", id, "--anyway"]).await.status, 2);
    assert_has(&rivetd.fails(&["task", "merge", id, "--anyway", "--head", &good_head]).await, "head is now");
    let merged =
        rivetd.json(&["task", "merge", id, "--anyway", "--head", &broken_head[..8].to_uppercase()]).await;
    assert_eq!(merged["mergeSha"], desk.tip("main"));
    let events = desk.events("pull", &broken).await;
    let [.., requested, outcome] = &events[..] else { panic!() };
    assert_eq!([&requested["data"]["anyway"], &requested["metadata"]["via"]], [&json!(true), &json!("cli")]);
    assert_eq!(outcome["metadata"]["causation"], requested["id"]);
    assert_eq!(
        rivetd.json(&["task", "merge", &good.task.id, "--method", "Squash"]).await["mergeSha"],
        desk.tip("main")
    );
}

#[tokio::test]
async fn a_pull_request_whose_base_was_deleted_can_be_given_another() {
    let desk = Desk::local(&["--no-checks"]).await;
    desk.shop.checkout.git(&["branch", "feature"]);
    let mut work = desk.work("echo work > work.txt").await;
    work.prepare(json!({ "baseBranch": "feature" })).await;
    work.save(json!({ "title": "Work", "baseBranch": "feature" })).await;
    let head = work.act("create").await;
    desk.shop.checkout.git(&["branch", "-qD", "feature"]);
    assert_has(&work.cannot_merge(&head, "invalid_argument").await, "no branch \"feature\"");

    let revision = work.pull().await["metadataRevision"].take();
    work.save(json!({ "baseBranch": "mian" })).await;
    assert_has(&work.refused("update_pr", work.update(&revision), "invalid_argument").await, "mian");
    work.save(json!({ "baseBranch": "main" })).await;
    work.call("update_pr", work.update(&revision)).await;
    assert_eq!(work.merge(&head, "merge").await, desk.tip("main"));
}

#[tokio::test]
async fn a_merge_follows_the_repositorys_attributes() {
    let desk = Desk::local(&["--no-checks"]).await;
    let source = &desk.shop.checkout;
    let minor = source.git(&["version"]).split('.').nth(1).unwrap().parse::<u32>().unwrap();
    if minor < 43 {
        return eprintln!("not run: merging by attributes needs git 2.43");
    }
    let lock = "1\n2\n3\n4\n5\n";
    source.commit(&[(".gitattributes", "NEWS merge=union\nlock -merge\n"), ("NEWS", ""), ("lock", lock)]);
    let (news, locked) = (desk.opened("echo ours >> NEWS").await, desk.opened("sed -i s/1/one/ lock").await);
    source.commit(&[("NEWS", "theirs\n"), ("lock", &lock.replace('5', "five"))]);
    news.0.merge(&news.1, "merge").await;
    assert_eq!(source.git(&["show", "main:NEWS"]), "theirs\nours");
    assert_has(&locked.0.cannot_merge(&locked.1, "merge_conflict").await, "lock");
}
