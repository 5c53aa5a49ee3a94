//! A running server to measure: durability, authentication and confinement as by default, limits raised.

use std::{fs, path::Path};

use serde_json::{Value, json};
use testkit::{Checkout, Rivetd, TaskRef, postgres::Database, unique};

use crate::{seed::Seed, wire::Wire};

const SCOPES: &str = "tasks:read,tasks:write,git:write,linear:read,linear:write,history:read,tasks:fork";

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    Postgres,
}

impl std::fmt::Display for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(if *self == Self::Sqlite { "SQLite" } else { "PostgreSQL" })
    }
}

pub struct Site {
    pub rivetd: Rivetd,
    pub repo: String,
    pub token: String,
    pub wire: Wire,
    /// The finished tasks that it was seeded with.
    pub tasks: Vec<String>,
}

/// An installation that has not been started.
pub fn install(engine: Engine) -> Rivetd {
    let mut rivetd = Rivetd::at(crate::program("rivetd"));
    rivetd.audited = false;
    if engine == Engine::Postgres {
        rivetd.use_database(Database::create().expect("scripts/bench starts PostgreSQL"));
    }
    rivetd
}

/// With that many files of 50 lines, a hundred to a folder.
pub fn repository(path: &Path, files: usize) -> Checkout {
    let checkout = Checkout::empty(path, "main");
    for number in 0..files {
        let lines: String =
            (0..50).map(|line| format!("let value_{line} = compute({number}, {line});\n")).collect();
        checkout.write(format!("src/{}/{}.rs", number / 100, number % 100), lines);
    }
    checkout.commit(&[]);
    checkout
}

pub async fn add_repository(rivetd: &Rivetd, checkout: &Checkout) -> String {
    text(&rivetd.json(&["repo", "add", checkout.source(), "--no-checks"]).await["repoId"]).into()
}

pub async fn token(rivetd: &Rivetd, more: &[&str]) -> String {
    let made =
        rivetd.json(&[&["token", "create", "--name", &unique(), "--scope", SCOPES], more].concat()).await;
    text(&made["token"]).into()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

impl Site {
    /// With no task, and a repository of 200 files.
    pub async fn empty(config: &str) -> Self {
        Self::start(install(Engine::Sqlite), vec![], config, 200).await
    }

    pub async fn seeded(seed: Seed, config: &str) -> Self {
        let (rivetd, tasks) = seed.install(Engine::Sqlite).await;
        Self::start(rivetd, tasks, config, 200).await
    }

    pub async fn start(mut rivetd: Rivetd, tasks: Vec<String>, config: &str, files: usize) -> Self {
        let repo = add_repository(&rivetd, &repository(&rivetd.root().join("shop"), files)).await;
        rivetd.configure(config).start().await;
        let token = token(&rivetd, &[]).await;
        Self { wire: Wire::connect(&rivetd.url, &token).await, rivetd, repo, token, tasks }
    }

    pub async fn connect(&self) -> Wire {
        Wire::connect(&self.rivetd.url, &self.token).await
    }

    pub fn pid(&self) -> i32 {
        self.rivetd.pid().as_raw_pid()
    }

    pub fn any_task(&self) -> &str {
        &self.tasks[rand::random_range(0..self.tasks.len())]
    }

    /// The size of a file in the data directory.
    pub fn bytes(&self, name: &str) -> f64 {
        fs::metadata(self.rivetd.data().join(name)).map_or(0.0, |file| file.len() as f64)
    }

    /// The agent runs the prompt as a Bash script.
    pub async fn create(&mut self, script: &str) -> TaskRef {
        let arguments = json!({ "repoId": self.repo, "prompt": script, "clientRequestId": unique() });
        self.wire.call("create_task", arguments).await.into()
    }

    pub async fn run(&mut self, script: &str) -> TaskRef {
        let task = self.create(script).await;
        self.follow(&task, 0, |_| ()).await;
        task
    }

    pub async fn send(&mut self, task: &TaskRef, script: &str) {
        self.wire.call("send_message", json!({ "chatId": task.chat, "text": script })).await;
    }

    /// Shows each entry as it arrives, until the task is done. Gives the last `seq`.
    pub async fn follow(&mut self, task: &TaskRef, mut after: u64, mut see: impl FnMut(&Value)) -> u64 {
        loop {
            let page = self.next(task, &mut after).await;
            list(&page["entries"]).iter().for_each(&mut see);
            match text(&page["status"]) {
                "done" if page["hasMore"] == false => return after,
                "done" | "queued" | "preparing" | "running" => {}
                _ => panic!("the task did not end well: {page}"),
            }
        }
    }

    /// Waits for the next page of a transcript.
    pub async fn next(&mut self, task: &TaskRef, after: &mut u64) -> Value {
        let arguments = json!({ "worktreeId": task.id, "afterSeq": after, "limit": 500, "waitSeconds": 50 });
        let page = self.wire.call("get_task_output", arguments).await;
        *after = page["lastSeq"].as_u64().unwrap();
        page
    }

    /// Starts an agent, and returns once it is at work on a script that need not end.
    pub async fn occupy(&mut self, script: &str) -> TaskRef {
        let task = self.create(&format!("info begun; {script}")).await;
        self.until_begun(&task).await;
        task
    }

    pub async fn until_begun(&mut self, task: &TaskRef) {
        assert_eq!(self.next(task, &mut 1).await["entries"][0]["text"], "begun");
    }
}

/// A script that makes that many entries.
pub fn chatter(entries: usize) -> String {
    format!(r#"yes '{{"event":"info","text":"{SENTENCE}"}}' | head -n {entries} >&3"#)
}

pub const SENTENCE: &str = "I read the handler and its tests, and will now change how the retry is counted.";
/// Changes ten files of a [`repository`].
pub const EDIT: &str = "for file in src/0/?.rs; do echo \"// $RANDOM\" >> $file; done";
