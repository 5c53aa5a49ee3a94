use serde_json::json;
use testkit::{Ran, Scenario, TaskRef};

#[tokio::test]
async fn a_person_runs_a_task_and_reads_its_diff() {
    let shop = Scenario::start().await;
    let ran = shop.rivetd.run(&["task", "run", "--wait", r"echo new > new.txt; say $'Red\e[31m.'"]).await;
    assert_eq!(ran.status, 0, "{ran:?}");
    assert!(
        ran.stdout.contains("\nRed\u{fffd}[31m.\n[outcome] done\n"),
        "escapes are defused: {:?}",
        ran.stdout
    );

    let id = shop.rivetd.json(&["task", "list"]).await["tasks"][0]["worktreeId"].as_str().unwrap().to_owned();
    assert!(shop.rivetd.run(&["task", "diff", &id]).await.stdout.ends_with("+new\n"));
    assert!(shop.rivetd.run(&["task", "show", &id]).await.stdout.contains("10 in, 5 out"));
    shop.rivetd.json(&["task", "send", &id, "say more"]).await;
    let tail = shop.rivetd.json(&["task", "tail", &id, "--after-seq", "3"]).await;
    assert_eq!([&tail["entries"][1]["text"], &tail["status"]], ["more", "done"]);

    assert_eq!(shop.rivetd.json(&["task", "archive", &id]).await["archived"], true);
    assert!(shop.rivetd.fails(&["task", "send", &id, "say no"]).await.contains("archived"));
    assert_eq!(shop.rivetd.json(&["task", "restore", &id]).await["archived"], false);
    assert_eq!(
        shop.rivetd.run(&["task", "run", "--wait", "limit"]).await.status,
        1,
        "`limit` is not success"
    );
}

#[tokio::test]
async fn a_diff_that_is_piped_applies_whatever_its_line_ends_and_control_characters() {
    let shop = Scenario::start().await;
    shop.checkout.commit(&[("dos.txt", "one\r\ntwo\r\n")]);
    let task = shop.run_task(r"printf 'three\r\n' >> dos.txt; printf '\f\e[1m\r\n' > new.txt").await;
    for command in [["task", "diff", &task.id], ["history", "--diff", &task.id]] {
        shop.checkout.write(".git/patch", shop.rivetd.run(&command).await.stdout);
        shop.checkout.git(&["apply", "--index", ".git/patch"]);
        let content =
            ["dos.txt", "new.txt"].map(|name| std::fs::read(shop.checkout.path.join(name)).unwrap());
        assert_eq!(content, [&b"one\r\ntwo\r\nthree\r\n"[..], b"\x0c\x1b[1m\r\n"]);
        shop.checkout.git(&["reset", "-q", "--hard"]);
    }
    let mistaken = shop.rivetd.run(&["history", "--type", "TaskCreatd", "--json"]).await.stdout;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&mistaken).unwrap()["code"], "invalid_argument");
}

#[tokio::test]
async fn task_commands_work_while_the_server_is_down() {
    let mut shop = Scenario::start().await;
    let finished = shop.run_task("echo new > new.txt").await;
    shop.rivetd.stop();

    assert_eq!(shop.rivetd.json(&["task", "diff", &finished.id]).await["files"][0]["path"], "new.txt");
    let queued = TaskRef::from(shop.rivetd.json(&["task", "run", "say later"]).await);
    let dropped = TaskRef::from(shop.rivetd.json(&["task", "run", "say never"]).await);
    assert_eq!(shop.rivetd.json(&["task", "show", &queued.id]).await["workerOnline"], false);
    assert_eq!(shop.rivetd.json(&["task", "cancel", &dropped.id]).await["status"], "cancelled");
    assert!(shop.rivetd.run(&["task", "send", &finished.id, "sleep 600"]).await.stderr.contains("offline"));

    shop.rivetd.start().await;
    shop.client.until(&finished, "running").await;
    assert_eq!(shop.rivetd.json(&["task", "cancel", &finished.id]).await["status"], "cancelled");
    shop.client.until(&queued, "done").await;
    assert_eq!(shop.client.text(&dropped, "assistant").await, "");
}

#[tokio::test]
async fn call_reaches_any_tool() {
    let shop = Scenario::start().await;
    let call = async |token: &str, args: &[&str]| {
        let mut command = shop.rivetd.command(&[&["--json", "call"], args].concat());
        command.env("RIVETD_URL", &shop.rivetd.url).env("RIVETD_TOKEN", token);
        let ran = Ran::of(command).await;
        (ran.status, serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap())
    };
    let token = &shop.client.token;
    assert_eq!(call(token, &["rivets_list_tasks", r#"{"limit": 1}"#]).await, (0, json!({ "tasks": [] })));
    assert_eq!(call(token, &["list_repos"]).await.1["repos"][0]["defaultBranch"], "main");
    for (token, args, code) in [
        (&**token, ["get_task", r#"{"worktreeId": "wt_1"}"#], "not_found"),
        ("rvp_no", ["whoami", "{}"], "unauthenticated"),
    ] {
        let (status, failure) = call(token, &args).await;
        assert_eq!((status, &failure["code"]), (1, &json!(code)));
    }
}

#[tokio::test]
async fn all_that_sets_an_agent_to_work_can_be_done_as_a_member() {
    let shop = Scenario::start().await;
    let member = shop.rivetd.json(&["member", "add", "dev@example.com"]).await["id"].take();
    let as_member = async |args: &[&str]| {
        shop.rivetd.json(&[&["task"], args, &["--user", "dev@example.com"]].concat()).await
    };
    let task = shop.run_task("true").await;

    as_member(&["send", &task.id, "ask 'make deploy'"]).await;
    let asking = shop.client.until(&task, "awaiting_input").await;
    as_member(&[
        "answer",
        &task.chat,
        asking["chats"][0]["pendingPrompts"][0]["id"].as_str().unwrap(),
        "--allow",
    ])
    .await;
    as_member(&["fork", &task.id]).await;

    let events = shop.rivetd.events().await;
    for kind in ["MessageQueued", "PromptAnswered", "TaskForked"] {
        assert_eq!(
            events.iter().rfind(|event| event["type"] == kind).unwrap()["metadata"]["user"],
            member,
            "{kind}"
        );
    }
}
