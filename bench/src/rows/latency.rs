//! How long until a waiting client hears of something, and whether a flood of output holds others up.

use std::time::Duration;

use serde_json::json;

use crate::{
    measure::{percentile, repeat, stamps, timed, wall_clock},
    report::{Amount::Millis, Figure, Goal},
    site::{Site, list, text},
};

const SAMPLES: usize = 100;

/// From the agent's own clock, just before it writes the line.
pub async fn delivery() -> Vec<Figure> {
    let mut site = Site::empty("").await;
    let task = site.create("say hello").await;
    let mut after = site.follow(&task, 0, |_| ()).await;
    let (mut calls, mut streamed) = (vec![], vec![]);
    for (step, delays) in [("tool @$EPOCHREALTIME", &mut calls), ("say \"@$EPOCHREALTIME \"", &mut streamed)]
    {
        site.send(&task, &format!("for i in {{1..{SAMPLES}}}; do {step}; sleep 0.02; done; sleep 0.6")).await;
        let see = |entry: &serde_json::Value| {
            delays.extend(stamps(text(&entry["text"])).map(|at| wall_clock() - at))
        };
        after = site.follow(&task, after, see).await;
    }

    let ends = repeat(SAMPLES, async |_| {
        let mut said = None;
        site.send(&task, "say @$EPOCHREALTIME").await;
        after = site.follow(&task, after, |entry| said = said.or(stamps(text(&entry["text"])).next())).await;
        wall_clock() - said.unwrap()
    });
    let ends = ends.await;

    site.send(&task, &format!("for i in {{1..{SAMPLES}}}; do sleep 0.01; ask @$EPOCHREALTIME; done")).await;
    let mut prompts = vec![];
    while prompts.len() < SAMPLES {
        let page = site.next(&task, &mut after).await;
        for entry in list(&page["entries"]).iter().filter(|entry| entry["kind"] == "prompt") {
            prompts.extend(stamps(text(&entry["text"])).map(|at| wall_clock() - at));
            let asking = site.wire.call("get_task", json!({ "worktreeId": task.id })).await;
            let prompt = text(&asking["chats"][0]["pendingPrompts"][0]["id"]);
            site.rivetd.json(&["task", "answer", &task.chat, prompt, "--allow"]).await;
        }
    }

    let all = [
        ("A tool call", calls, 50.0),
        ("A prompt", prompts, 50.0),
        ("A turn's end", ends, 50.0),
        ("Streamed text", streamed, 1000.0),
    ];
    let figure = |(what, delays, limit): (&str, Vec<f64>, f64)| {
        assert_eq!(delays.len(), SAMPLES, "{what}");
        Figure::new(
            format!("{what} reaches a waiting client, p99"),
            Millis(percentile(delays, 99)),
            Goal::Under(limit),
        )
    };
    all.map(figure).into()
}

pub async fn under_flood() -> Vec<Figure> {
    let (idle, flooded) = (beside_agents(false).await, beside_agents(true).await);
    let figure = |(number, tool)| {
        let work = format!("`{tool}` while 8 agents flood output, p99");
        Figure::new(work, Millis(flooded[number]), Goal::Under(50.0))
            .beside("Silent agents", Millis(idle[number]))
    };
    ["cancel_task", "list_tasks"].into_iter().enumerate().map(figure).collect()
}

/// The agents hold every slot, so each cancel has a queued run to cancel, and is a durable write.
async fn beside_agents(flooding: bool) -> [f64; 2] {
    let mut site = Site::empty("worker.max_runs = 8").await;
    // It ends by itself, since agents outlive a benchmark that is killed.
    let script =
        if flooding { "while ((SECONDS < 40 && ++round < 40)); do flood 200000; done" } else { "sleep 60" };
    let agents = repeat(8, async |_| site.occupy(script).await).await;
    let task = site.create("say hello").await;
    let samples = repeat(2 * SAMPLES, async |_| {
        let (cancelled, cancel) = timed(site.wire.call("cancel_task", json!({ "chatId": task.chat }))).await;
        let (listed, listing) = timed(site.wire.call("list_tasks", json!({}))).await;
        assert_eq!((text(&cancelled["status"]), list(&listed["tasks"]).len()), ("cancelled", 9));
        site.send(&task, "say again").await;
        tokio::time::sleep(Duration::from_millis(3)).await;
        (cancel, listing)
    });
    let (cancels, listings) = samples.await.into_iter().unzip();
    for agent in agents {
        let page = site.wire.call("get_task_output", json!({ "worktreeId": agent.id, "afterSeq": 20 })).await;
        assert_eq!((text(&page["status"]), !list(&page["entries"]).is_empty()), ("running", flooding));
    }
    [percentile(cancels, 99), percentile(listings, 99)]
}
