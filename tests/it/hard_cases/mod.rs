//! A machine, a store or a client that misbehaves: a clear error, nothing lost, and recovery afterwards.

mod clock;
mod crowds;
mod damage;
mod full_disk;
mod privacy;
mod requests;
mod saved_files;

use serde_json::{Value, json};
use tempfile::TempPath;
use testkit::{Checkout, Client, Rivetd, Scenario, processes::write_program, unique};

/// A program for [`Rivetd::at`]: a shell script in which `$RIVETD` is the real binary.
fn wrapper(script: &str) -> TempPath {
    let path = TempPath::try_from_path(std::env::temp_dir().join(unique())).unwrap();
    write_program(&path, &format!("#!/bin/sh\nRIVETD='{}'\n{script}\n", env!("CARGO_BIN_EXE_rivetd")));
    path
}

async fn shop_on(rivetd: Rivetd) -> Scenario {
    let checkout = Checkout::new(rivetd.root().join("shop"));
    Scenario::on(rivetd, checkout, &[]).await
}

fn new_task(shop: &Scenario, prompt: &str) -> Value {
    json!({ "repoId": shop.repo, "prompt": prompt, "clientRequestId": unique() })
}

/// The HTTP status and body that a call with this client's token gets.
async fn whoami(client: &Client) -> (u16, String) {
    let reply = client.request("tools/call", json!({ "name": "rivets_whoami" })).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

/// Newest first.
async fn task_ids(client: &Client) -> Vec<String> {
    let listed = client.call("list_tasks", json!({})).await;
    listed["tasks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task["worktreeId"].as_str().unwrap().into())
        .collect()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.to_lowercase().contains(&part.to_lowercase()), "{part:?} is not in {text:?}");
}
