//! From a finished turn to a merge, with `rivetd task` alone.

use super::desk::{Desk, assert_has, text};

#[tokio::test]
async fn a_task_is_published_mended_merged_and_published_again() {
    let desk = Desk::local(&["--check", "! grep -r broken price"]).await;
    let work = desk.work("echo broken > price; echo note > note").await;
    let (rivetd, user, id) = (&desk.shop.rivetd, &desk.shop.checkout, &*work.task.id);
    assert_has(&rivetd.fails(&["task", "merge", id]).await, "task pr");

    let opened = rivetd
        .run(&["task", "pr", id, "price", "--title", "Set the price", "--body", "Why.", "--wait"])
        .await;
    assert_eq!((opened.status, &*work.status()), (1, "?? note"), "{}", opened.stderr);
    assert_has(&opened.stdout, "\n    broken");
    assert_has(&rivetd.run(&["task", "show", id]).await.stdout, "Failed: ! grep -r broken price");
    assert_has(&rivetd.fails(&["task", "pr", id, "--title", "Other"]).await, "open already");

    let sent = rivetd.run(&["task", "send", id, "Mend it\n#!\necho 1 > price", "--wait"]).await;
    assert!(
        sent.status == 0 && sent.stdout.contains("Mend it") && !sent.stdout.contains("broken"),
        "{}",
        sent.stdout
    );
    let pull = rivetd.json(&["task", "pr", id, "-m", "Mend the price", "--wait"]).await["pullRequest"].take();
    assert_eq!([&pull["title"], &pull["checksState"]], ["Set the price", "success"]);
    assert_eq!(work.files.git(&["log", "-2", "--format=%s"]), "Mend the price\nSet the price");
    assert_has(&rivetd.run(&["task", "merge", id, "--method", "squash"]).await.stdout, "#1 is merged");
    assert_has(&rivetd.run(&["task", "merge", id]).await.stdout, "#1 was already merged");
    assert_has(&rivetd.fails(&["task", "pr", id]).await, "nothing that main lacks");

    work.follow_up("echo 2 > price; rm note").await;
    assert_eq!(
        rivetd.json(&["task", "pr", id, "-t", "Raise it", "--wait"]).await["pullRequest"]["number"],
        2
    );
    assert_eq!(work.files.git(&["log", "-1", "--format=%s"]), "Raise it");
    assert_eq!(work.workspace().await["pullRequest"]["body"], "");
    rivetd.json(&["task", "merge", id]).await;
    assert_eq!([user.git(&["show", "main:price"]), user.git(&["ls-tree", "main", "note"])], ["2", ""]);
}

#[tokio::test]
async fn a_conflict_is_resolved_and_the_work_merged_while_the_server_is_down() {
    let mut desk = Desk::local(&["--check", "test -s price"]).await;
    let work = desk.work("echo ours > price").await;
    desk.shop.rivetd.stop();
    let (rivetd, id) = (&desk.shop.rivetd, &*work.task.id);
    let pull = rivetd.json(&["task", "pr", id]).await["pullRequest"].take();
    assert_eq!(text(&pull["title"]), rivetd.json(&["task", "show", id]).await["title"]);

    desk.shop.checkout.commit(&[("price", "theirs\n")]);
    for end in ["--abort", "--continue"] {
        let synced = rivetd.run(&["task", "sync", id]).await;
        assert!(synced.status == 1 && synced.stdout.contains("conflict:\n  price\n"), "{}", synced.stderr);
        work.files.write("price", "both\n");
        rivetd.json(&["task", "sync", id, end]).await;
    }
    rivetd.json(&["task", "pr", id, "--wait"]).await;
    rivetd.json(&["task", "merge", id]).await;
    assert_eq!(desk.shop.checkout.git(&["show", "main:price"]), "both");
}

#[tokio::test]
async fn waiting_outlasts_a_forge_whose_checks_have_not_begun() {
    let desk = Desk::github().await.unwrap();
    let work = desk.work("echo 1 > price").await;
    let report = async {
        let head = work.until_pull("state", "open").await["headSha"].take();
        desk.report(text(&head), "ci", "failure").await;
    };
    let arguments = ["task", "pr", &work.task.id, "--wait"];
    let (ran, ()) = tokio::join!(desk.shop.rivetd.run(&arguments), report);
    assert!(ran.status == 1 && ran.stdout.contains("Failed: ci"), "{}{}", ran.stdout, ran.stderr);
}
