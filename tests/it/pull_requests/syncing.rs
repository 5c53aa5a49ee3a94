//! Merging the base branch into a checkout that has uncommitted work.

use serde_json::json;

use super::desk::{Desk, Work, assert_has};

const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

/// A commit that changes `both` and `removed`, and then uncommitted work of every sort.
async fn diverged() -> (Desk, Work) {
    let desk = Desk::local(&[]).await;
    let files = ["both", "shared", "dirty", "removed", "staged", "deleted"].map(|name| (name, LINES));
    desk.shop.checkout.commit(&[&files[..], &[(".gitignore", "*.log\n")]].concat());
    let work = desk.drafted("sed -i 1s/1/ours/ both removed").await;
    work.act("commit").await;
    let script = "sed -i 1s/1/mine/ shared dirty staged; git add staged; echo more >> staged; rm deleted
        echo new > new; chmod +x new; ln -s new link; echo log > build.log";
    work.follow_up(script).await;
    (desk, work)
}

#[tokio::test]
async fn without_conflicts_uncommitted_work_stays_uncommitted() {
    let (desk, work) = diverged().await;
    let before = work.files.git(&["rev-parse", "HEAD"]);
    assert_eq!(
        [work.act("sync-base").await, work.act("sync-upstream").await],
        [&*before; 2],
        "nothing to take"
    );
    work.cannot("continue-sync", "invalid_argument").await;

    desk.shop.checkout.write("build.log", "theirs");
    desk.shop.checkout.git(&["add", "-f", "build.log"]);
    desk.shop.checkout.commit(&[]);
    assert_has(&work.cannot("sync-base", "merge_conflict").await, "build.log");
    assert_eq!(work.read("build.log"), "log\n");
    desk.shop.checkout.git(&["rm", "-q", "build.log"]);

    let theirs = desk.shop.checkout.commit(&[("shared", &LINES.replace('9', "theirs")), ("added", "added")]);
    assert_eq!(work.workspace().await["git"]["behind"], 2);
    let head = work.act("sync-base").await;
    assert_eq!(work.files.git(&["log", "-1", "--format=%P", &head]), format!("{before} {theirs}"));
    assert_eq!(work.read("shared"), LINES.replace('1', "mine").replace('9', "theirs"));
    assert_eq!(work.files.git(&["show", "HEAD:shared"]) + "\n", LINES.replace('9', "theirs"));
    assert_eq!(work.status(), " D deleted\n M dirty\n M shared\n M staged\n?? link\n?? new");
}

#[tokio::test]
async fn conflicts_are_aborted_without_a_trace_or_continued_once_resolved() {
    let (desk, mut work) = diverged().await;
    let theirs = LINES.replace('1', "theirs");
    desk.shop.checkout.git(&["rm", "-q", "removed"]);
    let theirs = desk.shop.checkout.commit(&[
        ("both", &theirs),
        ("dirty", &theirs),
        (".gitignore", "new\n"),
        ("d/added", ""),
    ]);
    let state = |work: &Work| {
        (work.listing(), work.files.git(&["ls-files", "--stage"]), work.files.git(&["rev-parse", "HEAD"]))
    };
    let before = state(&work);

    let sync = work.action("sync-base");
    for _ in 0..2 {
        let outcome = work.call("run_pr_action", sync.clone()).await;
        assert_eq!(
            [&outcome["state"], &outcome["conflicts"]],
            [&json!("conflicts"), &json!(["both", "dirty", "removed"])]
        );
    }
    assert_eq!(work.workspace().await["git"]["conflicts"], json!(["both", "dirty", "removed"]));
    assert_has(&work.status(), "UU both");
    assert_has(&work.cannot("continue-sync", "merge_conflict").await, "both, dirty");
    work.prepare(json!({})).await;
    work.cannot("commit", "operation_running").await;
    work.cannot("sync-base", "operation_running").await;

    work.follow_up("echo half > both; echo since > since; rm shared; echo '*' > .gitignore").await;
    work.act("abort-sync").await;
    assert!(state(&work) == before, "{}", work.status());
    assert_eq!(work.workspace().await["git"]["syncing"], false);

    work.call("run_pr_action", work.action("sync-base")).await;
    work.follow_up("echo resolved > dirty; rm removed; sed -i '/^[<>]/d' both").await;
    assert_eq!(work.cannot("continue-sync", "merge_conflict").await, "conflict markers remain in both");
    work.files.write("both", "resolved\n");
    let head = work.act("continue-sync").await;
    assert_eq!(work.files.git(&["log", "-1", "--format=%P", &head]), format!("{} {theirs}", before.2));
    assert_eq!(work.files.git(&["diff", "--name-only", &theirs, &head]), "both");
    assert_eq!(work.status(), " D deleted\n M dirty\n M shared\n M staged\n?? build.log\n?? link");
}

#[tokio::test]
async fn an_agent_may_finish_the_merge_with_git_itself() {
    let desk = Desk::local(&[]).await;
    desk.shop.checkout.commit(&[("README.md", "Shop\n=======\n\nold\n")]);
    let work = desk.drafted("sed -i s/old/ours/ README.md").await;
    work.act("commit").await;
    desk.shop.checkout.commit(&[("README.md", "Shop\n=======\n\ntheirs\n")]);
    work.call("run_pr_action", work.action("sync-base")).await;
    let commit = "git -c user.name=Agent -c user.email=agent@example.com commit -qa --no-edit";
    work.follow_up(&format!("printf 'Shop\\n=======\\n\\nboth\\n' > README.md; {commit}")).await;
    let own = work.files.git(&["rev-parse", "HEAD"]);
    assert_eq!(work.act("continue-sync").await, own);
    let git = work.workspace().await["git"].take();
    assert_eq!([&git["behind"], &git["uncommitted"], &git["syncing"]], [&json!(0), &json!(0), &json!(false)]);
}

