use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, ErrorKind},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use serde_json::json;
use tempfile::{TempDir, TempPath};
use testkit::{Rivetd, Scenario, TaskRef, eventually, needs};

use super::{assert_has, shop_on, task_ids, wrapper};

/// A small file system, in a mount namespace of its own that every command of the scenario enters.
struct Disk {
    mount: TempDir,
    holder: Child,
    enter: TempPath,
}

impl Disk {
    fn new() -> Option<Self> {
        let (mut unshare, mount) = (Command::new(needs("RIVETD_TEST_UNSHARE")?), TempDir::new().unwrap());
        let hold = r#"mount -t tmpfs -o size=32m,mode=700 tmpfs "$0" && echo mounted && exec cat"#;
        unshare.args(["--user", "--map-root-user", "--mount", "sh", "-c", hold]).arg(mount.path());
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(holder.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "mounted");
        let enter = wrapper(&format!(
            r#"exec nsenter -t {} -U -m --preserve-credentials env -C "$PWD" "$RIVETD" "$@""#,
            holder.id()
        ));
        Some(Self { mount, holder, enter })
    }

    async fn shop(&self, holds_store: bool, holds_worker: bool) -> Scenario {
        let mut rivetd = Rivetd::at(self.enter.to_path_buf());
        rivetd.configure("worker.confine = false");
        let place = |here| if here { self.mount.path().into() } else { rivetd.data() };
        let variables = [
            ("RIVETD_CONFIG", rivetd.data().join("rivetd.toml").display().to_string()),
            ("RIVETD_DATA", place(holds_worker).display().to_string()),
            ("RIVETD_DATABASE_URL", format!("sqlite:{}/rivetd.db", place(holds_store).display())),
        ];
        rivetd.env.extend(variables.map(|(name, value)| (name.into(), value)));
        shop_on(rivetd).await
    }

    fn ballast(&self) -> PathBuf {
        format!("/proc/{}/root{}/ballast", self.holder.id(), self.mount.path().display()).into()
    }

    fn fill(&self) {
        let mut ballast = File::options().create(true).append(true).open(self.ballast()).unwrap();
        assert_eq!(io::copy(&mut io::repeat(0), &mut ballast).unwrap_err().kind(), ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.ballast()).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // That closes its input, at which it ends.
        self.holder.wait().unwrap();
    }
}

/// Starts a turn that writes a file, and fills the disk before it lets the agent say 50,000 bytes more.
async fn fill_mid_turn(disk: &Disk, shop: &Scenario) -> TaskRef {
    let root = shop.rivetd.root().display();
    let script = format!(
        "echo work > kept.txt; say one,; await_file {root}/go; \
         for n in $(seq 50); do say $(printf %01000d $n); done; touch {root}/said"
    );
    let task = shop.create_task(&script).await;
    shop.client.until_said(&task, "one,").await;
    disk.fill();
    task
}

async fn carries_on(shop: &Scenario, task: &TaskRef) {
    let online = async || shop.client.call("list_workers", json!({})).await["workers"][0]["online"] == true;
    eventually("the worker is online", async || online().await.then_some(())).await;
    shop.client.send(task, "echo more >> kept.txt").await;
    shop.client.until(task, "done").await;
    let file = shop.client.call("read_file", json!({ "worktreeId": task.id, "path": "kept.txt" })).await;
    assert_eq!(file["content"], "work\nmore\n");
    shop.run_task("hello").await;
}

#[tokio::test]
async fn under_the_store_writes_are_refused_reads_go_on_and_no_output_is_lost() {
    let Some(disk) = Disk::new() else { return };
    let mut shop = disk.shop(true, false).await;
    let task = fill_mid_turn(&disk, &shop).await;
    let refused = json!({ "chatId": task.chat, "text": "long ".repeat(90_000) });
    assert_has(&shop.client.refused("send_message", refused, "unavailable").await, "disk is full");
    fs::write(shop.rivetd.root().join("go"), "").unwrap();
    eventually("the agent has spoken", async || shop.rivetd.root().join("said").exists().then_some(())).await;
    assert_has(&shop.rivetd.fails(&["member", "add", "dev@example.com"]).await, "disk is full");
    assert_eq!(task_ids(&shop.client).await, [task.id.as_str()]);
    assert_eq!(shop.rivetd.exited(), None);

    disk.free();
    shop.client.until(&task, "done").await;
    let said: String = (1..=50).map(|n| format!("{n:01000}")).collect();
    assert_eq!(shop.client.text(&task, "assistant").await, format!("one,{said}"));
    carries_on(&shop, &task).await;
}

#[tokio::test]
async fn under_the_worker_a_turn_fails_with_the_cause_and_keeps_its_files() {
    let Some(disk) = Disk::new() else { return };
    let shop = disk.shop(false, true).await;
    let task = fill_mid_turn(&disk, &shop).await;
    fs::write(shop.rivetd.root().join("go"), "").unwrap();
    assert_has(&shop.client.until(&task, "failed").await["error"].to_string(), "no space");
    disk.fill();
    let unstarted = shop.create_task("hello").await;
    assert_has(&shop.client.until(&unstarted, "failed").await["error"].to_string(), "space");

    disk.free();
    carries_on(&shop, &task).await;
    shop.client.send(&unstarted, "hello").await;
    shop.client.until(&unstarted, "done").await;
}

#[tokio::test]
async fn under_everything_a_crash_and_a_start_without_space_lose_nothing() {
    let Some(disk) = Disk::new() else { return };
    let mut shop = disk.shop(true, true).await;
    let task = shop.run_task("echo work > kept.txt").await;
    shop.rivetd.kill();
    disk.fill();
    shop.rivetd.launch_server(&[]);
    let started = eventually("the server starts or gives up", async || match shop.rivetd.exited() {
        Some(_) => Some(false),
        None => shop.rivetd.is_ready().then_some(true),
    });
    if !started.await {
        assert_has(&shop.rivetd.log(), "disk is full");
    }

    disk.free();
    if !shop.rivetd.is_running() {
        shop.rivetd.start().await;
    }
    carries_on(&shop, &task).await;
}
