//! Vibe Kanban, given the same repository and the same scripts as rivetd.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
    sync::LazyLock,
    time::{Duration, Instant},
};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{
    measure::{median, memory, millis, repeat, stamps, timed, typical, wall_clock},
    provided,
    rows::tasks::Entry,
    rows::{history::SETTLING, tasks::SAMPLES},
    seed::succeed,
    site::{EDIT, SENTENCE, repository, text},
};

pub const NAME: &str = "Vibe Kanban 0.0.71";
pub static FIGURES: LazyLock<Figures> = LazyLock::new(|| super::isolated("vibe-kanban"));

/// In milliseconds.
#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub ready: f64,
    pub idle_megabytes: f64,
    pub agent_started: f64,
    pub turn_finished: f64,
    pub transcript: f64,
    pub changes: f64,
}

pub async fn inside() -> Figures {
    let root = tempfile::tempdir().unwrap();
    let home = root.path();
    prepare(home);
    // The first start makes its database, and is not counted.
    let mut server = Server::start(home).await;
    let starts = repeat(3, async |_| {
        server.process.kill().await.unwrap();
        let took;
        (server, took) = timed(Server::start(home)).await;
        took
    });
    let ready = median(starts.await);
    tokio::time::sleep(SETTLING).await;
    let idle_megabytes = memory(server.process.id().unwrap() as i32, "VmRSS");

    let source = repository(&home.join("shop"), 200);
    let project = json!({ "name": "shop", "git_repo_path": source.source(), "use_existing_repo": true });
    let project = server.post("projects", project).await;
    let project = text(&project["id"]);
    let turns = repeat(SAMPLES, async |_| {
        let asked = wall_clock();
        let turn = server.run(project, "stamp").await;
        let said: Vec<Entry> = server.patches(&turn.transcript, usize::MAX).await;
        let stamp = said.iter().find_map(|entry| stamps(&entry.text).next());
        (stamp.unwrap() - asked, turn.millis)
    });
    let (started, finished) = turns.await.into_iter().unzip();

    let long = server.run(project, "chatter").await;
    let transcript = typical(SAMPLES, async || {
        let entries: Vec<Entry> = server.patches(&long.transcript, usize::MAX).await;
        // Its stream now and then lacks an entry, which is not held against it.
        let read = entries.iter().filter(|entry| entry.text == SENTENCE).count();
        assert!((990..=1000).contains(&read), "{read} entries");
    });
    let transcript = transcript.await;
    let edited = server.run(project, "edit").await;
    let changes = typical(SAMPLES, async || {
        // The stream stays open for further changes.
        let files: Vec<Value> = server.patches(&edited.changes, 10).await;
        assert_eq!(files.iter().filter(|file| file["change"] == "modified").count(), 10);
    });
    let changes = changes.await;
    server.process.kill().await.unwrap();
    let (agent_started, turn_finished) = (median(started), median(finished));
    Figures { ready, idle_megabytes, agent_started, turn_finished, transcript, changes }
}

fn prepare(home: &Path) {
    fs::copy(provided("RIVETD_BENCH_VIBE_KANBAN"), home.join("vibe-kanban")).unwrap();
    fs::write(home.join(".gitconfig"), "[user]\nname = Developer\nemail = dev@example.com\n").unwrap();
    // It starts Claude Code as `npx`.
    let agent = format!(
        r#"#!/bin/bash
say() {{ printf '{{"type":"assistant","message":{{"id":"m%s","role":"assistant","content":[{{"type":"text","text":"%s"}}]}}}}\n' "$1" "$2"; }}
read -r prompt
case $prompt in
  stamp) say 1 "@$EPOCHREALTIME" ;;
  chatter) for number in {{1..1000}}; do say "$number" '{SENTENCE}'; done ;;
  edit) {EDIT} ;;
esac
"#
    );
    fs::write(home.join("npx"), agent).unwrap();
    fs::set_permissions(home.join("npx"), PermissionsExt::from_mode(0o755)).unwrap();
    // It keeps its worktrees there.
    fs::create_dir(home.join("var")).unwrap();
    succeed(std::process::Command::new("mount").arg("--bind").arg(home.join("var")).arg("/var/tmp"));
}

const API: &str = "http://127.0.0.1:8111/api";

struct Server {
    process: Child,
    http: reqwest::Client,
}

/// A finished turn, and the paths of its event streams.
struct Turn {
    millis: f64,
    transcript: String,
    changes: String,
}

impl Server {
    async fn start(home: &Path) -> Self {
        let mut command = Command::new(home.join("vibe-kanban"));
        command
            .env_clear()
            .env("HOME", home)
            .env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", home.display()));
        command.env("HOST", "127.0.0.1").env("PORT", "8111").current_dir(home);
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        Self { process, http: crate::rows::history::until_served(&format!("{API}/projects")).await }
    }

    async fn run(&self, project: &str, prompt: &str) -> Turn {
        let began = Instant::now();
        let task =
            self.post("tasks/create-and-start", json!({ "project_id": project, "title": prompt })).await;
        let task = text(&task["id"]);
        let attempt = self.get(&format!("task-attempts?task_id={task}")).await;
        let attempt = text(&attempt[0]["id"]);
        loop {
            let run = self.get(&format!("execution-processes?task_attempt_id={attempt}")).await[0].take();
            if run["status"] != "running" {
                assert_eq!(run["status"], "completed");
                let (millis, run) = (millis(began), text(&run["id"]));
                // It has yet to commit and to store the output.
                let stored =
                    async || (self.get(&format!("tasks/{task}")).await["status"] == "inreview").then_some(());
                testkit::eventually("the task is in review", stored).await;
                tokio::time::sleep(Duration::from_millis(if prompt == "stamp" { 100 } else { 1500 })).await;
                let transcript = format!("execution-processes/{run}/normalized-logs");
                return Turn { millis, transcript, changes: format!("task-attempts/{attempt}/diff") };
            }
            tokio::time::sleep(Duration::from_millis(3)).await;
        }
    }

    /// What an event stream adds, until it ends or has given that much.
    async fn patches<T: serde::de::DeserializeOwned>(&self, path: &str, most: usize) -> Vec<T> {
        #[derive(serde::Deserialize)]
        struct Patch<T> {
            value: Added<T>,
        }
        #[derive(serde::Deserialize)]
        struct Added<T> {
            content: T,
        }

        let response = self.http.get(format!("{API}/{path}")).send().await.unwrap();
        let events = sse_stream::SseStream::from_bytes_stream(response.bytes_stream()).map(Result::unwrap);
        let patches =
            events.take_while(|event| std::future::ready(event.event.as_deref() == Some("json_patch")));
        let added =
            |data: String| serde_json::from_str::<Vec<Patch<T>>>(&data).unwrap().remove(0).value.content;
        patches.take(most).map(|event| added(event.data.unwrap())).collect().await
    }

    async fn get(&self, path: &str) -> Value {
        data(self.http.get(format!("{API}/{path}"))).await
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        data(self.http.post(format!("{API}/{path}")).json(&body)).await
    }
}

async fn data(request: reqwest::RequestBuilder) -> Value {
    let mut reply: Value = request.send().await.unwrap().json().await.unwrap();
    assert_eq!(reply["success"], true, "{reply}");
    reply["data"].take()
}
