use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;

use super::*;

on_both!(
    rows_belong_to_their_organisation,
    any_text_fits_a_column_and_sorts_by_its_bytes,
    raw_queries_give_the_same_values,
    a_rebuild_mends_every_kind_of_damage,
    a_rebuild_beside_a_writer_shows_nothing_half_built,
    a_writer_forgets_rows_that_another_process_has_changed,
    an_interrupted_rebuild_changes_nothing,
    a_new_version_rebuilds_and_shuts_out_the_old,
    a_process_without_the_projectors_cannot_append,
);

async fn rows_belong_to_their_organisation(site: Site) {
    let store = site.open().await;
    for (org, stream, events) in [("b", "shared", 2), ("a", "shared", 1), ("b", "own", 3)] {
        let writes = vec![write(stream, Expected::Any, vec![event("Said"); events])];
        store.append(org, writes, Priority::Output).await.unwrap();
    }
    let tally = |count| Tally { count, last: None };
    let asks = [("a", "shared"), ("b", "shared"), ("a", "own"), ("b", "own"), ("c", "own"), ("a", "shared")];
    let (got, found, missing) = tokio::join!(
        join_all(asks.map(|(org, key)| store.get::<Tally>(org, key))),
        store.find::<Tally>("own"),
        store.find::<Tally>("none"),
    );
    assert_eq!(got, [Some(1), Some(2), None, Some(3), None, Some(1)].map(|count| Ok(count.map(tally))));
    assert_eq!((found, missing), (Ok(Some(("b".into(), tally(3)))), Ok(None)));
    assert_eq!(store.find("shared").await, Ok(Some(("a".into(), tally(1)))));
    assert_eq!(store.select("a", "", vec![]).await, Ok(vec![tally(1)]));
}

async fn any_text_fits_a_column_and_sorts_by_its_bytes(site: Site) {
    let store = site.open().await;
    let noise: String = StdRng::seed_from_u64(1).random_iter::<char>().take(5000).collect();
    let texts = ["B", "_", "a", "a\0b", "a\0c", "é", &format!("ü{noise}1"), &format!("ü{noise}2"), "'; --?"];
    for (index, text) in texts.iter().enumerate() {
        add(&store, &format!("s{index}"), [said(text)]).await;
    }
    let lasts =
        |rows: Result<Vec<Tally>>| rows.unwrap().into_iter().filter_map(|row| row.last).collect::<Vec<_>>();
    for text in texts {
        assert_eq!(lasts(store.select(ORG, "AND last = ?", vec![text.into()]).await), [text]);
    }
    let first = store.select(ORG, "AND last > ? ORDER BY last LIMIT ?", vec!["A".into(), 3.into()]).await;
    assert_eq!(lasts(first), ["B", "_", "a"]);
    assert_sound(&store).await;
}

async fn raw_queries_give_the_same_values(site: Site) {
    let store = site.open().await;
    add(&store, "a", [said("x")]).await;
    add(&store, "b", [said("x"), said("y")]).await;
    let sql = "SELECT count(*), sum(count * -100000), avg(count), max(last), 'it''s ?', ?1, ?1 IS NULL, ?2
               FROM tallies WHERE org = ?2";
    for param in [Value::Null, 5.into(), "five".into()] {
        let is_null = (param == Value::Null).into();
        let row = vec![
            2.into(),
            (-300_000).into(),
            Value::Real(1.5),
            "y".into(),
            "it's ?".into(),
            param.clone(),
            is_null,
            ORG.into(),
        ];
        assert_eq!(store.query(sql, vec![param, ORG.into()]).await, Ok(vec![row]));
    }
    assert_eq!(store.query("SELECT total FROM totals", vec![]).await, Ok(vec![vec![3.into()]]));
    assert_refused(store.query("SELECT nonsense FROM tallies", vec![]).await, "nonsense");
}

async fn a_rebuild_mends_every_kind_of_damage(site: Site) {
    let store = site.open().await;
    add(&store, "a", [said("x")]).await;
    add(&store, "b", [event("Said")]).await;
    let rows = async || store.query("SELECT * FROM tallies ORDER BY key", vec![]).await.unwrap();
    let right = rows().await;
    let cascade = store.dialect().ddl("DROP TABLE tallies $cascade");
    for damage in [
        "UPDATE tallies SET doc = '{}' WHERE key = 'a'",
        "UPDATE tallies SET last = 'z' WHERE key = 'b'",
        "UPDATE tallies SET key = 'c' WHERE key = 'a'",
        "DELETE FROM tallies WHERE key = 'a'",
        "INSERT INTO tallies (org, key, doc) VALUES ('other', 'a', '{}')",
        &cascade,
    ] {
        site.sql(damage);
        assert_eq!(store.rebuild(|_, _| ()).await.unwrap().changed, ["tallies"], "{damage}");
        assert_eq!(rows().await, right, "{damage}");
    }
    assert_sound(&store).await;
}

