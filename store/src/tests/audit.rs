//! Tampering, erasure, export and import.

use super::*;

on_both!(
    each_kind_of_tampering_is_named,
    a_checkpoint_exposes_a_cut_tail_and_a_recomputed_chain,
    an_unreadable_event_shows,
    erasure_takes_only_earlier_text_of_the_streams_named,
    an_export_goes_to_sqlite_and_back_exactly,
    an_import_is_all_or_nothing,
);

/// Six events with text, alternating between the streams `a` and `b`.
async fn six(store: &Store) {
    for n in 0..6 {
        add(store, ["a", "b"][n % 2], [said(&format!("text {n}"))]).await;
    }
}

#[track_caller]
fn assert_fault(verdict: Result<Verdict>, position: u64, because: &str, case: &str) {
    let verdict = verdict.unwrap();
    let named = verdict.fault.as_ref().is_some_and(|f| f.position == position && f.reason.contains(because));
    assert!(named && !verdict.ok, "{case}: {verdict:?}");
}

async fn each_kind_of_tampering_is_named(site: Site) {
    let store = site.open().await;
    six(&store).await;
    site.sql("CREATE TABLE saved AS SELECT * FROM events");
    let set = |change: &str| format!("UPDATE events SET {change} WHERE position = 3");
    let first = |column| set(&format!("{column} = (SELECT {column} FROM saved WHERE position = 1)"));
    let planted = |position| {
        format!(
            "INSERT INTO events SELECT {position}, 1, version, time, org, 'c', id, type, hash, digest, salt,
             metadata, data, text FROM saved WHERE position = 6"
        )
    };
    let swap = "UPDATE events SET position = 99 WHERE position = 3; UPDATE events SET position = 3 WHERE position = 4;
                UPDATE events SET position = 4 WHERE position = 99";
    let cases = [
        (set("data = '{\"n\":2}'"), 3, "changed"),
        (set("metadata = '{}'"), 3, "changed"),
        (set("type = 'Other'"), 3, "changed"),
        (set("version = version + 4294967296"), 3, "changed"),
        (set("time = time + 1"), 3, "changed"),
        (set("stream = 'c'"), 3, "changed"),
        (set("revision = 9"), 3, "changed"),
        (set("text = NULL, salt = NULL, digest = NULL"), 3, "changed"),
        (first("id"), 3, "changed"),
        (first("hash"), 3, "changed"),
        (first("digest"), 3, "changed"),
        (swap.into(), 3, "moved"),
        (set("org = 'other'"), 3, "missing"),
        ("DELETE FROM events WHERE position = 1".into(), 1, "missing"),
        ("DELETE FROM events WHERE position > 4".into(), 5, "missing"),
        ("DELETE FROM events".into(), 1, "missing"),
        (planted(7), 7, "changed"),
        (planted(-1), 1, "out of order"),
        (set("text = '\"other\"'"), 3, "text was altered"),
        (first("salt"), 3, "text was altered"),
        (set("text = NULL"), 3, "text was altered"),
        (set("text = NULL, salt = NULL"), 3, "no erasure accounts"),
        (
            set("text = NULL, salt = NULL") + "; DELETE FROM events WHERE position = 5",
            3,
            "no erasure accounts",
        ),
        ("UPDATE heads SET position = 5".into(), 6, "added"),
    ];
    for (tampering, position, because) in cases {
        site.sql(&format!("DELETE FROM events; INSERT INTO events SELECT * FROM saved; {tampering}"));
        assert_fault(store.verify(ORG, None, |_, _| ()).await, position, because, &tampering);
    }
    site.sql("UPDATE heads SET position = 6");
    assert_sound(&store).await;
}

