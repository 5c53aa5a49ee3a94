//! Times the store alone, on an empty database that it fills.
//!
//!     cargo run --release -p rivetd-store --example speed -- FILE_OR_URL [EVENTS]

use std::sync::Arc;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rivetd_store::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ORG: &str = "org_0194f3c2a7b87c41";
const CLIENTS: u64 = 64;
const COMMANDS: u64 = 500;
/// Each task has this many entries of output.
const ENTRIES: u64 = 100;

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let place = args.next().expect("a file or a PostgreSQL URL");
    let events: u64 = args.next().map_or(1_000_000, |events| events.parse().expect("a number of events"));
    let location =
        if place.contains("://") { Location::Postgres(place) } else { Location::Sqlite(place.into()) };
    let open = || Store::open(location.clone(), vec![Arc::new(Tasks)]);
    let store = open().await?;
    assert!(store.heads().await?.is_empty(), "the database must be empty");

    let each = events / CLIENTS;
    let events = each * CLIENTS;
    rate(
        "output of 250 B, 64 writers",
        events,
        clients(&store, move |store, client| output(store, client, each)),
    )
    .await?;
    rate("find, get and append, 64 clients", CLIENTS * COMMANDS, clients(&store, commands)).await?;
    rate("get, 64 clients", CLIENTS * 2000, clients(&store, move |store, client| reads(store, client, each)))
        .await?;
    let events = events + CLIENTS * COMMANDS;
    assert!(rate("verify", events, store.verify(ORG, None, |_, _| ())).await?.ok);
    assert!(rate("rebuild", events, store.rebuild(|_, _| ())).await?.changed.is_empty());
    assert_eq!(rate("export", events, store.export(ORG, std::io::sink())).await?, events);
    rate("index for search", events, store.rebuild_search(|_, _| ())).await?;

    for (what, text, tag) in [
        ("the commonest word", "w1", None),
        ("three common words", "w1 w2 w3", None),
        ("a rare word", "w40000", None),
        ("a common and an absent word", "w1 absent", None),
        ("a common word in the oldest task", "w1", Some(task(0, 0))),
    ] {
        let search = Search {
            text: text.into(),
            tags: Vec::from_iter(tag.map(|tag| vec![tag])),
            before: None,
            limit: 20,
        };
        let hits = time(&format!("search for {what}"), store.search(ORG, search)).await?;
        assert_eq!(hits.is_empty(), text.contains("absent"));
    }
    let page = time("read 50 entries", store.read_stream(ORG, &task(1, 0), 0, 50)).await?;
    assert_eq!(page.len(), 50);
    let erasure =
        NewEvent { data: json!({ "streams": [task(0, 0)] }).to_string(), ..event(TEXT_ERASED, None) };
    time("erase a task", append(&store, "erasures", Expected::Any, erasure, Priority::Command)).await?;
    store.close().await;
    time("open", open()).await?.close().await;

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().filter(|line| line.starts_with("VmHWM")).for_each(|peak| println!("{peak}"));
    Ok(())
}

async fn output(store: Store, client: u64, entries: u64) -> Result<()> {
    let mut rng = StdRng::seed_from_u64(client);
    for entry in 0..entries {
        // 50,000 words, as unevenly frequent as a language's.
        let mut text = String::with_capacity(260);
        while text.len() < 250 {
            text += &format!("w{} ", 50_000f32.powf(rng.random()) as u32);
        }
        append(&store, &task(client, entry), Expected::Any, event("Said", Some(&text)), Priority::Output)
            .await?;
    }
    Ok(())
}

async fn commands(store: Store, client: u64) -> Result<()> {
    let stream = task(client, 0);
    for _ in 0..COMMANDS {
        // As a token is looked up before each call.
        store.find::<Task>(&task(0, 0)).await?.expect("it had output");
        let revision = store.get::<Task>(ORG, &stream).await?.expect("it had output").revision;
        append(
            &store,
            &stream,
            Expected::Exactly(revision),
            event("Saved", Some("A title")),
            Priority::Command,
        )
        .await?;
    }
    Ok(())
}

async fn reads(store: Store, client: u64, entries: u64) -> Result<()> {
    let mut rng = StdRng::seed_from_u64(client);
    for _ in 0..2000 {
        store.get::<Task>(ORG, &task(client, rng.random_range(0..entries))).await?.expect("it had output");
    }
    Ok(())
}

fn task(client: u64, entry: u64) -> String {
    format!("task_{:016x}{client:08x}", entry / ENTRIES)
}

fn event(kind: &str, text: Option<&str>) -> NewEvent {
    NewEvent {
        id: uuid::Uuid::now_v7(),
        kind: kind.into(),
        version: 1,
        time: chrono::Utc::now(),
        metadata: r#"{"worker":"wrk_0194f3c2a7b87c41"}"#.into(),
        data: r#"{"chat":"chat_0194f3c2a7b87c41","kind":"assistant"}"#.into(),
        text: text.map(|text| json!(text).to_string()),
    }
}

async fn append(
    store: &Store,
    stream: &str,
    expected: Expected,
    event: NewEvent,
    priority: Priority,
) -> Result<u64> {
    store.append(ORG, vec![Write { stream: stream.into(), expected, events: vec![event] }], priority).await
}

async fn clients<F>(store: &Store, client: impl Fn(Store, u64) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let tasks: tokio::task::JoinSet<_> = (0..CLIENTS).map(|number| client(store.clone(), number)).collect();
    tasks.join_all().await.into_iter().collect()
}

async fn rate<T>(what: &str, count: u64, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let result = work.await;
    println!("{what:44} {:9.0} /s", count as f64 / began.elapsed().as_secs_f64());
    result
}

async fn time<T>(what: &str, work: impl Future<Output = T>) -> T {
    let began = Instant::now();
    let result = work.await;
    println!("{what:44} {:9.1} ms", began.elapsed().as_secs_f64() * 1e3);
    result
}

#[derive(Serialize, Deserialize)]
struct Task {
    revision: u64,
    status: String,
    updated: i64,
}

impl View for Task {
    const TABLE: &'static Table =
        &Table { name: "tasks", columns: &[("status", Kind::Text)], indexes: &[&["status", "key"]] };

    fn columns(&self) -> Vec<Value> {
        vec![self.status.as_str().into()]
    }
}

struct Tasks;

impl Projector for Tasks {
    fn name(&self) -> &'static str {
        "tasks"
    }

    fn version(&self) -> u32 {
        1
    }

    fn tables(&self) -> Vec<&'static Table> {
        vec![Task::TABLE]
    }

    fn project(&self, event: &Event, changes: &mut Changes) {
        let (revision, updated) = (event.revision, event.time.timestamp_millis());
        changes.update(event.stream.clone(), move |task: &mut Option<Task>| {
            let status = task.take().map_or("running".into(), |task| task.status);
            *task = Some(Task { revision, status, updated });
        });
    }

    fn search_version(&self) -> u32 {
        1
    }

    fn searchable(&self, event: &Event, _: &mut Rows) -> Option<Searchable> {
        Some(Searchable {
            text: serde_json::from_str(event.text.as_ref()?).ok()?,
            tags: vec![event.stream.clone()],
        })
    }
}
