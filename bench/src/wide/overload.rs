//! Far more clients than the server can keep up with. Each must get its result or be told to try again.

use std::{cell::RefCell, time::Duration};

use serde_json::json;

use crate::{
    measure::{memory, percentile, repeat, round, timed, typical},
    report::Amount::{Count, Megabytes, Millis},
    rows::writes::Drafter,
    seed::SOME_TASKS,
    site::{EDIT, Site},
    wire::{Wire, holds},
};

const CLIENTS: usize = 4000;

pub async fn run() {
    println!(
        "| 4,000 clients without a pause | Served | Told to try again | p99 of all answers | Peak memory | `get_task` just after |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let body = "word ".repeat(7000);
    press("`save_pr_draft` of 35 kB", async |drafter, _| {
        let (arguments, saved) = (drafter.arguments(&body), drafter.saved());
        let served = served(&mut drafter.wire, "save_pr_draft", &arguments, &saved).await;
        drafter.revision += u64::from(served);
        served
    })
    .await;
    press("`list_changes` with diffs", async |drafter, edited| {
        let arguments = json!({ "worktreeId": edited, "includeDiff": true }).to_string();
        served(&mut drafter.wire, "list_changes", &arguments, r#""totalFiles":10"#).await
    })
    .await;
}

async fn served(wire: &mut Wire, tool: &str, arguments: &str, wanted: &str) -> bool {
    let (_, body) = wire.send(tool, arguments).await;
    let served = holds(body, wanted);
    assert!(
        served || holds(body, "unavailable") && holds(body, "Try again"),
        "{}",
        String::from_utf8_lossy(body)
    );
    served
}

async fn press(work: &str, call: impl AsyncFn(&mut Drafter, &str) -> bool) {
    let mut site = Site::seeded(SOME_TASKS, "").await;
    let edited = site.run(EDIT).await;
    let clients = repeat(CLIENTS, async |number| Drafter {
        wire: site.connect().await,
        task: site.tasks[number].clone(),
        revision: 0,
    });
    let (mut clients, answers) = (clients.await, RefCell::new(vec![]));
    let client = async |drafter: &mut Drafter| {
        let answer = timed(call(drafter, &edited.id)).await;
        answers.borrow_mut().push(answer);
        if !answer.0 {
            // As `Retry-After` asks.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    round(&mut clients, Duration::from_secs(5), &client).await;
    let (outcomes, times): (Vec<bool>, _) = answers.take().into_iter().unzip();
    let count = |wanted| Count(outcomes.iter().filter(|served| **served == wanted).count() as f64);
    let after =
        typical(9, async || _ = site.wire.call("get_task", json!({ "worktreeId": edited.id })).await).await;
    let (p99, peak) = (Millis(percentile(times, 99)), Megabytes(memory(site.pid(), "VmHWM")));
    println!("| {work} | {} | {} | {p99} | {peak} | {} |", count(true), count(false), Millis(after));
}
