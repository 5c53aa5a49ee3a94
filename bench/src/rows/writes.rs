//! How many durable writes a second.

use commands::{App, admin::organizations};
use domain::{
    Aggregate, ChatId, Encoded, TaskId, Via,
    transcript::{self, Kind, Transcript},
};
use rand::{SeedableRng, rngs::StdRng};
use store::{Expected, NewEvent, Priority, Write};
use testkit::Rivetd;

use crate::{
    measure::{rate, repeat},
    peers::message_db,
    report::{Amount::PerSecond, Figure, Goal},
    seed::{self, Author, Seed},
    site::{self, Engine},
    wire::Wire,
};

pub async fn drafts(engine: Engine, goal: f64) -> Vec<Figure> {
    let ours = PerSecond(save_drafts(engine, 64, 1, 1).await);
    let figure = Figure::new(format!("`save_pr_draft`, 64 clients, {engine}"), ours, Goal::Ratio(goal));
    vec![figure.beside("Message DB 1.3, one category", PerSecond(*message_db::ONE_CATEGORY))]
}

pub async fn scaling() -> Vec<Figure> {
    let one = PerSecond(save_drafts(Engine::Postgres, 100, 1, 1).await);
    let mut figures = vec![];
    for (gateways, orgs, what) in [
        (2, 1, "2 gateways, 1 organisation"),
        (1, 100, "1 gateway, 100 organisations"),
        (2, 100, "2 gateways, 100 organisations"),
    ] {
        let ours = PerSecond(save_drafts(Engine::Postgres, 100, gateways, orgs).await);
        let figure =
            Figure::new(format!("`save_pr_draft`, 100 clients, PostgreSQL, {what}"), ours, Goal::None);
        figures.push(figure.beside("1 and 1", one));
    }
    figures
}

/// Saves one task's draft again and again.
pub struct Drafter {
    pub wire: Wire,
    pub task: String,
    pub revision: u64,
}

impl Drafter {
    pub fn arguments(&self, body: &str) -> String {
        let Self { task, revision, .. } = self;
        format!(
            r#"{{"worktreeId":"{task}","expectedRevision":{revision},"title":"Take {revision}","body":"{body}"}}"#
        )
    }

    /// What the reply to the next save must hold.
    pub fn saved(&self) -> String {
        format!(r#""structuredContent":{{"revision":{}}}"#, self.revision + 1)
    }

    pub async fn save(&mut self, body: &str) {
        self.wire.expect("save_pr_draft", &self.arguments(body), &self.saved()).await;
        self.revision += 1;
    }
}

async fn save_drafts(engine: Engine, clients: usize, gateways: usize, orgs: usize) -> f64 {
    let (mut first, app) = organisations(engine, orgs).await;
    let mut tasks = vec![];
    for org in app.organization_ids().await.unwrap() {
        let token = site::token(&first, &["--org", org.as_str()]).await;
        let own = Author::of(&app, org).await.write(Seed { tasks: clients / orgs, entries: 1 }).await;
        tasks.extend(own.iter().map(|task| (task.to_string(), token.clone())));
    }
    app.close().await;
    first.start().await;
    let mut servers = vec![first];
    while servers.len() < gateways {
        let mut gateway = site::install(Engine::Sqlite);
        gateway.env.insert("RIVETD_DATABASE_URL".into(), servers[0].database.as_ref().unwrap().url());
        gateway.start_with(&["--no-worker"]).await;
        servers.push(gateway);
    }
    let drafters = repeat(clients, async |number| {
        let (task, token) = tasks[number].clone();
        Drafter { wire: Wire::connect(&servers[number % gateways].url, &token).await, task, revision: 0 }
    });
    let body = "word ".repeat(50);
    rate(&mut drafters.await, async |drafter| drafter.save(&body).await).await
}

/// Each has a repository.
async fn organisations(engine: Engine, count: usize) -> (Rivetd, App) {
    let rivetd = site::install(engine);
    let checkout = site::repository(&rivetd.root().join("shop"), 1);
    site::add_repository(&rivetd, &checkout).await;
    let app = seed::open(&rivetd).await;
    for number in 1..count {
        let org = organizations::create(&app, &format!("team-{number}"), "owner@example.com").await.unwrap();
        rivetd.json(&["--org", org.id.as_str(), "repo", "add", checkout.source()]).await;
    }
    (rivetd, app)
}

/// Each writer appends one entry at a time, and waits until it is committed with its projections.
pub async fn output() -> Vec<Figure> {
    let (_rivetd, app) = organisations(Engine::Postgres, 1).await;
    let author = Author::of(&app, app.organization_ids().await.unwrap()[0]).await;
    let mut worker = app.actor(author.caller.org, Via::Worker);
    worker.metadata.worker = Some(author.worker);
    let tasks = author.write(Seed { tasks: 64, entries: 1 }).await;
    // The prompt, an answer and the outcome are there already.
    let mut writers: Vec<(TaskId, ChatId, u64)> =
        tasks.into_iter().map(|task| (task, commands::mint(), 3)).collect();
    let text = seed::prose(&mut StdRng::seed_from_u64(0), 250);
    let metadata = serde_json::to_string(&worker.metadata).unwrap();
    let ours = rate(&mut writers, async |(task, chat, entries)| {
        let events = transcript::Event::output(*chat, Kind::Assistant, None, &text).map(|event| {
            let Encoded { kind, version, data, text } = Encoded::new(&event);
            let (id, time, metadata) = (uuid::Uuid::now_v7(), commands::now(), metadata.clone());
            NewEvent { id, kind, version, time, metadata, data, text }
        });
        let (stream, expected) = (Transcript::stream(*task), Expected::Exactly(*entries));
        let writes = vec![Write { stream, expected, events: events.collect() }];
        app.store.append(worker.org.as_str(), writes, Priority::Output).await.unwrap();
        *entries += 1;
    });
    let ours = PerSecond(ours.await);
    for (task, _, entries) in writers {
        assert_eq!(worker.state::<Transcript>(task).await.unwrap().0, entries);
    }
    app.close().await;
    let figure =
        Figure::new("250 B of output stored and projected, 64 writers, PostgreSQL", ours, Goal::Ratio(4.0));
    vec![figure.beside("Message DB 1.3, a category each", PerSecond(*message_db::CATEGORY_EACH))]
}
