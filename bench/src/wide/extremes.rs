//! Inputs far larger than usual.

use futures::future::join_all;
use serde_json::json;
use testkit::TaskRef;

use crate::{
    measure::{memory, repeat, stamps, timed, typical, wall_clock},
    report::Amount::{Megabytes, Millis},
    site::{self, Engine, Site, list, text},
};

pub async fn run() {
    println!("| Input | Work | Time | The server's peak memory so far |\n|---|---|--:|--:|");
    let many = "for d in {1..500}; do mkdir new$d; for f in {1..100}; do echo $d $f > new$d/$f; done; done";
    let large = "yes 'a line of a large log' | head -c 500000000 > large.log";
    for engine in [Engine::Sqlite, Engine::Postgres] {
        checkout(engine, "50,000 untracked files", many, "new1/1", 50_000).await;
        checkout(engine, "A 500 MB file", large, "large.log", 1).await;
        let mut site = Site::start(site::install(engine), vec![], "worker.max_runs = 100", 200).await;
        waiters(&mut site, engine).await;
        agents(&mut site, engine).await;
    }
}

fn show(site: &Site, input: &str, work: &str, millis: f64) {
    println!("| {input} | {work} | {} | {} |", Millis(millis), Megabytes(memory(site.pid(), "VmHWM")));
}

async fn checkout(engine: Engine, input: &str, script: &str, path: &str, files: usize) {
    let mut site = Site::start(site::install(engine), vec![], "", 200).await;
    let input = &format!("{input}, {engine}");
    let (task, mut said) = (site.create(&format!("{script}; say @$EPOCHREALTIME")).await, None);
    site.follow(&task, 0, |entry| said = said.or(stamps(text(&entry["text"])).next())).await;
    show(&site, input, "The turn's checkpoint", wall_clock() - said.unwrap());
    let id = &task.id;
    for (tool, arguments, field, wanted) in [
        ("list_changes", json!({ "worktreeId": id, "includeDiff": true }), "/totalFiles", json!(files)),
        ("read_file", json!({ "worktreeId": id, "path": path }), "/path", json!(path)),
        ("pr_workspace", json!({ "worktreeId": id }), "/git/ahead", json!(0)),
        (
            "prepare_pr",
            json!({ "worktreeId": id, "baseBranch": "main", "generate": false }),
            "/totalFiles",
            json!(files),
        ),
    ] {
        let call =
            async || assert_eq!(site.wire.call(tool, arguments.clone()).await.pointer(field), Some(&wanted));
        let millis = typical(3, call).await;
        show(&site, input, &format!("`{tool}`"), millis);
    }
}

async fn waiters(site: &mut Site, engine: Engine) {
    let task = site.occupy("sleep 3; info @$EPOCHREALTIME; sleep 3").await;
    let mut wires = repeat(1000, async |_| site.connect().await).await;
    let arguments = json!({ "worktreeId": task.id, "afterSeq": 2, "waitSeconds": 50 });
    let delays = join_all(wires.iter_mut().map(async |wire| {
        let page = wire.call("get_task_output", arguments.clone()).await;
        wall_clock() - stamps(text(&list(&page["entries"])[0]["text"])).next().unwrap()
    }));
    let last = delays.await.into_iter().fold(0.0, f64::max);
    show(site, &format!("1,000 clients waiting on one task, {engine}"), "An entry reaches the last", last);
}

async fn agents(site: &mut Site, engine: Engine) {
    let input = format!("100 agents at once, {engine}");
    let (tasks, millis): (Vec<TaskRef>, _) = timed(async {
        let tasks = repeat(100, async |_| site.create("info begun; sleep 600").await).await;
        for task in &tasks {
            site.until_begun(task).await;
        }
        tasks
    })
    .await;
    show(site, &input, "From the first `create_task` until all are at work", millis);
    let stop = async {
        for task in &tasks {
            site.wire.call("cancel_task", json!({ "chatId": task.chat })).await;
        }
        for task in &tasks {
            let mut after = 2;
            while site.next(task, &mut after).await["status"] != "cancelled" {}
        }
    };
    let millis = timed(stop).await.1;
    show(site, &input, "From the first `cancel_task` until all have stopped", millis);
}
