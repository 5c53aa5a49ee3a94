//! A steady mixed load for a long time, to see whether anything creeps.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use futures::future::join_all;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::{
    measure::{cpu_seconds, memory, millis, percentile, repeat},
    report::Amount::*,
    rows::writes::Drafter,
    seed::SOME_TASKS,
    site::{EDIT, Site, chatter, list},
};

const CLIENTS: usize = 10;
const CALL_EVERY: Duration = Duration::from_millis(50);
const TASK_EVERY: Duration = Duration::from_secs(4);
const REPORTS: u32 = 10;

pub async fn run(length: Duration) {
    let mut site = Site::seeded(SOME_TASKS, "").await;
    let clients = repeat(CLIENTS, async |number| Drafter {
        wire: site.connect().await,
        task: site.tasks[number].clone(),
        revision: 0,
    });
    let (clients, times) = (clients.await, RefCell::new(vec![]));
    let (tasks, pid, wal) = (site.tasks.clone(), site.pid(), site.rivetd.data().join("rivetd.db-wal"));
    let calling = join_all(clients.into_iter().map(|client| keep_calling(client, &tasks, &times)));
    let reporting = async {
        println!("| Minute | Calls | p50 | p99 | Share of a core | Memory | Descriptors | WAL |");
        println!("|--:|--:|--:|--:|--:|--:|--:|--:|");
        let period = length / REPORTS;
        for number in 1..=REPORTS {
            let cpu = cpu_seconds(pid);
            sleep(period).await;
            let times = times.take();
            let cells = [
                Count((period * number).as_secs_f64() / 60.0),
                Count(times.len() as f64),
                Millis(percentile(times.clone(), 50)),
                Millis(percentile(times, 99)),
                Percent((cpu_seconds(pid) - cpu) / period.as_secs_f64() * 100.0),
                Megabytes(memory(pid, "VmRSS")),
                Count(std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64),
                Megabytes(wal.metadata().unwrap().len() as f64 / 1e6),
            ];
            println!("| {} |", cells.map(|cell| cell.to_string()).join(" | "));
        }
    };
    tokio::select! {
        _ = calling => {}
        () = keep_working(&mut site) => {}
        () = reporting => {}
    }
    assert_eq!(site.rivetd.json(&["audit", "verify"]).await["ok"], true);
}

async fn keep_calling(mut client: Drafter, tasks: &[String], times: &RefCell<Vec<f64>>) {
    sleep(CALL_EVERY.mul_f64(rand::random())).await;
    let mut ticks = interval(CALL_EVERY);
    loop {
        ticks.tick().await;
        let (task, began) = (&tasks[rand::random_range(0..tasks.len())], Instant::now());
        let of_task = json!({ "worktreeId": task }).to_string();
        match rand::random_range(0..20) {
            0..7 => client.wire.expect("get_task", &of_task, task).await,
            7..11 => client.wire.expect("get_task_output", &of_task, r#""lastSeq":3"#).await,
            11..13 => client.wire.expect("list_tasks", "{}", "nextCursor").await,
            13 => client.wire.expect("search", r#"{"query":"w7"}"#, "excerpt").await,
            _ => client.save("A body that says why.").await,
        }
        times.borrow_mut().push(millis(began));
    }
}

/// Real tasks, each with a worktree, a session, output, a look at its diff, and an end in the archive.
async fn keep_working(site: &mut Site) {
    let mut ticks = interval(TASK_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let of_task =
            json!({ "worktreeId": site.run(&format!("{EDIT}; {}; flood 1000", chatter(100))).await.id });
        assert_eq!(list(&site.wire.call("list_changes", of_task.clone()).await["files"]).len(), 10);
        assert_eq!(site.wire.call("archive_task", of_task).await["archived"], true);
    }
}
