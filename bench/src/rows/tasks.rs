//! One task at a time, on a repository of 200 files.

use serde::Deserialize;
use serde_json::json;

use crate::{
    measure::{median, repeat, stamps, typical, wall_clock},
    peers::vibe_kanban::{FIGURES, NAME},
    report::{Amount::Millis, Figure, Goal},
    site::{EDIT, SENTENCE, Site, chatter, list, text},
    wide::{Timings, tools},
};

pub const SAMPLES: usize = 9;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    entries: Vec<Entry>,
    last_seq: u64,
    has_more: bool,
}

/// Of the peer's entries too, only the text is taken.
#[derive(Deserialize)]
pub struct Entry {
    #[serde(alias = "content")]
    pub text: String,
}

pub async fn transcript() -> Vec<Figure> {
    let mut site = Site::empty("").await;
    let task = site.run(&chatter(1000)).await;
    let ours = typical(SAMPLES, async || {
        let (mut page, mut read) = (Page { entries: vec![], last_seq: 0, has_more: true }, 0);
        while page.has_more {
            let arguments = json!({ "worktreeId": task.id, "afterSeq": page.last_seq, "limit": 500 });
            page = site.wire.call_for("get_task_output", arguments).await;
            read += page.entries.iter().filter(|entry| entry.text == SENTENCE).count();
        }
        assert_eq!(read, 1000);
    });
    let figure = Figure::new("Read a 1,000-entry transcript", Millis(ours.await), Goal::Ratio(10.0));
    vec![figure.beside(NAME, Millis(FIGURES.transcript))]
}

pub async fn turn() -> Vec<Figure> {
    let mut site = Site::empty("").await;
    let turns = repeat(SAMPLES, async |_| {
        let (asked, mut started) = (wall_clock(), None);
        let task = site.create("say @$EPOCHREALTIME").await;
        site.follow(&task, 0, |entry| started = started.or(stamps(text(&entry["text"])).next())).await;
        (started.unwrap() - asked, wall_clock() - asked)
    });
    let (started, finished) = turns.await.into_iter().unzip();
    let figure = |work, samples| Figure::new(work, Millis(median(samples)), Goal::Ratio(2.0));
    vec![
        figure("`create_task` until the agent has its prompt", started)
            .beside(NAME, Millis(FIGURES.agent_started)),
        figure("`create_task` until a trivial turn is seen finished", finished)
            .beside(NAME, Millis(FIGURES.turn_finished)),
    ]
}

pub async fn changes() -> Vec<Figure> {
    let mut site = Site::empty("").await;
    let task = site.run(EDIT).await;
    // As long as the peer is left to settle.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    let ours = typical(SAMPLES, async || {
        let changes =
            site.wire.call("list_changes", json!({ "worktreeId": task.id, "includeDiff": true })).await;
        assert_eq!(
            list(&changes["files"]).iter().filter(|file| text(&file["diff"]).contains("\n+// ")).count(),
            10
        );
    });
    let figure =
        Figure::new("`list_changes` with diffs, 10 of 200 files", Millis(ours.await), Goal::Ratio(2.0));
    vec![figure.beside(NAME, Millis(FIGURES.changes))]
}

pub async fn git_tools() -> Vec<Figure> {
    let (mut site, mut timings) = (Site::empty("").await, Timings::default());
    for _ in 0..5 {
        let task = site.run(EDIT).await;
        tools::publish(&mut site, &task, &mut timings).await;
    }
    timings.medians().map(|(tool, millis)| Figure::new(tool, Millis(millis), Goal::None)).collect()
}
