//! The worker, as callers and operators see it.

mod crashes;
mod cut_off;
mod files;
mod misbehaviour;
mod preparing;
mod repositories;
mod runs;

use std::{fs, ops::RangeInclusive, path::Path};

use serde_json::{Value, json};
use testkit::{Checkout, Scenario, TaskRef, eventually};

/// What these tests do to a task, and look at.
trait Tasks {
    /// The task's checkout on the worker.
    fn worktree(&self, task: &TaskRef) -> Checkout;
    async fn changes(&self, task: &TaskRef, arguments: Value) -> Value;
    /// A line for each changed file, with a star if it is uncommitted.
    async fn summary(&self, task: &TaskRef) -> Vec<String>;
    async fn read(&self, task: &TaskRef, path: &str) -> String;
    async fn cancel(&self, task: &TaskRef);
    /// Sends a message, and waits until its turn is `done`.
    async fn follow_up(&self, task: &TaskRef, text: &str);
    /// Waits until the task has failed, and returns why.
    async fn failure(&self, task: &TaskRef) -> String;
    /// Whether a process of this scenario has `words` in its command line.
    fn runs(&self, words: &str) -> bool;
}

impl Tasks for Scenario {
    fn worktree(&self, task: &TaskRef) -> Checkout {
        let worker = fs::read_dir(self.rivetd.data().join("workers")).unwrap().next().unwrap().unwrap();
        Checkout { path: worker.path().join("tasks").join(&task.id).join("work") }
    }

    async fn changes(&self, task: &TaskRef, mut arguments: Value) -> Value {
        arguments["worktreeId"] = json!(task.id);
        self.client.call("list_changes", arguments).await
    }

    async fn summary(&self, task: &TaskRef) -> Vec<String> {
        let line = |file: &Value| {
            let star = if file["uncommitted"] == true { "*" } else { "" };
            format!("{} {}{star}", text(&file["status"]), text(&file["path"]))
        };
        self.changes(task, json!({})).await["files"].as_array().unwrap().iter().map(line).collect()
    }

    async fn read(&self, task: &TaskRef, path: &str) -> String {
        text(&self.client.call("read_file", json!({ "worktreeId": task.id, "path": path })).await["content"])
            .into()
    }

    async fn cancel(&self, task: &TaskRef) {
        self.client.call("cancel_task", json!({ "chatId": task.chat })).await;
        self.client.until(task, "cancelled").await;
    }

    async fn follow_up(&self, task: &TaskRef, text: &str) {
        self.client.send(task, text).await;
        self.client.until(task, "done").await;
    }

    async fn failure(&self, task: &TaskRef) -> String {
        text(&self.client.until(task, "failed").await["error"]).into()
    }

    fn runs(&self, words: &str) -> bool {
        self.rivetd.processes().iter().any(|(_, command)| command.contains(words))
    }
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

async fn until_exists(path: &Path) {
    eventually(&format!("{} exists", path.display()), async || path.exists().then_some(())).await;
}

/// What `for n in $(seq FROM TO); do say "$n,"; done` says.
fn counted(numbers: RangeInclusive<u32>) -> String {
    numbers.map(|number| format!("{number},")).collect()
}