async fn a_checkpoint_exposes_a_cut_tail_and_a_recomputed_chain(site: Site) {
    let store = site.open().await;
    assert_refused(store.checkpoint(ORG).await, "no events");
    six(&store).await;
    let saved = serde_json::to_string_pretty(&store.checkpoint(ORG).await.unwrap()).unwrap();
    let checkpoint = Checkpoint::parse(&format!("\u{feff}{}\r\n", saved.replace('\n', "\r\n"))).unwrap();
    add(&store, "a", [said("later")]).await;
    let verify = async || store.verify(ORG, Some(&checkpoint), |_, _| ()).await;
    assert!(verify().await.unwrap().ok);
    assert_refused(store.verify("other", Some(&checkpoint), |_, _| ()).await, "of organisation org-1");

    site.sql(
        "DELETE FROM events WHERE position > 4;
              UPDATE heads SET position = 4, hash = (SELECT hash FROM events WHERE position = 4)",
    );
    assert!(store.verify(ORG, None, |_, _| ()).await.unwrap().ok);
    assert_fault(verify().await, 5, "cut off", "online");
    assert_fault(
        verify_export(exported(&store).await.as_bytes(), Some(&checkpoint), |_| ()),
        5,
        "cut off",
        "offline",
    );
    add(&store, "a", vec![said("forged"); 3]).await;
    assert_fault(verify().await, 6, "recomputed", "online");
}

async fn an_unreadable_event_shows(site: Site) {
    let store = site.open().await;
    add(&store, "a", [said("x"), event("Unheard")]).await;
    assert_fault(store.verify(ORG, None, |_, _| ()).await, 2, "cannot be read: unknown type", "");
}

async fn erasure_takes_only_earlier_text_of_the_streams_named(site: Site) {
    let store = site.open().await;
    six(&store).await;
    store.append("other", vec![write("a", Expected::Any, [said("kept")])], Priority::Command).await.unwrap();
    assert_eq!(search(&store, "text").await.len(), 6);
    add(&store, "a", [said("text just before"), erasure(&["a", "none"]), said("text after")]).await;

    let with_text = whole_log(&store).await.into_iter().filter(|event| event.text.is_some());
    assert_eq!(with_text.map(|event| event.position).collect::<Vec<_>>(), [2, 4, 6, 9]);
    assert_eq!(search(&store, "text").await, [9, 6, 4, 2]);
    assert!(store.read_log("other", 0, 1).await.unwrap()[0].text.is_some());
    assert_eq!(store.query("SELECT count(salt) FROM events", vec![]).await, Ok(vec![vec![5.into()]]));
    assert_sound(&store).await;

    site.sql("UPDATE events SET text = NULL, salt = NULL WHERE position = 9");
    assert_fault(store.verify(ORG, None, |_, _| ()).await, 9, "no erasure accounts", "after the erasure");
}

async fn an_export_goes_to_sqlite_and_back_exactly(site: Site) {
    let (origin, landing) = (Site::sqlite(), Site::sqlite());
    let first = origin.open().await;
    six(&first).await;
    let odd = NewEvent {
        data: r#"{"b": 1.50, "a":"\u00e9", "a":1e400}"#.into(),
        text: Some("null".into()),
        ..event("Sa\"id")
    };
    add(&first, "é \"c\"", [odd, said("\0\u{2028}\r\n"), erasure(&["a"])]).await;
    add(&first, "bulk", (0..1500).map(|n| said(&format!("{n} {}", "x".repeat(3000))))).await;
    let export = exported(&first).await;
    assert_eq!(
        verify_export(export.as_bytes(), None, |_| ()),
        Ok(Verdict { ok: true, events: 1509, fault: None })
    );

    let (second, third) = (site.open().await, landing.open().await);
    let resaved = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"));
    let there = import(&second, &resaved).await.unwrap();
    let back = import(&third, &exported(&second).await).await.unwrap();
    assert!(1 < there.head.epoch && there.head.epoch < back.head.epoch);
    assert_eq!(back.head, Head { epoch: back.head.epoch, ..first.heads().await.unwrap().remove(0) });
    assert!(
        exported(&third).await.replacen(&format!("\"epoch\":{}", back.head.epoch), "\"epoch\":1", 1)
            == export
    );
    for store in [second, third] {
        assert!(whole_log(&store).await == whole_log(&first).await);
        assert_eq!(add(&store, "b", [said("goes on")]).await, 1510);
        assert_eq!(count(&store, "b").await, Some(4));
        assert_sound(&store).await;
    }
}