async fn a_rebuild_beside_a_writer_shows_nothing_half_built(site: Site) {
    let (server, operator) = (site.open().await, site.open().await);
    add(&server, "busy", vec![event("Said"); 1000]).await;
    add(&server, "quiet", [said("x")]).await;
    let done = AtomicBool::new(false);
    let serve = async {
        let mut expected = 1000;
        while !done.load(Ordering::Relaxed) {
            add(&server, "busy", [said("more")]).await;
            expected += 1;
            assert_eq!(count(&server, "busy").await, Some(expected));
        }
    };
    let rebuild = async {
        for _ in 0..3 {
            assert_eq!(operator.rebuild(|_, _| ()).await.unwrap().changed, [""; 0]);
            operator.query("DELETE FROM tallies WHERE key = 'quiet'", vec![]).await.unwrap();
            assert_eq!(operator.rebuild(|_, _| ()).await.unwrap().changed, ["tallies"]);
        }
        done.store(true, Ordering::Relaxed);
    };
    tokio::join!(serve, rebuild);
    assert_eq!(count(&server, "quiet").await, Some(1));
    assert_sound(&server).await;
}

async fn a_writer_forgets_rows_that_another_process_has_changed(site: Site) {
    let (server, other) = (site.open().await, site.open().await);
    for store in [&server, &server, &other, &server] {
        add(store, "a", [said("x")]).await;
    }
    assert_eq!(count(&server, "a").await, Some(4));

    add(&other, "b", [said("x")]).await;
    site.sql(r#"UPDATE tallies SET doc = '{"count":70}' WHERE key = 'b'"#);
    add(&server, "b", [said("x")]).await;
    assert_eq!(other.rebuild(|_, _| ()).await.unwrap().changed, ["tallies"]);
    add(&server, "b", [said("x")]).await;
    assert_eq!(count(&server, "b").await, Some(3));
}

async fn an_interrupted_rebuild_changes_nothing(site: Site) {
    let store = site.open().await;
    add(&store, "a", [said("x")]).await;
    site.sql("DELETE FROM tallies");
    let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
    let (resume, paused) = std::sync::mpsc::channel::<()>();
    let paused = Mutex::new(paused);
    let rebuild = store.rebuild(move |_, _| {
        let _ = started.send(());
        let _ = paused.lock().recv();
    });
    tokio::select! {
        _ = rebuild => unreachable!("it is paused"),
        _ = has_started.recv() => {}
    }
    drop(resume);
    // The channel closes when the abandoned work has ended.
    while has_started.recv().await.is_some() {}
    assert_eq!(count(&store, "a").await, None);
    assert_eq!(store.rebuild(|_, _| ()).await.unwrap().changed, ["tallies"]);
}

async fn a_new_version_rebuilds_and_shuts_out_the_old(site: Site) {
    let (old, idle) = (site.open().await, site.open().await);
    let _watching = idle.notices();
    add(&old, "a", [said("x"), said("y")]).await;
    let new = site.open_with(Tallies(2)).await.unwrap();
    assert_eq!(count(&new, "a").await, Some(4));
    assert_eq!(new.query("SELECT total FROM totals", vec![]).await, Ok(vec![vec![4.into()]]));

    assert_refused(try_add(&old, "a", [said("z")]).await, "needs a newer rivetd");
    assert_refused(site.open_with(Tallies(1)).await, "at version 2, and this binary has 1");
    eventually("the idle process stops serving", async || idle.get::<Tally>(ORG, "a").await.err()).await;
    add(&new, "a", [said("z")]).await;
    assert_sound(&new).await;
}

async fn a_process_without_the_projectors_cannot_append(site: Site) {
    let store = site.open().await;
    let bare = Store::open(site.location.clone(), vec![]).await.unwrap();
    assert_refused(try_add(&bare, "a", [said("x")]).await, "views are not the ones");
    add(&store, "a", [said("x")]).await;
    assert_eq!(whole_log(&bare).await.len(), 1);
}
