//! The benchmark. `scripts/bench` builds it, installs its peers and starts PostgreSQL.
//!
//! Every reply is checked, and a wrong one ends the run.

mod chart;
mod measure;
mod peers;
mod report;
mod rows;
mod seed;
mod site;
mod soak;
mod wide;
mod wire;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use report::Figure;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use site::Engine;
use tokio::signal::unix::{SignalKind, signal};

/// As in the `rivetd` binary, since some rows run its code in this process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a run without arguments measures.
const ALL: [&str; 19] = [
    "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "scaling", "search", "idle",
    "console", "agent", "git",
];

// One thread, so that the load takes as little as it can from the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let [mut interrupt, mut terminate] =
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).unwrap());
    // Agents outlive their server, so an interrupted run must still drop what ends them.
    tokio::select! {
        status = run(std::env::args().skip(1).collect()) => status,
        _ = interrupt.recv() => ExitCode::FAILURE,
        _ = terminate.recv() => ExitCode::FAILURE,
    }
}

async fn run(arguments: Vec<String>) -> ExitCode {
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => table(&ALL).await,
        ["wide"] => wide::sweep().await,
        ["extremes"] => wide::extremes::run().await,
        ["overload"] => wide::overload::run().await,
        ["soak"] => soak::run(Duration::from_secs(20 * 60)).await,
        ["soak", minutes] => {
            soak::run(Duration::from_secs(60) * minutes.parse().expect("whole minutes")).await
        }
        ["serve-echo", address] => peers::echo::serve(address).await,
        ["isolated", "agent"] => peers::hand_back(rows::agent::inside().await),
        ["isolated", "vibe-kanban"] => peers::hand_back(peers::vibe_kanban::inside().await),
        ref parts if parts.iter().all(|part| ALL.contains(part)) => table(parts).await,
        _ => {
            eprintln!("usage: scripts/bench [{}]...", ALL.join("|"));
            eprintln!("       scripts/bench wide | extremes | overload | soak [MINUTES]");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

async fn table(parts: &[&str]) {
    let mut lines = vec![];
    report::heading();
    for &part in parts {
        for figure in figures(part).await {
            println!("{}", figure.line(part));
            lines.push((part, figure));
        }
    }
    if parts == ALL {
        let file = cache().join("performance.svg");
        std::fs::write(&file, chart::draw(&lines)).unwrap();
        eprintln!("The chart is {}", file.display());
    }
}

async fn figures(part: &str) -> Vec<Figure> {
    use rows::*;

    match part {
        "1" => writes::drafts(Engine::Postgres, 3.0).await,
        "2" => writes::drafts(Engine::Sqlite, 2.0).await,
        "3" => writes::output().await,
        "4" => reads::get_task().await,
        "5" => tasks::transcript().await,
        "6" => tasks::turn().await,
        "7" => tasks::changes().await,
        "8" => latency::delivery().await,
        "9" => latency::under_flood().await,
        "10" => history::replay_and_verify().await,
        "11" => history::tenfold().await,
        "12" => history::start().await,
        "13" => growth::run().await,
        "scaling" => writes::scaling().await,
        "search" => history::search_and_stats().await,
        "idle" => history::idle().await,
        "console" => reads::console().await,
        "agent" => agent::run().await,
        "git" => tasks::git_tools().await,
        _ => unreachable!("it is one of ALL"),
    }
}

/// A program that is built along with this one.
fn program(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

/// Where seeded stores are kept between runs.
fn cache() -> PathBuf {
    let dir = program("bench-cache");
    std::fs::create_dir_all(&dir).unwrap();
    dir
}

/// A variable that `scripts/bench` sets.
fn provided(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this through scripts/bench"))
}