async fn an_import_is_all_or_nothing(site: Site) {
    let origin = Site::sqlite();
    let source = origin.open().await;
    // Enough that some of it has been written by the time the fault is found.
    add(&source, "a", [said(&"x".repeat(5 << 20))]).await;
    add(&source, "a", [said("two"), said("three"), said("four")]).await;
    let export = exported(&source).await;
    let lines: Vec<&str> = export.lines().collect();
    let pick = |order: &[usize]| order.iter().map(|at| format!("{}\n", lines[*at])).collect::<String>();
    let third = |from: &str, to: &str| pick(&[0, 1]) + &lines[2].replace(from, to);

    let store = site.open().await;
    for (export, position, because) in [
        (third("three", "3"), 3, "text was altered"),
        (third("\"n\":1", "\"n\":2"), 3, "changed"),
        (third("org-1", "org-2"), 3, "another organisation"),
        (third("\"format\":1", "\"format\":2,\"new\":1"), 3, "needs a newer rivetd"),
        (third("\"format\":1", "\"format\":1,\"actor\":1"), 3, "unknown field"),
        (third("Z\"", "1Z\""), 3, "finer than a millisecond"),
        (pick(&[0, 2, 1, 3]), 2, "out of order"),
        (pick(&[0, 1, 1, 2]), 3, "out of order"),
        (pick(&[1, 2]), 1, "missing"),
        (export[..export.len() - 30].into(), 4, "line 4 is not an event"),
        ("name,age\n".into(), 1, "line 1 is not an event"),
    ] {
        assert_fault(verify_export(export.as_bytes(), None, |_| ()), position, because, because);
        assert_refused(import(&store, &export).await, because);
        assert_eq!(
            (store.heads().await, whole_log(&store).await, count(&store, "a").await),
            (Ok(vec![]), vec![], None)
        );
    }
    assert_refused(import(&store, "\n").await, "no events");
    assert_refused(store.import(std::io::repeat(b'x'), None, |_| ()).await, "longer than any event");
    import(&store, &export).await.unwrap();
    assert_refused(import(&store, &export).await, "in this store already");
}

/// Made by the first release, whose hashes every later one must accept.
const FROZEN: &str = include_str!("frozen-export.jsonl");

#[tokio::test]
async fn a_frozen_export_still_verifies_and_is_reproduced() {
    let site = Site::sqlite();
    let store = site.open().await;
    let epoch = import(&store, FROZEN).await.unwrap().head.epoch;
    assert_eq!(exported(&store).await.replacen(&epoch.to_string(), "1", 1), FROZEN);
}

#[test]
fn no_damage_to_an_export_passes_unless_it_says_the_same() {
    let meaning = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase().replace("\"epoch\":1,", "");
    let (mut rng, mut caught) = (StdRng::seed_from_u64(3), 0);
    for _ in 0..2000 {
        let mut bytes = FROZEN.as_bytes().to_vec();
        let at = rng.random_range(0..bytes.len() - 1);
        bytes[at] = rng.random();
        if verify_export(&bytes[..], None, |_| ()).unwrap().ok {
            // The epoch is outside the hash, and RFC 3339 allows a space for the T.
            let free = FROZEN[..at].ends_with("\"epoch\":") || FROZEN[at..].starts_with("T1");
            assert!(free || meaning(&bytes) == meaning(FROZEN.as_bytes()), "byte {at} became {}", bytes[at]);
        } else {
            caught += 1;
        }
    }
    assert!(caught > 1950);
}
