//! Export, import, backup, restore and replay.

use serde_json::{Value, json};
use testkit::{Client, Rivetd, TaskRef, eventually, kurrentdb::KurrentDb, postgres::Database};

use super::{each, file, on_sqlite, read, shop, sql, sqlite_shop, turn};

/// The export, without the epoch that an import raises.
async fn log(rivetd: &Rivetd) -> String {
    let export = rivetd.run(&["audit", "export"]).await.stdout;
    let epoch = serde_json::from_str::<Value>(export.lines().next().unwrap()).unwrap()["epoch"].to_string();
    export.replacen(&format!("\"epoch\":{epoch},"), "", 1)
}

async fn import(from: &Rivetd, into: &Rivetd) -> Value {
    into.json(&["audit", "import", &file(into, "log.jsonl", from.run(&["audit", "export"]).await.stdout)])
        .await
}

#[tokio::test]
async fn an_organisation_goes_to_the_other_database_and_back_exactly() {
    let mut shop = sqlite_shop().await;
    let (task, erased) = (shop.run_task("say 'caf\u{e9} \"quoted\"'").await, shop.run_task("say gone").await);
    shop.rivetd.json(&["audit", "erase", &erased.id]).await;
    shop.rivetd.stop();

    let (mut there, back) = (on_sqlite(), on_sqlite());
    Database::create().into_iter().for_each(|database| there.use_database(database));
    assert_eq!(import(&shop.rivetd, &there).await["held"], json!([]));
    import(&there, &back).await;
    for copy in [&there, &back] {
        assert_eq!(log(copy).await, log(&shop.rivetd).await);
        let questions = [
            &["org", "list"][..],
            &["task", "show", &task.id],
            &["history", &task.id],
            &["stats"],
            &["search", "cafe"],
        ];
        for question in questions {
            assert_eq!(copy.json(question).await, shop.rivetd.json(question).await, "{question:?}");
        }
    }
    let epoch = async || there.events().await[0]["epoch"].as_u64().unwrap();
    let before = epoch().await;
    there.json(&["restore", "--after-pg-restore"]).await;
    assert!(epoch().await > before);
    there.start().await;
    assert_eq!(
        Client::new(&there.url, &shop.client.token).text(&task, "assistant").await,
        "caf\u{e9} \"quoted\""
    );
}

#[tokio::test]
async fn importing_an_older_organisation_leaves_the_worker_where_it_is() {
    let older = on_sqlite();
    older.json(&["member", "list"]).await;
    let mut shop = shop("", &[]).await;
    shop.rivetd.stop();
    import(&older, &shop.rivetd).await;
    shop.rivetd.start().await;
    let task = shop.run_task("say here").await;
    assert_eq!(shop.client.text(&task, "assistant").await, "here");
}

#[tokio::test]
async fn a_failed_import_leaves_the_store_empty() {
    let (source, target) = (on_sqlite(), Rivetd::default());
    source.json(&["member", "add", "dev@example.com"]).await;
    let export = source.run(&["audit", "export"]).await.stdout;
    for bad in
        [export.replace("dev@", "mal@"), export[..export.len() - 20].into(), "not a log".into(), "".into()]
    {
        target.fails(&["audit", "import", &file(&target, "bad.jsonl", bad)]).await;
        assert_eq!(sql(&target, "SELECT '' || count(*) FROM events"), "0");
    }
    assert!(target.fails(&["audit", "import", "absent.jsonl"]).await.contains("absent.jsonl"));
    let good = file(&target, "good.jsonl", format!("\u{feff}\r\n{}", export.replace('\n', "\r\n")));
    target.json(&["audit", "import", &good]).await;
    assert!(target.fails(&["audit", "import", &good]).await.contains("in this store already"));
    assert_eq!(target.json(&["audit", "resume"]).await["resumed"], json!([]));
}

#[tokio::test]
async fn what_was_queued_at_the_export_waits_until_it_is_resumed() {
    let mut shop = shop("", &[]).await;
    shop.rivetd.stop();
    let queued: TaskRef = shop.rivetd.json(&["task", "run", "true"]).await.into();
    let export = file(&shop.rivetd, "log.jsonl", shop.rivetd.run(&["audit", "export"]).await.stdout);
    // The same folder, and so the same worker, with another database.
    shop.rivetd.env.insert("RIVETD_DATABASE_URL".into(), "sqlite:data/second.db".into());
    assert_eq!(shop.rivetd.json(&["audit", "import", &export]).await["held"], json!([queued.id]));

    shop.rivetd.start().await;
    shop.run_task("true").await;
    assert_eq!(shop.client.task(&queued).await["status"], "queued");
    assert_eq!(shop.rivetd.json(&["audit", "resume"]).await["resumed"], json!([queued.id]));
    shop.rivetd.stop();
    shop.rivetd.start().await;
    shop.client.until(&queued, "done").await;
}

