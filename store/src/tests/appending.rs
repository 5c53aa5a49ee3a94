use std::collections::HashMap;

use futures::future::join_all;

use super::Expected::{Any, Exactly};
use super::*;

on_both!(
    seeded_histories_match_a_model,
    one_of_many_racing_appends_wins,
    a_faulty_append_fails_alone,
    what_an_export_could_not_reproduce_is_refused,
    a_command_overtakes_a_flood_and_the_flood_is_shed,
    closing_commits_what_is_queued,
);

/// Appends are queued in the order in which they are first polled, so a burst has one right outcome.
async fn seeded_histories_match_a_model(site: Site) {
    let (store, mut rng) = (site.open().await, StdRng::seed_from_u64(7));
    let mut logs: HashMap<&str, Vec<Event>> = HashMap::new();
    let revision =
        |log: &[Event], stream: &str| log.iter().filter(|event| event.stream == stream).count() as u64;
    let mut conflicts = 0;
    for _ in 0..25 {
        let (mut appends, mut outcomes) = (Vec::new(), Vec::new());
        for _ in 0..rng.random_range(1..25) {
            let org = [ORG, "org-2", "Org-3"][rng.random_range(0..3)];
            let log = logs.entry(org).or_default();
            let (before, mut writes, mut conflict) = (log.len(), Vec::new(), None);
            for _ in 0..rng.random_range(1..4) {
                let stream = format!("s{}", rng.random_range(0..5));
                let current = revision(log, &stream);
                let expected = [Any, Exactly(current), Exactly(current), Exactly(1)][rng.random_range(0..4)];
                if expected != Any && expected != Exactly(current) && conflict.is_none() {
                    conflict = Some(Error::Conflict {
                        current: revision(&log[..before], &stream),
                        stream: stream.clone(),
                    });
                }
                let events = (0..rng.random_range(0..4)).map(|_| match rng.random_range(0..10) {
                    0 => event("Dropped"),
                    1 => event("Reset"),
                    n => said(&format!("é\0 {n}")),
                });
                let write = write(&stream, expected, events);
                for (event, revision) in write.events.iter().zip(current + 1..) {
                    log.push(event.clone().at(log.len() as u64 + 1, &stream, revision));
                }
                writes.push(write);
            }
            if conflict.is_some() {
                log.truncate(before);
                conflicts += 1;
            }
            outcomes.push(conflict.map_or(Ok(log.len() as u64), Err));
            appends.push(store.append(org, writes, Priority::Command));
        }
        assert_eq!(join_all(appends).await, outcomes);
    }
    assert!(conflicts > 20);

    for (org, log) in &logs {
        assert_eq!(&store.read_log(org, 0, usize::MAX).await.unwrap(), log);
        assert_eq!(store.read_log(org, 10, 5).await.unwrap(), log[10..15]);
        let mut memory = Memory::default();
        log.chunks(7).for_each(|events| memory.apply(&store.shared.projectors, org, events).unwrap());
        assert_eq!(store.select::<Tally>(org, "ORDER BY key", vec![]).await, memory.all());
        for stream in ["s0", "s1", "s2", "s3", "s4"] {
            let own: Vec<_> = log.iter().filter(|event| event.stream == stream).cloned().collect();
            assert_eq!(store.revision(org, stream).await, Ok(own.len() as u64));
            assert_eq!(store.read_stream(org, stream, 2, 3).await.unwrap(), own[2..5]);
            let picked = store.read_revisions(org, stream, &[4, 1, 4, u64::MAX]).await.unwrap();
            assert_eq!(picked, [own[0].clone(), own[3].clone()]);
            assert_eq!(store.get::<Tally>(org, stream).await, memory.get(stream));
        }
    }
    assert_sound(&store).await;
}

async fn one_of_many_racing_appends_wins(site: Site) {
    let stores = [site.open().await, site.open().await];
    for round in 0..10 {
        let race = (0..16).map(|n| {
            stores[n % 2].append(ORG, vec![write("s", Exactly(round), [said("mine")])], Priority::Command)
        });
        let (won, lost): (Vec<_>, Vec<_>) = join_all(race).await.into_iter().partition(Result::is_ok);
        assert_eq!(won, [Ok(round + 1)]);
        assert_eq!(lost, vec![Err(Error::Conflict { stream: "s".into(), current: round + 1 }); 15]);
    }
    assert_sound(&stores[0]).await;
}

async fn a_faulty_append_fails_alone(site: Site) {
    add(&site.open().await, "damaged", [said("a")]).await;
    let store = site.open().await;
    site.sql("UPDATE tallies SET doc = '[]'");
    let appends = (0..40).map(|n| match n {
        13 => try_add(&store, "good", [event("Poison")]),
        27 => try_add(&store, "damaged", [said("b")]),
        _ => try_add(&store, "good", [said("c")]),
    });
    let results = join_all(appends).await;
    assert_refused(results[13].clone(), "panicked");
    assert_refused(results[27].clone(), "rivetd replay");
    assert_eq!(count(&store, "good").await, Some(38));
    assert_eq!(store.rebuild(|_, _| ()).await, Ok(Rebuilt { events: 39, changed: vec!["tallies".into()] }));
    assert_eq!(add(&store, "damaged", [said("b")]).await, 40);
}

