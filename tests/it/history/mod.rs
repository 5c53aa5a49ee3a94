//! Audit, earlier states, forks, analytics and erasure.

mod analytics;
mod erasing;
mod forks;
mod frozen;
mod moving;
mod properties;
mod tampering;
mod timeline;
pub mod world;

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use testkit::{Client, Rivetd, Scenario, TaskRef};

const SCOPES: [&str; 2] = ["--scope", "tasks:read,tasks:write,git:write,history:read,tasks:fork"];

/// A scenario whose client may use the tools of this folder.
async fn shop(config: &str, repo_args: &[&str]) -> Scenario {
    let mut shop = Scenario::with(config, repo_args).await;
    shop.client = shop.rivetd.client(&SCOPES).await;
    shop
}

/// A member without any grant.
async fn outsider(rivetd: &Rivetd) -> Client {
    rivetd.json(&["member", "add", "dev@example.com"]).await;
    rivetd.client(&[&SCOPES[..], &["--user", "dev@example.com"]].concat()).await
}

/// On SQLite, whatever the suite runs on.
fn on_sqlite() -> Rivetd {
    let mut rivetd = Rivetd::default();
    rivetd.env.remove("RIVETD_DATABASE_URL");
    rivetd.database = None;
    rivetd
}

pub async fn sqlite_shop() -> Scenario {
    let rivetd = on_sqlite();
    let checkout = testkit::Checkout::new(rivetd.root().join("shop"));
    Scenario::on(rivetd, checkout, &[]).await
}

/// Runs SQL behind rivetd's back, and gives the first column of the first row, if any.
pub fn sql(rivetd: &Rivetd, sql: &str) -> String {
    if let Some(database) = &rivetd.database {
        return database.sql(sql).trim().into();
    }
    let file = rusqlite::Connection::open(rivetd.data().join("rivetd.db")).unwrap();
    match sql.trim_start().starts_with("SELECT") {
        true => file.query_row(sql, [], |row| row.get(0)).unwrap(),
        false => file.execute_batch(sql).map(|()| String::new()).unwrap(),
    }
}

async fn turn(shop: &Scenario, task: &TaskRef, text: &str) {
    shop.client.send(task, text).await;
    shop.client.until(task, "done").await;
}

async fn read(shop: &Scenario, task: &TaskRef, path: &str) -> Value {
    shop.client.call("read_file", json!({ "worktreeId": task.id, "path": path })).await["content"].take()
}

/// One field of each item of a list.
fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list")).iter().map(|item| &item[field]).collect()
}

fn checkout_of(rivetd: &Rivetd, task: &TaskRef) -> PathBuf {
    let worker = fs::read_dir(rivetd.data().join("workers")).unwrap().next().unwrap().unwrap();
    worker.path().join("tasks").join(&task.id).join("work")
}

/// Writes a file of the test's own, and gives its path.
fn file(rivetd: &Rivetd, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = rivetd.root().join(name);
    fs::write(&path, content).unwrap();
    path.display().to_string()
}

/// The files under a folder that have a word in their content or their name.
fn holding(folder: &Path, word: &str) -> Vec<PathBuf> {
    let mut found = vec![];
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        let content = if kind.is_file() { fs::read(&path).unwrap_or_default() } else { vec![] };
        if String::from_utf8_lossy(&content).contains(word)
            || entry.file_name().to_string_lossy().contains(word)
        {
            found.push(path);
        } else if kind.is_dir() {
            found.extend(holding(&path, word));
        }
    }
    found
}

/// Commits the task's work and opens a pull request with this title. Returns its head.
pub async fn publish(shop: &Scenario, task: &TaskRef, title: &str) -> Value {
    let draft = json!({
        "worktreeId": task.id, "expectedRevision": 0, "title": title, "body": title, "commitMessage": title, "isDraft": false,
    });
    shop.client.call("save_pr_draft", draft).await;
    act(shop, task, "create").await
}

/// Runs an action with the first draft. Returns the head.
async fn act(shop: &Scenario, task: &TaskRef, action: &str) -> Value {
    let prepared = shop
        .client
        .call("prepare_pr", json!({ "worktreeId": task.id, "baseBranch": "main", "generate": false }))
        .await;
    let arguments = json!({
        "worktreeId": task.id, "action": action, "preparationId": prepared["preparationId"], "draftRevision": 1,
        "operationId": testkit::unique(),
    });
    let done = async || {
        Some(shop.client.call("run_pr_action", arguments.clone()).await).filter(|it| it["state"] == "done")
    };
    testkit::eventually("the action is done", done).await["headSha"].take()
}

async fn merge(shop: &Scenario, task: &TaskRef, head: &Value) {
    let merged = shop
        .client
        .call("merge_pull_request", json!({ "worktreeId": task.id, "expectedHeadSha": head }))
        .await;
    assert_eq!(merged["merged"], true);
}
