//! Every tool, command and page, on both databases, small and large.

mod commands;
pub mod extremes;
pub mod overload;
pub mod pages;
pub mod tools;

use serde_json::Value;
use testkit::linear::Linear;

use crate::{
    measure::{median, timed},
    report::Amount::Millis,
    seed::{FEW_TASKS, MANY_TASKS, Seed},
    site::{EDIT, Engine, Site, chatter},
    wire::Wire,
};

pub async fn sweep() {
    let mut columns = vec![];
    for engine in [Engine::Sqlite, Engine::Postgres] {
        columns.push(survey(engine, FEW_TASKS, 200, 100).await);
        columns.push(survey(engine, MANY_TASKS, 50_000, 100_000).await);
    }
    println!(
        "| | SQLite, small | SQLite, large | PostgreSQL, small | PostgreSQL, large |\n|---|--:|--:|--:|--:|"
    );
    for (name, _) in columns[0].medians() {
        let cell = |column: &Timings| {
            column.medians().find(|(other, _)| *other == name).map(|(_, millis)| Millis(millis).to_string())
        };
        let cells: Vec<_> = columns.iter().map(|column| cell(column).unwrap_or_default()).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
}

async fn survey(engine: Engine, seed: Seed, files: usize, entries: usize) -> Timings {
    eprintln!("{engine}: {} tasks, {files} files, {entries} entries", seed.tasks);
    let (linear, mut timings) = (Linear::start().await, Timings::default());
    let (rivetd, tasks) = seed.install(engine).await;
    let intake = "tasks = { label = 'agent', repos = { eng = 'shop' } }";
    let config = format!("worker.max_runs = 1\n{}{intake}", linear.config());
    let mut site = Site::start(rivetd, tasks, &config, files).await;
    let task = site.run(&format!("{EDIT}; {}", chatter(entries))).await;
    // The search index catches up first.
    site.rivetd.json(&["search", "retry"]).await;
    pages::all(&pages::sign_in(&site).await, &task, &mut timings).await;
    commands::on_a_task(&site, &task, &mut timings).await;
    commands::decisions(&mut site, &linear, &mut timings).await;
    // From here on, what is created stays queued.
    let holder = site.occupy("sleep 3600").await;
    for _ in 0..9 {
        tools::on_the_log(&mut site, &mut timings).await;
        tools::on_a_task(&mut site, &task, &holder, &mut timings).await;
        tools::linear(&mut site, &linear, &mut timings).await;
    }
    let fork = commands::fork(&site, &task, &mut timings).await;
    tools::publish(&mut site, &task, &mut timings).await;
    commands::merge(&mut site, &fork, &mut timings).await;
    commands::of_operators(&mut site, engine, &holder, &mut timings).await;
    timings
}

/// Milliseconds by name, in the order in which the names first came.
#[derive(Default)]
pub struct Timings(Vec<(String, Vec<f64>)>);

impl Timings {
    pub fn add(&mut self, name: String, millis: f64) {
        match self.0.iter_mut().find(|(other, _)| *other == name) {
            Some((_, samples)) => samples.push(millis),
            None => self.0.push((name, vec![millis])),
        }
    }

    /// `name` is a tool, and after a comma whatever tells this use of it from others.
    pub async fn call(&mut self, wire: &mut Wire, name: &str, arguments: Value) -> Value {
        let (tool, rest) = name.split_at(name.find(',').unwrap_or(name.len()));
        let (result, millis) = timed(wire.call(tool, arguments)).await;
        self.add(format!("`{tool}`{rest}"), millis);
        result
    }

    pub fn medians(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, samples)| (name.as_str(), median(samples.clone())))
    }
}
