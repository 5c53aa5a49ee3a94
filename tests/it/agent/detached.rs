//! `detach`, `agents`, `attach`, `stop`, `delete` and `schedule`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use testkit::eventually;
use tokio::io::AsyncWriteExt;

use super::desk::{Desk, finish, is_alive, memory, signal};

fn socket(detached: &Value) -> PathBuf {
    detached["socket"].as_str().unwrap().into()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn the_socket_is_the_owners_alone_and_goes_with_the_session() {
    let desk = Desk::new();
    let first = desk.json(&["detach", "review"]).await;
    let path = socket(&first);
    assert_eq!((path.parent().unwrap(), mode(&path)), (&*desk.path("run/task-agent"), 0o600));
    assert_eq!(mode(&desk.path("run/task-agent")), 0o700);
    assert!(memory(first["pid"].as_u64().unwrap(), "RssAnon") < 15_000);
    let again = desk.json(&["detach", "review"]).await;
    assert_eq!((&again["started"], &again["pid"]), (&json!(false), &first["pid"]));
    assert_eq!(desk.json(&["stop", "review"]).await["stopped"], json!(["review"]));
    assert!(!path.exists());

    let mut without = desk.agent(&["detach", "review", "--json"]);
    without.env_remove("XDG_RUNTIME_DIR");
    let beside = socket(&serde_json::from_str(&finish(without, "").await.out).unwrap());
    assert_eq!(mode(&beside.with_file_name("journal.jsonl")), 0o600);
    assert_eq!(desk.json(&["detach", "review"]).await["started"], false, "found from another environment");
}

#[tokio::test]
async fn of_many_simultaneous_starts_one_wins() {
    let desk = Desk::new();
    let starts = futures::future::join_all((0..8).map(|_| desk.json(&["detach", "once"]))).await;
    assert_eq!(starts.iter().filter(|start| start["started"] == true).count(), 1);
}

#[tokio::test]
async fn agents_lists_this_directory_and_what_runs_elsewhere() {
    let desk = Desk::new();
    desk.json(&["kept", "-p", "hi", "--model", "m"]).await;
    let dead = desk.json(&["detach", "dead"]).await;
    for args in [["detach", "far"], ["detach", "gone"], ["stop", "gone"]] {
        let mut command = desk.agent(&args);
        command.current_dir(desk.path("home"));
        assert_eq!(finish(command, "").await.code, 0);
    }
    let pid = dead["pid"].as_u64().unwrap();
    signal(pid, Signal::KILL);
    eventually("its socket is removed", async || {
        desk.agents().await;
        (!socket(&dead).exists()).then_some(())
    })
    .await;

    let listed = desk.agents().await;
    let brief = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|s| json!([s["name"], s["model"], s["running"], s["written"].is_string()]));
    assert_eq!(
        brief.collect::<Value>(),
        json!([["dead", null, false, true], ["kept", "m", false, true], ["far", null, true, true]])
    );
    let table = desk.run(&["agents"], "").await.out;
    assert!(
        table.lines().last().is_some_and(|row| row.starts_with("far") && row.contains("running")),
        "{table}"
    );

    desk.json(&["detach", "near"]).await;
    assert_eq!(desk.json(&["stop", "--all"]).await["stopped"], json!(["far", "near"]));
    desk.json(&["delete", "kept"]).await;
    assert!(!desk.run(&["agents"], "").await.out.contains("kept"));
    for command in ["attach", "stop", "delete"] {
        let ran = desk.run(&[command, "kept"], "").await;
        assert!(ran.code == 1 && ran.err.contains("no session called kept"), "{}", ran.err);
    }
}

#[tokio::test]
async fn a_prompt_waits_for_whoever_attaches_and_every_client_sees_everything() {
    let desk = Desk::new();
    desk.json(&["detach", "s", "-p", "say before; ask deploy && say after"]).await;
    let (mut driver, snapshot) = eventually("the prompt is pending", async || {
        Some(desk.attach("s").await).filter(|(_, snapshot)| snapshot["pending"] != json!([]))
    })
    .await;
    assert_eq!((&snapshot["busy"], &snapshot["pending"][0]["text"]), (&json!(true), &json!("Run: deploy")));
    assert!(snapshot["tail"].as_array().unwrap().iter().any(|event| event["text"] == "before"));

    let (mut watcher, _) = desk.attach("s").await;
    watcher.stdin = None;
    driver.send("not json").await;
    assert_eq!(driver.next().await["event"], "error");
    driver.send(json!({"type": "permission", "id": snapshot["pending"][0]["id"], "allow": true})).await;
    assert_eq!(watcher.next().await["event"], "prompt_closed", "another client's mistake is not broadcast");
    for client in [&mut driver, &mut watcher] {
        assert_eq!(client.turn().await.0, "after");
    }
    let (_, snapshot) = desk.attach("s").await;
    assert_eq!((&snapshot["busy"], &snapshot["pending"]), (&json!(false), &json!([])));
    desk.json(&["stop", "s"]).await;
    assert_eq!(watcher.end().await, Some(0));
}

#[tokio::test]
async fn rpc_mode_on_a_running_session_gets_its_waiting_prompt_and_every_reply() {
    let desk = Desk::new();
    desk.json(&["detach", "s"]).await;
    let (mut first, _) = desk.attach("s").await;
    let message = json!({"type": "user_message", "id": "once", "text": "ask deploy && say after"});
    first.send(&message).await;
    let asked = first.until("ask_user").await;

    let mut late = desk.talk(&["s", "--rpc"]);
    assert_eq!(late.until("ask_user").await["id"], asked["id"]);
    late.send(json!({"type": "permission", "id": 99, "allow": true})).await;
    assert_eq!(late.next().await["event"], "error");
    late.send(json!({"type": "permission", "id": asked["id"], "allow": true})).await;
    assert_eq!(late.turn().await.0, "after");
    late.send(&message).await;
    late.stdin = None;
    assert_eq!(late.end().await, Some(0), "a repeated message is not waited for");
}