async fn through_kurrentdb(source: &Rivetd, with_text: bool) -> Rivetd {
    let (target, kurrentdb) = (Rivetd::default(), KurrentDb::start().await);
    let location = store::Location::Sqlite(source.data().join("rivetd.db"));
    let store = store::Store::open(location, projections::projectors()).await.unwrap();
    let copy = store::KurrentDb::new(kurrentdb.url()).unwrap();
    let args = ["audit", "import", "--from-kurrentdb", kurrentdb.url()];
    assert!(target.fails(&args).await.contains("holds no copy"));
    tokio::select! {
        () = store.copy_to_kurrentdb(&copy, with_text) => unreachable!("it runs until the store closes"),
        () = eventually("the import succeeds", async || (target.run(&args).await.status == 0).then_some(())) => {}
    }
    target
}

#[tokio::test(flavor = "multi_thread")]
async fn an_organisation_comes_back_from_kurrentdb_with_or_without_its_text() {
    let mut shop = sqlite_shop().await;
    let task = shop.run_task("say quokka").await;
    shop.rivetd.stop();
    assert_eq!(log(&through_kurrentdb(&shop.rivetd, true).await).await, log(&shop.rivetd).await);

    let mut bare = through_kurrentdb(&shop.rivetd, false).await;
    assert!(!log(&bare).await.contains("quokka"));
    assert_eq!(bare.json(&["stats"]).await, shop.rivetd.json(&["stats"]).await);
    assert_eq!(each(&bare.json(&["history", &task.id]).await["turns"], "outcome"), ["done"]);
    bare.start().await;
    let refused = Client::new(&bare.url, &shop.client.token).request("tools/list", json!({})).send().await;
    assert_eq!(refused.unwrap().status(), 401, "tokens' hashes are not in such a copy");
}

#[tokio::test]
async fn a_restore_takes_the_log_back_and_the_worker_carries_on() {
    let mut shop = sqlite_shop().await;
    let task = shop.run_task("echo 1 >> turns.txt; say One.").await;
    let caught = shop.create_task("say Before.; await_file gate; say After.; echo once >> runs.txt").await;
    shop.client.until_said(&caught, "Before.").await;
    shop.rivetd.json(&["backup", "saved.db"]).await;
    assert!(shop.rivetd.fails(&["backup", "saved.db"]).await.contains("exists already"));

    std::fs::write(super::checkout_of(&shop.rivetd, &caught).join("gate"), "").unwrap();
    shop.client.until(&caught, "done").await;
    turn(&shop, &task, "echo 2 >> turns.txt; say Two.").await;
    let lost = shop.create_task("say Waiting; sleep 31415").await;
    shop.client.until_said(&lost, "Waiting").await;
    assert!(shop.rivetd.fails(&["restore", "saved.db"]).await.contains("in use"));
    shop.rivetd.stop();
    assert!(shop.rivetd.json(&["restore", "saved.db"]).await["heads"][0]["epoch"].as_u64() > Some(1));

    shop.rivetd.start().await;
    shop.client.refused("get_task", json!({ "worktreeId": lost.id }), "not_found").await;
    let runs = || shop.rivetd.processes().iter().any(|(_, command)| command.contains("sleep 31415"));
    eventually("the agent of the forgotten task is stopped", async || (!runs()).then_some(())).await;
    shop.client.until(&caught, "done").await;
    assert_eq!(shop.client.text(&caught, "assistant").await, "Before.After.");
    assert_eq!(read(&shop, &caught, "runs.txt").await, "once\n");
    turn(&shop, &task, "echo 3 >> turns.txt; say Three.").await;
    assert!(shop.client.text(&task, "assistant").await.ends_with("Three."));
    assert_eq!(read(&shop, &task, "turns.txt").await, "1\n2\n3\n");
}

#[tokio::test]
async fn replay_mends_views_while_the_server_answers_and_a_changed_view_rebuilds_itself() {
    let shop = shop("", &[]).await;
    let task = shop.run_task("say quokka").await;
    let answers = async || {
        let stats = shop.client.call("stats", json!({})).await;
        (stats, shop.client.call("search", json!({ "query": "quokka" })).await, shop.client.task(&task).await)
    };
    let right = answers().await;
    sql(&shop.rivetd, "DELETE FROM turn_stats");
    let reading = async {
        loop {
            assert_eq!(answers().await, right);
        }
    };
    tokio::select! {
        replayed = shop.rivetd.json(&["replay"]) => assert_eq!(replayed["changed"], json!(["turn_stats"])),
        () = reading => {}
    }

    let mut rivetd = shop.rivetd;
    rivetd.stop();
    sql(&rivetd, "DELETE FROM turn_stats; UPDATE store_views SET version = 0 WHERE projector = 'history'");
    assert_eq!(each(&rivetd.json(&["history", &task.id]).await["turns"], "outcome"), ["done"]);
}
