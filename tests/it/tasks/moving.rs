//! Which queued tasks may go to a member's own worker. Heartbeats stand in for the workers.

use commands::{
    admin::{organizations, workers},
    mint,
};
use domain::{
    TaskId,
    bus::Heartbeat,
    linear::source::{self, Source},
    task::{Event, Task},
};
use testkit::eventually;

#[tokio::test]
async fn an_issues_text_does_not_move_to_the_creators_own_worker() {
    let folder = tempfile::tempdir().unwrap();
    let app = crate::history::world::open(store::Location::Sqlite(folder.path().join("rivetd.db"))).await;
    let org = organizations::create(&app, "shop", "owner@example.com").await.unwrap().id;
    let owner = organizations::operator(&app, org, None).await.unwrap();
    let register =
        async |name, user| workers::register(&owner, name, Default::default(), user).await.unwrap().worker_id;
    let (shared, laptop) = (register("shared", None).await, register("laptop", Some(owner.user)).await);

    let (provider, creator) = ("shell".parse().unwrap(), owner.user);
    let queue = async |from_linear| {
        let id: TaskId = mint();
        let created = owner.transact(|tx| async move {
            let (repo, worker, text) = (mint(), shared, Default::default());
            let mut task = tx.create::<Task>(id);
            task.emit([Event::TaskCreated {
                repo,
                creator,
                worker,
                pinned: false,
                label: None,
                needs_approval: from_linear,
                text,
            }]);
            task.emit(Task::first_message(mint(), provider, Default::default(), mint()));
            task.emit(task.get()?.approve(true)?);
            let (issue, text) = (uuid::Uuid::nil(), Default::default());
            tx.create::<Source>(id).emit([source::Event::IssueLinked { issue, from_linear, text }]);
            Ok(id)
        });
        created.await.unwrap()
    };
    let (from_linear, own) = (queue(true).await, queue(false).await);

    tokio::spawn(app.run());
    let worker_of = async |id: TaskId| owner.get::<Task>(id).await.unwrap().worker;
    eventually("the creator's own task leaves the worker that is offline", async || {
        let heartbeat = Heartbeat { providers: vec![provider], max_runs: 4, ..Heartbeat::default() };
        app.serve_worker(org, laptop, heartbeat.into()).await.unwrap();
        (worker_of(own).await == laptop).then_some(())
    })
    .await;
    assert_eq!(worker_of(from_linear).await, shared);
}