#[tokio::test]
async fn a_model_of_the_built_in_agent_is_never_given_to_another_unasked() {
    let desk = Desk::with("[providers.claude]\ncommand = ['/bin/false']");
    desk.json(&["detach", "s", "--provider", "claude"]).await;
    desk.json(&["stop", "s"]).await;
    desk.json(&["detach", "s", "--model", "OpenAI:local"]).await;
    assert_eq!(desk.agents().await[0]["provider"], "builtin");
}

#[tokio::test]
async fn a_client_that_leaves_or_never_reads_changes_nothing() {
    let desk = Desk::new();
    let path = socket(&desk.json(&["detach", "s"]).await);
    let _asleep = tokio::net::UnixStream::connect(&path).await.unwrap();
    let mut hasty = tokio::net::UnixStream::connect(&path).await.unwrap();
    hasty.write_all(br#"{"type":"user_message","text":"flood 100000; info last"}"#).await.unwrap();
    drop(hasty);
    eventually("the turn's end is in the tail", async || {
        let (_, snapshot) = desk.attach("s").await;
        (snapshot["busy"] == false
            && snapshot["tail"].as_array()?.iter().any(|event| event["text"] == "last"))
        .then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_stop_in_mid_turn_says_so_and_leaves_no_process() {
    let desk = Desk::new();
    desk.json(&["detach", "s"]).await;
    let (mut client, _) = desk.attach("s").await;
    client.say("setsid sleep 600 & echo $! > pid; wait").await;
    let pid = desk.pid_in("pid").await;
    desk.json(&["stop", "s"]).await;
    assert!(!is_alive(pid));
    assert!(
        client.until("error").await["text"].as_str().unwrap().contains("stopped while a turn was running")
    );
    assert_eq!(client.turn().await.1["outcome"], "error");
}

#[tokio::test]
async fn the_other_modes_drive_a_session_that_runs_detached() {
    let desk = Desk::new();
    desk.json(&["detach", "s", "-p", "say earlier; await_file go; say ' work'"]).await;
    let (mut watcher, _) = desk.attach("s").await;
    let (object, ()) = tokio::join!(desk.json(&["s", "-p", "say mine"]), async {
        watcher.until("message_accepted").await;
        fs::write(desk.path("work/go"), "").unwrap();
    });
    assert_eq!(object["answer"], "mine");
    assert_eq!(desk.run(&["s"], "say a\nsay b\n").await.out, "a\nb\n");
    let piped = desk.run(&["s", "--rpc"], r#"{"type":"user_message","text":"say c"}"#).await.out;
    assert!(piped.ends_with("{\"event\":\"turn_ended\"}\n"), "{piped}");
    assert!(desk.run(&["s", "--allow-all"], "").await.err.contains("runs detached"));

    let mut terminal = desk.talk(&["attach", "s"]);
    terminal.send("say $((6 * 7))").await;
    terminal.stdin = None;
    for shown in ["earlier", "> say mine", "42"] {
        while !terminal.line().await.unwrap().ends_with(shown) {}
    }
}

#[tokio::test]
async fn a_name_is_used_by_one_process_at_a_time() {
    let desk = Desk::new();
    let mut first = desk.talk(&["s", "--rpc"]);
    first.until("ready").await;
    let second = desk.run(&["detach", "s"], "").await;
    assert!(second.code == 1 && second.err.contains("in use by process"), "{}", second.err);
}

#[tokio::test]
async fn the_line_that_schedule_writes_brings_a_session_back() {
    let desk = Desk::new();
    // A stand-in, so that the test leaves its user's real crontab alone.
    let table = desk.path("home/table");
    let crontab = "#!/bin/sh\nif [ $1 = -l ]; then cat \"$HOME/table\"; else cat > \"$HOME/table\"; fi\n";
    finish(
        {
            let mut write = desk.program("sh");
            write.args(["-c", "cat > ../bin/crontab; chmod +x ../bin/crontab"]);
            write
        },
        crontab,
    )
    .await;
    fs::write(&table, "@daily theirs").unwrap();
    desk.json(&["schedule", "night shift"]).await;
    desk.json(&["schedule", "night shift", "--cron", "0 7 * * *", "-p", "echo '100%' > it\\'s"]).await;
    let text = fs::read_to_string(&table).unwrap();
    let line = text.strip_prefix("@daily theirs\n0 7 * * * ").unwrap();
    assert!(line.lines().count() == 1 && !line.replace("\\%", "").contains('%'), "{line}");

    let cron = async || {
        let mut shell = desk.program("/bin/sh");
        shell.env_clear().current_dir("/").args(["-c", &line.replace("\\%", "%")]);
        assert_eq!(finish(shell, "").await.err, "");
        desk.agents().await[0].take()
    };
    let first = cron().await["pid"].as_u64().unwrap();
    eventually("the message ran", async || {
        fs::read_to_string(desk.path("work/it's")).ok().filter(|text| text == "100%\n")
    })
    .await;
    signal(first, Signal::KILL);
    eventually("it is dead", async || (!is_alive(first)).then_some(())).await;
    assert_ne!(cron().await["pid"].as_u64().unwrap(), first);
    desk.json(&["stop", "night shift"]).await;
    assert_eq!(cron().await["running"], false);

    assert_eq!(desk.json(&["schedule", "night shift", "--remove"]).await["removed"], true);
    assert_eq!(fs::read_to_string(&table).unwrap(), "@daily theirs\n");
    assert_eq!(desk.run(&["schedule", "s", "--cron", "soon"], "").await.code, 2);
}
