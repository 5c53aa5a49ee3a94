//! What a million events cost.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{
    measure::{cpu_seconds, median, memory, repeat, spent, timed, typical},
    peers::vibe_kanban::{FIGURES, NAME},
    report::{Amount::*, Figure, Goal},
    seed::{MANY_TASKS, MUCH_OUTPUT, SOME_TASKS},
    site::{Engine, Site, list},
    wide::{Timings, tools},
};

/// How long after its start a server counts as idle.
pub const SETTLING: Duration = Duration::from_secs(4);

pub async fn replay_and_verify() -> Vec<Figure> {
    let (mut figures, mut peak) = (vec![], 0f64);
    for (seed, what) in [(MUCH_OUTPUT, "10,000 long tasks"), (MANY_TASKS, "100,000 short tasks")] {
        let (rivetd, _) = seed.install(Engine::Sqlite).await;
        for (command, check, runs, goal) in
            [("audit verify", ("ok", json!(true)), 3, 300e3), ("replay", ("changed", json!([])), 1, 100e3)]
        {
            let arguments: Vec<_> = command.split(' ').chain(["--json"]).collect();
            let rates = repeat(runs, async |_| {
                let ran = spent(&rivetd.command(&arguments)).await;
                let printed: Value = serde_json::from_str(&ran.stdout).unwrap();
                let events = printed["events"].as_f64().unwrap();
                assert!(printed[check.0] == check.1 && events >= 1e6, "{printed}");
                peak = peak.max(ran.megabytes);
                events / ran.millis * 1e3
            });
            let ours = PerSecond(median(rates.await));
            figures.push(Figure::new(
                format!("`{command}`, a million events of {what}"),
                ours,
                Goal::Over(goal),
            ));
        }
    }
    figures.push(Figure::new("The most memory that any of those took", Megabytes(peak), Goal::Under(200.0)));
    figures
}

pub async fn tenfold() -> Vec<Figure> {
    let mut sides = vec![];
    for seed in [SOME_TASKS, MANY_TASKS] {
        let mut site = Site::seeded(seed, "worker.max_runs = 1").await;
        site.occupy("sleep 600").await;
        sides.push((site, Timings::default()));
    }
    // In turns, so that the machine's moods touch both alike.
    for _ in 0..200 {
        for (site, timings) in &mut sides {
            tools::on_the_log(site, timings).await;
        }
    }
    let pairs = sides[0].1.medians().zip(sides[1].1.medians());
    let ratios = pairs.map(|((tool, small), (_, large))| (tool, large / small));
    let (tool, worst) = ratios.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap();
    let work = format!(
        "Time at 1,000,000 events over that at 100,000: the worst of {} calls, {tool}",
        sides[0].1.medians().count()
    );
    vec![Figure::new(work, Times(worst), Goal::Under(1.3))]
}

pub async fn start() -> Vec<Figure> {
    let mut site = Site::seeded(MANY_TASKS, "").await;
    let starts = repeat(3, async |_| {
        site.rivetd.stop();
        let start = async {
            site.rivetd.launch_server(&[]);
            until_served(&format!("{}/readyz", site.rivetd.url)).await
        };
        timed(start).await.1
    });
    let ready = Millis(median(starts.await));
    tokio::time::sleep(SETTLING).await;
    let (idle, peer) = (Megabytes(memory(site.pid(), "VmRSS")), format!("{NAME}, empty"));
    vec![
        Figure::new("Start to ready, a million events", ready, Goal::Ratio(1.0))
            .beside(&peer, Millis(FIGURES.ready)),
        Figure::new("Idle memory, a million events", idle, Goal::Under(40.0))
            .beside(&peer, Megabytes(FIGURES.idle_megabytes)),
    ]
}

/// Asks every millisecond, and gives the client that got an answer.
pub async fn until_served(url: &str) -> reqwest::Client {
    let (http, began) = (testkit::Client::new(url, "").http, Instant::now());
    while !http.get(url).send().await.is_ok_and(|response| response.status() == 200) {
        assert!(began.elapsed() < testkit::PATIENCE, "{url} is never served");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    http
}

pub async fn search_and_stats() -> Vec<Figure> {
    let mut site = Site::seeded(MUCH_OUTPUT, "").await;
    let mut search = 0f64;
    // The commonest word, three common ones, a rare one, an absent one, and a common one in the oldest task.
    for (query, task) in [
        ("w1", None),
        ("w1 w2 w3", None),
        ("w40000", None),
        ("w1 absent", None),
        ("w1", Some(&site.tasks[0])),
    ] {
        let searching = typical(3, async || {
            let found = site.wire.call("search", json!({ "query": query, "worktreeId": task })).await;
            assert_eq!(list(&found["hits"]).is_empty(), query.contains("absent"));
        });
        search = search.max(searching.await);
    }
    let stats = typical(3, async || {
        let stats = site.wire.call("stats", json!({ "groupBy": ["day", "repo", "member", "agent"] })).await;
        assert_eq!(stats["total"]["tasks"], MUCH_OUTPUT.tasks);
    });
    vec![
        Figure::new("`stats`, a million events", Millis(stats.await), Goal::Under(100.0)),
        Figure::new(
            "`search`, a million events, the slowest of 5 queries",
            Millis(search),
            Goal::Under(100.0),
        ),
    ]
}

pub async fn idle() -> Vec<Figure> {
    let site = Site::seeded(MANY_TASKS, "").await;
    let position = async || site.rivetd.json(&["audit", "checkpoint"]).await["position"].as_f64().unwrap();
    tokio::time::sleep(SETTLING).await;
    let (events, cpu) = (position().await, cpu_seconds(site.pid()));
    let ((), millis) = timed(tokio::time::sleep(Duration::from_secs(12))).await;
    let used = (cpu_seconds(site.pid()) - cpu) * 1e3 / millis * 100.0;
    vec![
        Figure::new("Share of a core when idle, 100,000 tasks", Percent(used), Goal::Under(1.0)),
        Figure::new("Events appended meanwhile", Count(position().await - events), Goal::Under(1.0)),
    ]
}
