//! One conformance suite, run on both databases, and a small projector for it to exercise.

/// Makes a test on each database of every `async fn name(site: Site)` named.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $name() {
                super::$name(super::Site::sqlite()).await
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            async fn $name() {
                if let Some(site) = super::Site::postgres() {
                    super::$name(site).await
                }
            }
        )*}
    };
}

mod appending;
mod audit;
mod copying;
mod files;
mod outages;
mod searching;
mod sharing;
mod views;

use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};
use serde_json::json;
use testkit::postgres::Database;
use testkit::{PATIENCE, eventually};

use crate::*;

const ORG: &str = "org-1";

/// A place for a store, which any number of handles may open as if they were processes.
struct Site {
    location: Location,
    dir: tempfile::TempDir,
    database: Option<Database>,
}

impl Site {
    fn sqlite() -> Site {
        let dir = tempfile::tempdir().unwrap();
        Site { location: Location::Sqlite(dir.path().join("data/store.db")), dir, database: None }
    }

    fn postgres() -> Option<Site> {
        let database = Database::create()?;
        Some(Site {
            location: Location::Postgres(database.url()),
            database: Some(database),
            ..Site::sqlite()
        })
    }

    async fn open(&self) -> Store {
        self.open_with(Tallies(1)).await.unwrap()
    }

    async fn open_with(&self, projector: impl Projector + 'static) -> Result<Store> {
        Store::open(self.location.clone(), vec![Arc::new(projector)]).await
    }

    /// Runs SQL behind the store's back.
    fn sql(&self, sql: &str) {
        match (&self.location, &self.database) {
            (Location::Sqlite(path), _) => {
                rusqlite::Connection::open(path).unwrap().execute_batch(sql).unwrap()
            }
            (_, database) => drop(database.as_ref().unwrap().sql(sql)),
        }
    }
}

/// What a stream has had: its events, times the projector's version, and its last text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Tally {
    count: u64,
    last: Option<String>,
}

impl View for Tally {
    const TABLE: &'static Table = &Table {
        name: "tallies",
        columns: &[("count", Kind::Int), ("last", Kind::Text)],
        indexes: &[&["last", "key"], &["key"]],
    };

    fn columns(&self) -> Vec<Value> {
        vec![self.count.into(), self.last.clone().into()]
    }
}

/// Its field is its version.
struct Tallies(u32);

impl Projector for Tallies {
    fn name(&self) -> &'static str {
        "tallies"
    }

    fn version(&self) -> u32 {
        self.0
    }

    fn tables(&self) -> Vec<&'static Table> {
        vec![Tally::TABLE]
    }

    fn project(&self, event: &Event, changes: &mut Changes) {
        let (key, step, last) = (event.stream.clone(), u64::from(self.0), text_of(event));
        match &*event.kind {
            "Dropped" => changes.delete::<Tally>(key),
            "Reset" => changes.put(key, Tally::default()),
            "Poison" => panic!("a projector's bug"),
            TEXT_ERASED => event.erases().into_iter().for_each(|stream| {
                changes.update::<Tally>(stream, |row| row.iter_mut().for_each(|row| row.last = None));
            }),
            _ => changes.update::<Tally>(key, move |row| {
                *row = Some(Tally { count: row.as_ref().map_or(0, |row| row.count) + step, last });
            }),
        }
    }

    fn sql_views(&self, _: Dialect) -> Vec<(&'static str, String)> {
        vec![("totals", "SELECT org, sum(count) AS total FROM tallies GROUP BY org".into())]
    }

    fn search_version(&self) -> u32 {
        self.0
    }

    fn searchable(&self, event: &Event, rows: &mut Rows) -> Option<Searchable> {
        let listed = rows.get::<Tally>(&event.stream).map(|_| format!("listed by {}", self.0));
        Some(Searchable {
            text: text_of(event)?,
            tags: [event.stream.clone()].into_iter().chain(listed).collect(),
        })
    }

    fn unreadable(&self, event: &Event) -> Option<String> {
        (event.kind == "Unheard").then(|| "unknown type".into())
    }
}

fn text_of(event: &Event) -> Option<String> {
    serde_json::from_str(event.text.as_ref()?).ok()
}

fn event(kind: &str) -> NewEvent {
    NewEvent {
        id: uuid::Uuid::new_v4(),
        kind: kind.into(),
        version: 1,
        time: chrono::Utc::now(),
        metadata: r#"{"user":"u1"}"#.into(),
        data: r#"{"n":1}"#.into(),
        text: None,
    }
}

fn said(text: &str) -> NewEvent {
    NewEvent { text: Some(json!(text).to_string()), ..event("Said") }
}

fn erasure(streams: &[&str]) -> NewEvent {
    NewEvent { data: json!({ "streams": streams }).to_string(), ..event(TEXT_ERASED) }
}

fn write(stream: &str, expected: Expected, events: impl IntoIterator<Item = NewEvent>) -> Write {
    Write { stream: stream.into(), expected, events: events.into_iter().collect() }
}

async fn try_add(store: &Store, stream: &str, events: impl IntoIterator<Item = NewEvent>) -> Result<u64> {
    store.append(ORG, vec![write(stream, Expected::Any, events)], Priority::Command).await
}

async fn add(store: &Store, stream: &str, events: impl IntoIterator<Item = NewEvent>) -> u64 {
    try_add(store, stream, events).await.unwrap()
}

async fn count(store: &Store, stream: &str) -> Option<u64> {
    store.get::<Tally>(ORG, stream).await.unwrap().map(|tally| tally.count)
}

async fn whole_log(store: &Store) -> Vec<Event> {
    store.read_log(ORG, 0, usize::MAX).await.unwrap()
}

async fn search(store: &Store, text: &str) -> Vec<u64> {
    let hits = store.search(ORG, Search { text: text.into(), limit: 1000, ..Search::default() }).await;
    hits.unwrap().iter().map(|event| event.position).collect()
}

/// Every chain verifies, and the views are what the log gives.
async fn assert_sound(store: &Store) {
    for head in store.heads().await.unwrap() {
        let verdict = store.verify(&head.org, None, |_, _| ()).await.unwrap();
        assert_eq!(verdict, Verdict { ok: true, events: head.position, fault: None });
    }
    assert_eq!(store.rebuild(|_, _| ()).await.unwrap().changed, [""; 0]);
}

async fn exported(store: &Store) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    store.export(ORG, file.reopen().unwrap()).await.unwrap();
    std::fs::read_to_string(file.path()).unwrap()
}

async fn import(store: &Store, export: &str) -> Result<Imported> {
    store.import(std::io::Cursor::new(export.to_owned()), None, |_| ()).await
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, because: &str) {
    let error = result.err().expect("it should have been refused").to_string();
    assert!(error.contains(because), "{error:?} does not say {because:?}");
}
