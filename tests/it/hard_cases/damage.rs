use serde_json::{Value, json};
use store::{Expected, Location, NewEvent, Priority, Store, Write};
use testkit::{Rivetd, Scenario};

use super::{assert_has, new_task, task_ids, whoami};
use crate::history::sql;

pub async fn open(rivetd: &Rivetd) -> Store {
    let location = match &rivetd.database {
        Some(database) => Location::Postgres(database.url().to_string()),
        None => Location::Sqlite(rivetd.data().join("rivetd.db")),
    };
    Store::open(location, projections::projectors()).await.unwrap()
}

/// Appends an event of a type that this release does not have, and gives its position.
async fn append_unknown(store: &Store, stream: String) -> u64 {
    let event = NewEvent {
        id: uuid::Uuid::now_v7(),
        kind: "NotInventedYet".into(),
        version: 1,
        time: commands::now(),
        metadata: "{}".into(),
        data: "{}".into(),
        text: None,
    };
    let org = store.heads().await.unwrap().remove(0).org;
    let write = Write { stream, expected: Expected::Any, events: vec![event] };
    store.append(&org, vec![write], Priority::Command).await.unwrap();
    store.heads().await.unwrap()[0].position
}

async fn fault(rivetd: &Rivetd) -> Value {
    let ran = rivetd.run(&["--json", "audit", "verify"]).await;
    assert_eq!(ran.status, 1, "{ran:?}");
    serde_json::from_str::<Value>(&ran.stdout).unwrap()["fault"].take()
}

#[tokio::test]
async fn a_store_from_a_newer_release_is_refused_and_left_as_it_is() {
    let mut shop = Scenario::start().await;
    let task = shop.run_task("hello").await;
    sql(&shop.rivetd, "UPDATE store_state SET oldest_release = '99.0.0', generation = generation + 1");
    let call = json!({ "name": "rivets_create_task", "arguments": new_task(&shop, "hello") });
    let reply = shop.client.request("tools/call", call).send().await.unwrap();
    assert_has(&reply.text().await.unwrap(), "needs a newer rivetd");
    shop.rivetd.kill();

    let contents = "SELECT '' || count(*) FROM events";
    let before = sql(&shop.rivetd, contents);
    for (change, cause) in
        [("format = format", "99.0.0"), ("oldest_release = '0.0.0', format = format + 50", "its format is")]
    {
        sql(&shop.rivetd, &format!("UPDATE store_state SET {change}"));
        for line in ["serve --listen 127.0.0.1:0", "member add dev@example.com", "replay", "gc"] {
            let complaint = shop.rivetd.fails(&line.split(' ').collect::<Vec<_>>()).await;
            assert_has(&complaint, "needs a newer rivetd");
            assert_has(&complaint, cause);
        }
    }
    assert_eq!(sql(&shop.rivetd, contents), before);

    sql(&shop.rivetd, "UPDATE store_state SET format = format - 50");
    shop.rivetd.start().await;
    assert_eq!(task_ids(&shop.client).await, [task.id]);
}

#[tokio::test]
async fn an_unreadable_event_fails_its_own_stream_and_for_access_means_no() {
    let mut shop = Scenario::start().await;
    shop.rivetd.audited = false;
    let (damaged, sound) = (shop.run_task("hello").await, shop.run_task("hello").await);
    let member = shop.rivetd.json(&["member", "add", "dev@example.com"]).await;
    let of_member = shop.rivetd.client(&["--user", "dev@example.com"]).await;
    let token = shop.rivetd.json(&["token", "create", "--name", "damaged"]).await;
    shop.rivetd.stop();

    let stream_of =
        |id: &str| sql(&shop.rivetd, &format!("SELECT min(stream) FROM events WHERE stream LIKE '%-{id}'"));
    let id =
        |made: &Value| ["id", "userId"].iter().find_map(|field| made[field].as_str()).unwrap().to_owned();
    let streams = [format!("task-{}", damaged.id), stream_of(&id(&token)), format!("member-{}", id(&member))];
    let (store, mut positions) = (open(&shop.rivetd).await, vec![]);
    for stream in streams {
        positions.push(append_unknown(&store, stream).await);
    }
    store.close().await;

    shop.rivetd.json(&["replay"]).await;
    shop.rivetd.start().await;
    let failure = shop.client.try_call("get_task", json!({ "worktreeId": damaged.id })).await.unwrap_err();
    assert_has(&failure.to_string(), "is damaged");
    assert_has(&failure.to_string(), "audit verify");
    assert_eq!(task_ids(&shop.client).await, [sound.id]);
    shop.run_task("hello").await;

    let of_token = testkit::Client::new(&shop.rivetd.url, token["token"].as_str().unwrap());
    assert_eq!((whoami(&of_token).await.0, whoami(&of_member).await.0), (401, 403));
    shop.rivetd.json(&["token", "list"]).await;
    let fault = fault(&shop.rivetd).await;
    assert_eq!(fault["position"], positions[0]);
    assert_has(&fault["reason"].to_string(), "NotInventedYet");
}

#[tokio::test]
async fn a_revocation_that_is_damaged_still_holds_and_a_repair_is_picked_up() {
    let mut shop = Scenario::start().await;
    let task = shop.run_task("hello").await;
    let token = shop.rivetd.json(&["token", "create", "--name", "revoked"]).await;
    shop.rivetd.json(&["token", "revoke", token["id"].as_str().unwrap()]).await;
    let which = "type IN ('TokenRevoked', 'TaskCreated')";
    sql(&shop.rivetd, &format!("UPDATE events SET data = '!' || data WHERE {which}"));
    shop.rivetd.json(&["replay"]).await;
    shop.rivetd.stop();
    shop.rivetd.start().await;

    let revoked = testkit::Client::new(&shop.rivetd.url, token["token"].as_str().unwrap());
    assert_eq!(whoami(&revoked).await.0, 401);
    shop.client.refused("get_task", json!({ "worktreeId": task.id }), "internal").await;
    let first = sql(&shop.rivetd, &format!("SELECT '' || min(position) FROM events WHERE {which}"));
    assert_eq!(fault(&shop.rivetd).await["position"].to_string(), first);

    sql(&shop.rivetd, &format!("UPDATE events SET data = substr(data, 2) WHERE {which}"));
    shop.rivetd.json(&["replay"]).await;
    assert_eq!(shop.client.task(&task).await["status"], "done");
}