#[tokio::test]
async fn an_abort_that_puts_a_file_where_a_submodule_is_keeps_the_work_in_it() {
    let desk = Desk::local(&[]).await;
    let (source, work) = (&desk.shop.checkout, desk.drafted("echo ours > README.md; echo file > lib").await);
    work.act("commit").await;
    source.commit(&[("README.md", "theirs")]);
    assert_eq!(work.call("run_pr_action", work.action("sync-base")).await["state"], "conflicts");
    let git = "git -c user.name=Agent -c user.email=agent@example.com";
    work.follow_up(&format!(
        "rm lib; git init -q lib; {git} -C lib commit -q --allow-empty -m first; echo precious > lib/work
        git add lib 2>/dev/null; {git} commit -qam merged"
    ))
    .await;
    work.act("abort-sync").await;
    assert_eq!(work.read("lib"), "file\n");
    let kept = std::fs::read_dir(work.files.path.parent().unwrap()).unwrap().flatten();
    assert_eq!(Vec::from_iter(kept.flat_map(|dir| std::fs::read(dir.path().join("work")))), [b"precious\n"]);
}

#[tokio::test]
async fn submodules_that_the_base_moved_or_removed_are_not_taken_for_the_tasks_work() {
    let desk = Desk::local(&[]).await;
    let source = &desk.shop.checkout;
    for name in ["lib", "old"] {
        let inner = testkit::Checkout::new(source.path.with_file_name(name));
        source.git(&["-c", "protocol.file.allow=always", "submodule", "-q", "add", inner.source(), name]);
    }
    source.commit(&[]);
    let work = desk.drafted("echo work > work.txt; echo precious > lib/notes").await;
    work.act("commit").await;
    testkit::Checkout { path: source.path.join("lib") }.commit(&[("README.md", "newer")]);
    source.git(&["rm", "-q", "old"]);
    source.commit(&[]);

    work.act("sync-base").await;
    assert_eq!(work.workspace().await["git"]["uncommittedPaths"], json!([]));
    work.follow_up("true").await;
    assert_eq!((work.read("lib/README.md"), work.status()), ("newer".into(), String::new()));
    let kept = std::fs::read_dir(work.files.path.parent().unwrap()).unwrap().flatten();
    assert_eq!(Vec::from_iter(kept.flat_map(|dir| std::fs::read(dir.path().join("notes")))), [b"precious\n"]);
}

#[tokio::test]
async fn files_in_git_lfs_that_a_sync_brings_have_their_content_for_the_next_turn() {
    let Some(_) = testkit::needs("RIVETD_TEST_GIT_LFS") else { return };
    let desk = Desk::local(&[]).await;
    let source = &desk.shop.checkout;
    source.git(&["lfs", "install", "--local"]);
    source.commit(&[(".gitattributes", "*.bin filter=lfs -text\n"), ("gone.bin", "large")]);
    let work = desk.drafted("rm gone.bin; touch stray").await;
    work.call("discard_changes", json!({ "paths": ["stray"], "confirm": true })).await;
    source.commit(&[("a.bin", "large")]);
    work.act("sync-base").await;
    work.follow_up("cp a.bin seen").await;
    assert_eq!(work.read("seen"), "large");
    assert!(!work.files.path.join("gone.bin").exists(), "a deleted file came back");
    assert_eq!(work.status(), " D gone.bin\n?? seen");

    source.commit(&[("seen", "theirs"), ("c.bin", "largest")]);
    assert_eq!(work.call("run_pr_action", work.action("sync-base")).await["state"], "conflicts");
    work.follow_up("echo both > seen").await;
    work.act("continue-sync").await;
    work.follow_up("true").await;
    assert_eq!(work.read("c.bin"), "largest");

    work.follow_up("echo .lfsconfig > .gitignore; printf '[lfs]\\nurl = file:///elsewhere\\n' > .lfsconfig")
        .await;
    source.commit(&[("b.bin", "larger")]);
    work.act("sync-base").await;
    work.follow_up("true").await;
    assert_has(&work.client.text(&work.task, "info").await, ".lfsconfig is not the base branch's");
}

#[tokio::test]
async fn work_after_a_squash_or_a_rebase_does_not_conflict_with_its_own_earlier_work() {
    let desk = Desk::local(&["--no-checks"]).await;
    for method in ["squash", "rebase"] {
        let mut work = desk.drafted(&format!("echo one > {method}; echo spare > {method}.tmp")).await;
        let head = work.act("create").await;
        desk.shop.checkout.commit(&[("meanwhile", method)]);
        work.merge(&head, method).await;

        work.follow_up(&format!("echo two > {method}; rm {method}.tmp")).await;
        work.prepare(json!({})).await;
        work.act("create").await;
        work.act("sync-base").await;
        // Once taken in, the merge is ordinary history.
        desk.shop.checkout.commit(&[("meanwhile", "again")]);
        work.act("sync-base").await;
        let head = work.publish().await;
        work.merge(&head, method).await;
        assert_eq!(desk.shop.checkout.git(&["show", &format!("main:{method}")]), "two");
        assert_eq!(desk.shop.checkout.git(&["ls-tree", "main", &format!("{method}.tmp")]), "");
        assert_eq!(work.read("meanwhile"), "again");
    }
}
