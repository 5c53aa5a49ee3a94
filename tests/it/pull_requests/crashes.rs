//! The server dies between an intent and its outcome, or the forge's reply is lost.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use testkit::{eventually, forges::Fault, processes::write_program};

use super::desk::{Desk, Host, Work, text};

super::on_forges!([plain, github, gitea]: there_is_one_commit_one_pull_request_and_one_merge, a_push_that_races_the_merge_is_not_merged);

/// A call whose server may never answer.
fn call_and_leave(work: &Work, tool: &str, arguments: &Value) {
    let call = json!({ "name": format!("rivets_{tool}"), "arguments": work.about(arguments.clone()) });
    tokio::spawn(work.client.request("tools/call", call).send());
}

/// The requests with which this forge's pull request is opened, edited and merged.
fn requests(desk: &Desk, number: usize) -> [Option<(&'static str, String)>; 3] {
    let (open, edit) = (Some(("POST", "/pulls".into())), Some(("PATCH", format!("/pulls/{number}"))));
    match desk.host {
        Host::Github(_) => [open, edit, Some(("PUT", "/merge".into()))],
        Host::Gitea(_) => [open, edit, Some(("POST", "/merge".into()))],
        _ => [None, None, Some(("POST", "/git-receive-pack".into()))],
    }
}

/// Makes the call, and has the request that it leads to go wrong.
async fn upset(
    desk: &mut Desk,
    work: &Work,
    fault: Fault,
    request: Option<(&str, String)>,
    tool: &str,
    arguments: &Value,
) {
    let Some((method, path)) = request else { return drop(work.call(tool, arguments.clone()).await) };
    desk.relay().arm(fault, method, &path);
    call_and_leave(work, tool, arguments);
    desk.relay().until_struck().await;
    if fault != Fault::LoseReply {
        desk.shop.rivetd.kill();
        desk.shop.rivetd.start().await;
    }
}

async fn there_is_one_commit_one_pull_request_and_one_merge(mut desk: Desk) {
    desk.set(&["--no-checks"]).await;
    for (index, fault) in [Fault::HoldRequest, Fault::HoldReply, Fault::LoseReply].into_iter().enumerate() {
        let (base, [open, edit, merge]) = (desk.tip("main"), requests(&desk, index + 1));
        let mut work = desk.drafted(&format!("echo work > {index}.txt")).await;

        // Nobody repeats a call until the server has finished it by itself.
        let push = work.action("commit-push");
        upset(&mut desk, &work, fault, Some(("POST", "/git-receive-pack".into())), "run_pr_action", &push)
            .await;
        let idle =
            async || work.call("pr_workspace", json!({})).await.get("runningAction").is_none().then_some(());
        eventually("the push has ended", idle).await;
        let head = desk.tip(&work.task.branch);
        assert_eq!(work.call("run_pr_action", push).await["headSha"], head);

        let create = work.action("create");
        upset(&mut desk, &work, fault, open, "run_pr_action", &create).await;
        let pull = work.until_pull("state", "open").await;
        work.call("run_pr_action", create).await;

        work.save(json!({ "title": "Edited" })).await;
        let update = work.update(&pull["metadataRevision"]);
        upset(&mut desk, &work, fault, edit, "update_pr", &update).await;
        work.until_pull("title", "Edited").await;
        work.call("update_pr", update).await;

        let squash = json!({ "expectedHeadSha": head, "method": "squash" });
        upset(&mut desk, &work, fault, merge, "merge_pull_request", &squash).await;
        let merged = work.until_pull("state", "merged").await;
        assert_eq!(merged["mergeSha"], desk.tip("main"), "{fault:?}");
        for commit in [&*head, text(&merged["mergeSha"])] {
            assert_eq!(desk.shop.checkout.git(&["log", "-1", "--format=%P", commit]), base, "{fault:?}");
        }
        assert!(desk.pulls().await.is_none_or(|pulls| pulls == index + 1), "{fault:?}");
        let story = ["PullRequestOpened", "PullRequestEdited", "MergeRequested", "PullRequestMerged"];
        assert_eq!(desk.kinds("pull", &work).await, story, "{fault:?}");
        let kinds = desk.kinds("publication", &work).await;
        let count = |kind: &str| kinds.iter().filter(|each| *each == kind).count();
        assert_eq!(
            ["ChangesCommitted", "OperationRequested", "OperationFinished"].map(count),
            [1, 3, 3],
            "{kinds:?}"
        );
    }
}

/// The push comes after every look that the server takes, and the call meanwhile answers `running`.
async fn a_push_that_races_the_merge_is_not_merged(mut desk: Desk) {
    desk.set(&["--no-checks"]).await;
    desk.restart_with("pull_requests.wait_seconds = 0").await;
    let ((work, head), base) = (desk.opened("echo work > work.txt").await, desk.tip("main"));
    let [.., Some((method, path))] = requests(&desk, 1) else { unreachable!() };
    desk.relay().arm(Fault::Delay, method, &path);
    let outcome =
        work.client.call("merge_pull_request", work.about(json!({ "expectedHeadSha": head }))).await;
    assert_eq!([&outcome["state"], &outcome["merged"]], [&json!("running"), &json!(false)]);
    desk.relay().until_struck().await;
    let theirs = desk.colleague_pushes(&work.task.branch, &[("unreviewed.txt", "")]);
    desk.relay().release();

    let pull = eventually("the merge has ended", async || {
        Some(work.pull().await).filter(|it| it["merging"] == false)
    })
    .await;
    if desk.host.kind() == "plain" {
        // The remote was already sent the merge of the reviewed head, and gets only that.
        assert_eq!(
            desk.shop.checkout.git(&["log", "-1", "--format=%P", &desk.tip("main")]),
            format!("{base} {head}")
        );
        assert_eq!([&pull["headSha"], &json!(desk.tip(&work.task.branch))], [&json!(head), &json!(theirs)]);
    } else {
        assert_eq!([&pull["state"], &pull["headSha"]], ["open", &theirs]);
        assert_eq!(desk.events("pull", &work).await.pop().unwrap()["data"]["code"], "head_changed");
        assert_eq!(desk.tip("main"), base);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_slow_action_answers_running_and_holds_up_the_next() {
    let mut desk = Desk::plain().await.unwrap();
    desk.restart_with("pull_requests.wait_seconds = 0").await;
    let work = desk.drafted("echo work > work.txt").await;
    desk.relay().arm(Fault::Delay, "POST", "/git-receive-pack");
    let push = work.about(work.action("commit-push"));
    for replayed in [false, true] {
        let outcome = work.client.call("run_pr_action", push.clone()).await;
        assert_eq!([&outcome["state"], &outcome["replayed"]], [&json!("running"), &json!(replayed)]);
        desk.relay().until_struck().await;
    }
    assert_eq!(work.workspace().await["runningAction"], "commit-push");
    work.cannot("sync-base", "operation_running").await;
    desk.relay().release();
    assert_eq!(work.call("run_pr_action", push).await["headSha"], desk.tip(&work.task.branch));
}

/// A `git` for the server that stops for ever at the first command that holds some words.
struct Trap(PathBuf);

impl Trap {
    async fn set(desk: &mut Desk) -> Self {
        let rivetd = &mut desk.shop.rivetd;
        let (dir, path) = (rivetd.root().join("trap"), rivetd.env["PATH"].clone());
        let script = format!(
            "#!/bin/sh\n2>/dev/null read -r words <{dir:?}/armed && case \"$*\" in *\"$words\"*) \
             mv {dir:?}/armed {dir:?}/sprung; exec sleep 600;; esac\nPATH='{path}' exec git \"$@\"\n"
        );
        write_program(&dir.join("git"), &script);
        rivetd.env.insert("PATH".into(), format!("{}:{path}", dir.display()));
        desk.restart_with("").await;
        Self(dir)
    }

    async fn kill_at(&self, words: &str, desk: &mut Desk, work: &Work, tool: &str, arguments: &Value) {
        fs::write(self.0.join("armed"), format!("{words}\n")).unwrap();
        call_and_leave(work, tool, arguments);
        eventually(&format!("git gets to {words}"), async || fs::remove_file(self.0.join("sprung")).ok())
            .await;
        desk.shop.rivetd.kill();
        desk.shop.rivetd.start().await;
    }
}

#[tokio::test]
async fn work_on_the_checkout_is_finished_after_a_crash_at_any_step() {
    let mut desk = Desk::local(&[]).await;
    let trap = Trap::set(&mut desk).await;
    let mut work = desk.drafted("echo 0 > file.txt").await;
    let count = |work: &Work| work.files.git(&["rev-list", "--count", "HEAD"]).parse::<usize>().unwrap();

    for words in ["commit-tree", "update-ref refs/heads", "--index-info"] {
        work.files.write("file.txt", words);
        work.prepare(json!({})).await;
        let (before, commit) = (count(&work), work.action("commit"));
        trap.kill_at(words, &mut desk, &work, "run_pr_action", &commit).await;
        assert_eq!(work.call("run_pr_action", commit).await["replayed"], true);
        assert_eq!((count(&work), work.status()), (before + 1, "".into()), "{words}");
    }

    work.files.write("notes.txt", "uncommitted");
    for words in ["read-tree --reset -u", "update-ref refs/heads"] {
        desk.shop.checkout.commit(&[("README.md", words)]);
        let (before, sync) = (count(&work), work.action("sync-base"));
        trap.kill_at(words, &mut desk, &work, "run_pr_action", &sync).await;
        assert_eq!(work.call("run_pr_action", sync).await["state"], "done");
        assert_eq!(
            (count(&work), work.status(), work.read("README.md")),
            (before + 2, "?? notes.txt".into(), words.into())
        );
    }

    let discard = json!({ "paths": ["notes.txt"], "confirm": true });
    trap.kill_at("reset -q", &mut desk, &work, "discard_changes", &discard).await;
    let ended =
        async || desk.kinds("publication", &work).await.pop().filter(|kind| kind != "OperationRequested");
    assert_eq!(
        (eventually("the discard has ended", ended).await, work.status()),
        ("OperationFinished".into(), "".into())
    );
}