async fn what_an_export_could_not_reproduce_is_refused(site: Site) {
    let store = site.open().await;
    let data = |data: &str| NewEvent { data: data.into(), ..event("Said") };
    for bad in ["", "[]", "{", "{} ", "{\n}", "{\"a\":\"\0\"}"] {
        assert_refused(try_add(&store, "s", [said("fine"), data(bad)]).await, "JSON objects on one line");
    }
    assert_refused(
        try_add(&store, "s", [NewEvent { text: Some("bare".into()), ..data("{}") }]).await,
        "JSON value",
    );
    assert_refused(try_add(&store, "s", [event(TEXT_ERASED)]).await, "streams");
    assert_refused(try_add(&store, "s", [event(TEXT_OMITTED)]).await, "only an import");
    assert_refused(try_add(&store, "s\0", [said("a")]).await, "stream's name");
    let huge = NewEvent { text: Some("1".repeat(33 << 20)), ..event("Said") };
    assert_refused(try_add(&store, "s", [huge]).await, "larger than 32 MiB");
    assert_eq!(store.heads().await, Ok(vec![]));
    assert_eq!(store.revision("\0", "\0").await, Ok(0));
    assert_eq!(store.read_stream("\0", "\0", 0, 9).await, Ok(vec![]));
}

/// Holds the writer inside its transaction for as long as the lock is held.
struct Gated(Arc<tokio::sync::Mutex<()>>);

impl Projector for Gated {
    fn name(&self) -> &'static str {
        "gated"
    }

    fn version(&self) -> u32 {
        1
    }

    fn tables(&self) -> Vec<&'static Table> {
        vec![]
    }

    fn project(&self, _: &Event, _: &mut Changes) {
        drop(self.0.blocking_lock());
    }
}

async fn a_command_overtakes_a_flood_and_the_flood_is_shed(site: Site) {
    let gate = Arc::new(tokio::sync::Mutex::new(()));
    let store = site.open_with(Gated(gate.clone())).await.unwrap();
    let held = gate.lock().await;
    let output = || store.append(ORG, vec![write("output", Any, vec![event("Said"); 100])], Priority::Output);
    let mut flood = Vec::new();
    let shed = loop {
        let mut append = Box::pin(output());
        match futures::poll!(&mut append) {
            std::task::Poll::Ready(result) => break result,
            std::task::Poll::Pending => flood.push(append),
        }
    };
    assert_eq!(shed, Err(Error::Unavailable("too many writes are waiting".into())));
    let mut cancel = Box::pin(try_add(&store, "task", [event("Cancelled")]));
    assert!(futures::poll!(&mut cancel).is_pending());
    drop(held);
    let position = cancel.await.unwrap();
    assert!(position <= 801 && flood.len() > 600, "at {position}, with {} waiting", flood.len());
    // Spares the test the rest of the flood.
    store.require_release("999.0.0").await.unwrap();
}

async fn closing_commits_what_is_queued(site: Site) {
    let store = site.open().await;
    for _ in 0..50 {
        let _ = futures::poll!(Box::pin(try_add(&store, "s", [said("dropped future")])));
    }
    store.close().await;
    assert_refused(try_add(&store, "s", [said("late")]).await, "closed");
    assert_refused(store.get::<Tally>(ORG, "s").await, "closed");
    assert_eq!(count(&site.open().await, "s").await, Some(50));
}

#[tokio::test]
async fn a_process_that_stalls_holding_a_head_is_cut_off() {
    let Some(site) = Site::postgres() else { return };
    let gate = Arc::new(tokio::sync::Mutex::new(()));
    let stalled = site.open_with(Gated(gate.clone())).await.unwrap();
    let other = site.open_with(Gated(Arc::default())).await.unwrap();
    let held = gate.lock().await;
    let mut stuck = Box::pin(try_add(&stalled, "s", [said("stuck")]));
    assert!(futures::poll!(&mut stuck).is_pending());
    let holding = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
                   AND state = 'idle in transaction' AND backend_xid IS NOT NULL";
    eventually("it holds the head", async || other.query(holding, vec![]).await.unwrap().pop()).await;

    assert_eq!(
        eventually("the head is free", async || try_add(&other, "s", [said("x")]).await.ok()).await,
        1
    );
    drop(held);
    assert!(matches!(stuck.await, Err(Error::Unavailable(_))));
    assert_eq!(add(&stalled, "s", [said("again")]).await, 2);
    assert_sound(&other).await;
}
