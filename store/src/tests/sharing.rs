//! Several processes on one store.

use std::time::Duration;

use futures::future::join_all;

use super::*;

on_both!(
    processes_may_start_together,
    every_commit_is_announced_once_and_in_order,
    a_read_sees_every_write_acknowledged_before_it,
    a_writer_that_was_long_alone_notices_another,
    a_flood_that_another_process_disturbs_loses_and_repeats_nothing,
    a_store_from_a_later_release_is_refused,
    notes_are_kept_until_they_expire,
    a_lease_has_one_holder,
);

async fn processes_may_start_together(site: Site) {
    let stores = join_all((0..5).map(|_| site.open())).await;
    let orgs = ["a", "b", "c"];
    let appends = stores.iter().enumerate().flat_map(|(n, store)| {
        (0..3).map(move |m| {
            store.append(orgs[(n + m) % 3], vec![write("s", Expected::Any, [said("hi")])], Priority::Command)
        })
    });
    assert!(join_all(appends).await.iter().all(Result::is_ok));
    let heads = stores[0].heads().await.unwrap();
    assert_eq!(
        heads.iter().map(|head| (&*head.org, head.position, head.epoch)).collect::<Vec<_>>(),
        orgs.map(|org| (org, 5, 1))
    );
    assert_sound(&stores[0]).await;
}

async fn every_commit_is_announced_once_and_in_order(site: Site) {
    let (here, there) = (site.open().await, site.open().await);
    let mut notices = here.notices();
    add(&here, "own", [said("x")]).await;
    let first = Notice { org: ORG.into(), position: 1, stream: "own".into(), kind: "Said".into() };
    assert_eq!(*notices.try_recv().unwrap(), [first]);

    let writer = async |store: &Store, stream| {
        for _ in 0..50 {
            add(store, stream, [event("Said"), event("Said")]).await;
        }
    };
    tokio::join!(writer(&here, "own"), writer(&there, "other"));
    let last = add(&there, "other", vec![event("Said"); 2500]).await;
    let mut positions = vec![1];
    while positions.last() != Some(&last) {
        let batch = tokio::time::timeout(PATIENCE, notices.recv()).await.unwrap().unwrap();
        positions.extend(batch.iter().map(|notice| notice.position));
    }
    assert_eq!(positions, Vec::from_iter(1..=last));
}

async fn a_read_sees_every_write_acknowledged_before_it(site: Site) {
    let stores = [site.open().await, site.open().await];
    let clients = (0..16).map(async |client| {
        let stream = format!("s{client}");
        for turn in 1..=15 {
            add(&stores[client % 2], &stream, [said("x")]).await;
            let other = &stores[1 - client % 2];
            assert_eq!(
                tokio::join!(count(other, &stream), other.revision(ORG, &stream)),
                (Some(turn), Ok(turn))
            );
        }
    });
    join_all(clients).await;
}

async fn a_writer_that_was_long_alone_notices_another(site: Site) {
    let (here, there) = (site.open().await, site.open().await);
    let at = async |revision| {
        here.append(ORG, vec![write("s", Expected::Exactly(revision), [said("x")])], Priority::Command).await
    };
    let settle = async |from| {
        for revision in from..from + 10 {
            assert_eq!(at(revision).await, Ok(revision + 1));
        }
    };
    settle(0).await;
    add(&there, "s", [said("y")]).await;
    assert_eq!(at(10).await, Err(Error::Conflict { stream: "s".into(), current: 11 }));
    settle(11).await;
    add(&there, "s", [said("y")]).await;
    settle(22).await;
    assert_eq!(count(&there, "s").await, Some(32));
    assert_sound(&here).await;

    there.require_release("900.0.0").await.unwrap();
    assert_refused(at(32).await, "asks for 900.0.0 or later");
}

async fn a_flood_that_another_process_disturbs_loses_and_repeats_nothing(site: Site) {
    let (here, there) = (site.open().await, site.open().await);
    // Two writers to a stream, so that one batch after another changes the same rows.
    let flood = (0..48).map(async |writer| {
        for turn in 1..=60 {
            let stream = format!("s{}", writer / 2);
            // Large enough that what the writer remembers overflows now and then.
            let writes = vec![
                write(&stream, Expected::Any, [said("x")]),
                write(&format!("once-{writer}-{turn}"), Expected::Exactly(0), [said(&"x".repeat(1500))]),
            ];
            here.append(ORG, writes, Priority::Output).await.unwrap();
            if writer == 0 && turn % 10 == 0 {
                add(&there, "s1", [said("y")]).await;
            }
        }
    });
    join_all(flood).await;
    assert_eq!([count(&there, "s0").await, count(&there, "s1").await], [Some(120), Some(126)]);
    assert_eq!(there.heads().await.unwrap()[0].position, 48 * 60 * 2 + 6);
    assert_sound(&there).await;
}

async fn a_store_from_a_later_release_is_refused(site: Site) {
    let store = site.open().await;
    assert_refused(store.require_release("soon").await, "not a release");
    store.require_release("0.0.1").await.unwrap();
    add(&store, "s", [said("x")]).await;
    store.require_release("900.10.0").await.unwrap();
    assert_refused(try_add(&store, "s", [said("y")]).await, "asks for 900.10.0 or later");
    assert_refused(store.get::<Tally>(ORG, "s").await, "asks for 900.10.0 or later");
    assert_refused(site.open_with(Tallies(1)).await, "asks for 900.10.0 or later");
    site.sql("UPDATE store_state SET format = 99, oldest_release = '0.0.0'");
    assert_refused(site.open_with(Tallies(1)).await, "its format is 99");
}

async fn notes_are_kept_until_they_expire(site: Site) {
    let store = site.open().await;
    for (key, ttl) in
        [("w/%", None), ("w/é", Some(PATIENCE)), ("w0", None), ("w/brief", Some(Duration::from_millis(20)))]
    {
        store.put_note(key, "first", None).await.unwrap();
        store.put_note(key, "a\0b", ttl).await.unwrap();
    }
    eventually("the note expires", async || store.note("w/brief").await.unwrap().is_none().then_some(()))
        .await;
    assert_eq!(store.notes("w/").await.unwrap(), ["w/%", "w/é"].map(|key| (key.into(), "a\0b".into())));
    assert_eq!(store.take_note("w/brief").await, Ok(None));
    let taken = join_all((0..6).map(|_| store.take_note("w0"))).await;
    assert_eq!(taken.into_iter().flat_map(Result::unwrap).collect::<Vec<_>>(), ["a\0b"]);
    store.remove_note("w/%").await.unwrap();
    assert_eq!(store.notes("").await.unwrap().len(), 1);
}

async fn a_lease_has_one_holder(site: Site) {
    let store = site.open().await;
    let holders = ["a", "b", "c", "d"];
    let won = join_all(holders.map(|holder| store.lease("job", holder, PATIENCE))).await;
    assert_eq!(won.iter().filter(|won| **won == Ok(true)).count(), 1);
    let winner = holders[won.iter().position(|won| *won == Ok(true)).unwrap()];
    store.release("job", "e").await.unwrap();
    assert_eq!(store.lease("job", "e", PATIENCE).await, Ok(false));
    assert_eq!(store.lease("job", winner, Duration::from_millis(20)).await, Ok(true));
    eventually("it runs out", async || store.lease("job", "e", PATIENCE).await.unwrap().then_some(())).await;
    store.release("job", "e").await.unwrap();
    assert_eq!(store.lease("job", winner, PATIENCE).await, Ok(true));
}
