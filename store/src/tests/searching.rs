use futures::future::join_all;

use super::*;

on_both!(
    words_are_found_as_people_type_them,
    any_text_is_a_valid_query,
    hits_are_filtered_and_paged_newest_first,
    processes_index_together_and_a_new_version_starts_again,
);

async fn words_are_found_as_people_type_them(site: Site) {
    let store = site.open().await;
    let texts = [
        "Fix the CAFÉ menu in src/menu_card.rs",
        "Straße ΟΔΟΣ",
        "東京都の天気",
        "京と東",
        "किताब पढ़ो",
        "a\0b",
    ];
    add(&store, "s", texts.map(said)).await;
    add(&store, "s", [event("Said"), said(&"z".repeat(5000)), said("")]).await;
    add(&store, "s", [said("\x1b[1;31merror\x1b[m in Łódź, by Søren \x1b[é")]).await;
    for (query, hits) in [
        ("cafe\u{301}", &[1][..]),
        ("  menu   FIX ", &[1]),
        ("menu_card.rs", &[1]),
        ("ｍｅｎｕ", &[1]),
        ("fix strasse", &[]),
        ("STRASSE οδος", &[2]),
        ("東京", &[3]),
        ("京", &[4, 3]),
        ("किताब", &[5]),
        ("b", &[6]),
        (&"Z".repeat(5000), &[8]),
        ("caf", &[]),
        ("error lodz SOREN e", &[10]),
    ] {
        assert_eq!(search(&store, query).await, hits, "{query}");
    }
}

async fn any_text_is_a_valid_query(site: Site) {
    let store = site.open().await;
    assert_eq!(search(&store, "nothing yet").await, [0; 0]);
    add(&store, "s", [said("this and not that, or near")]).await;
    for query in [
        "AND",
        "NOT that",
        "\"this",
        "this*",
        "NEAR(this)",
        "this:that",
        "!this & (that",
        "this' --",
        "\\this\0",
    ] {
        assert_eq!(search(&store, query).await, [1], "{query}");
    }
    for query in ["", "*", "'", "\"\"", "§", "¶", "\u{301}"] {
        assert_eq!(search(&store, query).await, [0; 0], "{query}");
    }
    let mut rng = StdRng::seed_from_u64(5);
    let mut noise = || {
        (0..30)
            .filter_map(|_| char::from_u32(rng.random_range(0..0x1_0000) >> rng.random_range(0..9)))
            .collect()
    };
    let texts: Vec<String> = (0..60).map(|_| noise()).collect();
    add(&store, "s", texts.iter().map(|text| said(text))).await;
    for (text, position) in texts.iter().zip(2..) {
        assert_eq!(search(&store, text).await, [position], "{text:?}");
    }
}

async fn hits_are_filtered_and_paged_newest_first(site: Site) {
    let store = site.open().await;
    store.append("other", vec![write("a", Expected::Any, [said("word")])], Priority::Command).await.unwrap();
    let word = Search { text: "word".into(), limit: 10, ..Search::default() };
    assert_eq!(store.search("other", word.clone()).await.unwrap().len(), 1);
    add(&store, "a", [said("word")]).await;
    add(&store, "b", [said("word")]).await;
    // A jump in the log, as many events would make, puts the rest in another span of the index.
    site.sql("UPDATE heads SET position = 70000 WHERE org = 'org-1'");
    add(&store, "a", [said("word")]).await;
    add(&store, "c", [said("word"), event("Dropped")]).await;

    let hits = async |tags: &[&[&str]], before, limit| {
        let tags = tags.iter().map(|any| any.iter().map(|tag| tag.to_string()).collect()).collect();
        let events = store.search(ORG, Search { tags, before, limit, ..word.clone() }).await.unwrap();
        events.iter().map(|event| event.position).collect::<Vec<_>>()
    };
    assert_eq!(hits(&[], None, 3).await, [70002, 70001, 2]);
    assert_eq!(hits(&[], Some(2), 3).await, [1]);
    assert_eq!(hits(&[], Some(0), 3).await, [0; 0]);
    assert_eq!(hits(&[&["a", "c"]], None, 9).await, [70002, 70001, 1]);
    assert_eq!(hits(&[&["a", "c"], &["listed by 1"]], None, 9).await, [70001, 1]);
    assert_eq!(hits(&[&[]], None, 9).await, [0; 0]);
}

async fn processes_index_together_and_a_new_version_starts_again(site: Site) {
    let stores = [site.open().await, site.open().await];
    let following = stores[0].clone();
    let follower = tokio::spawn(async move { following.follow_for_search().await });
    add(&stores[1], "s", (1..=1200).map(|n| said(&format!("w{} all", n % 400)))).await;
    assert_eq!(join_all(stores.iter().map(|store| search(store, "w7"))).await, [[807, 407, 7]; 2]);

    add(&stores[1], "s", [said("w7")]).await;
    let reached = async || stores[1].query("SELECT position FROM store_indexed", vec![]).await.unwrap();
    eventually("the follower catches up", async || (reached().await == [[1201.into()]]).then_some(())).await;
    stores[0].close().await;
    follower.await.unwrap();

    let new = site.open_with(Tallies(2)).await.unwrap();
    let tagged = Search { text: "w7".into(), tags: vec![vec!["listed by 2".into()]], before: None, limit: 9 };
    assert_eq!(new.search(ORG, tagged).await.unwrap().len(), 4);
    site.sql("DELETE FROM store_search");
    new.rebuild_search(|_, _| ()).await.unwrap();
    assert_eq!(search(&new, "w7").await, [1201, 807, 407, 7]);
}

#[test]
fn an_excerpt_shows_the_match_on_one_line() {
    assert_eq!(
        excerpt("one two three four\nCafé five six seven eight", "cafe", 20),
        "…four Café five six s…"
    );
    assert_eq!(excerpt("short", "absent", 20), "short");
}
