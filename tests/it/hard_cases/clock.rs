use std::{fs, time::Duration};

use serde_json::json;
use testkit::{Rivetd, Scenario, eventually, needs};

use super::{assert_has, new_task, shop_on, task_ids, whoami};
use crate::history::sql;

/// The server and the command line read a clock that [`set_clock`] moves. Timers are not affected, as in real life.
async fn with_clock(config: &str) -> Option<Scenario> {
    let (library, mut rivetd) = (needs("RIVETD_TEST_FAKETIME")?, Rivetd::default());
    let file = rivetd.root().join("clock").display().to_string();
    rivetd.env.extend([("LD_PRELOAD".into(), library), ("FAKETIME_TIMESTAMP_FILE".into(), file)]);
    for switch in ["NO_CACHE", "DONT_FAKE_MONOTONIC", "DISABLE_SHM"] {
        rivetd.env.insert(format!("FAKETIME_{switch}"), "1".into());
    }
    rivetd.env.insert("NO_FAKE_STAT".into(), "1".into());
    rivetd.configure(config);
    set_clock(&rivetd, "+0");
    Some(shop_on(rivetd).await)
}

fn set_clock(rivetd: &Rivetd, offset: &str) {
    fs::write(rivetd.root().join("clock.new"), offset).unwrap();
    fs::rename(rivetd.root().join("clock.new"), rivetd.root().join("clock")).unwrap();
}

/// Moves the clock, and waits for the worker's next heartbeat.
async fn jump(shop: &Scenario, offset: &str) {
    set_clock(&shop.rivetd, offset);
    eventually("the worker is online", async || {
        (shop.client.call("list_workers", json!({})).await["workers"][0]["online"] == true).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_token_expires_on_time_and_a_wrong_clock_does_not_end_it_for_good() {
    let Some(shop) = with_clock("").await else { return };
    let brief = shop.rivetd.client(&["--expires-in-days", "1"]).await;
    set_clock(&shop.rivetd, "+23h");
    assert_eq!(whoami(&brief).await.0, 200);

    set_clock(&shop.rivetd, "+25h");
    let (status, body) = whoami(&brief).await;
    assert_eq!((status, whoami(&shop.client).await.0), (401, 200));
    assert_has(&body, "expired");
    let listed = shop.rivetd.json(&["token", "list"]).await;
    let mut states: Vec<_> =
        listed["tokens"].as_array().unwrap().iter().map(|it| it["status"].as_str()).collect();
    states.sort();
    assert_eq!(states, [Some("active"), Some("expired")]);
    assert_has(&shop.rivetd.run(&["token", "list"]).await.stdout, "Expired");

    set_clock(&shop.rivetd, "+0");
    assert_eq!(whoami(&brief).await.0, 200);
}

#[tokio::test]
async fn a_run_outlasts_jumps_either_way_and_tasks_stay_in_order() {
    let Some(mut shop) = with_clock("").await else { return };
    let long = shop.create_task("say one,; await_file go; say two").await;
    shop.client.until_said(&long, "one,").await;
    let mut ids = vec![long.id.clone()];
    for (offset, restart) in [("+20d", false), ("-400d", false), ("-800d", true)] {
        jump(&shop, offset).await;
        if restart {
            shop.rivetd.stop();
            shop.rivetd.start().await;
        }
        ids.insert(0, shop.run_task("hello").await.id);
        assert_eq!(task_ids(&shop.client).await, ids, "at {offset}");
    }
    assert_eq!(shop.client.task(&long).await["status"], "running");
    let worker = fs::read_dir(shop.rivetd.data().join("workers")).unwrap().next().unwrap().unwrap();
    fs::write(worker.path().join("tasks").join(&long.id).join("work/go"), "").unwrap();
    shop.client.until(&long, "done").await;
    assert_eq!(shop.client.text(&long, "assistant").await, "one,two");
}

#[tokio::test]
async fn the_hourly_limit_holds_but_shuts_nobody_out_until_a_wrong_date() {
    let Some(shop) = with_clock("limits.task_creations_per_hour = 1").await else { return };
    for offset in ["+0", "+20d", "+0"] {
        jump(&shop, offset).await;
        shop.create_task("hello").await;
        shop.client.refused("create_task", new_task(&shop, "hello"), "create_rate_limited").await;
    }
}

#[tokio::test]
async fn a_lease_from_before_the_clock_was_set_back_is_taken_over() {
    let rivetd = Rivetd::default();
    let store = super::damage::open(&rivetd).await;
    let take = async |holder| store.lease("job", holder, Duration::from_secs(600)).await.unwrap();
    assert_eq!((take("died").await, take("next").await), (true, false));
    sql(&rivetd, "UPDATE store_leases SET expires = expires + 86400000");
    assert_eq!((take("next").await, take("third").await), (true, false));
    store.close().await;
}
