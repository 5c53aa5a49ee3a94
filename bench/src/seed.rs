//! Stores with a history, written by the use cases that a server and its worker call.

use std::{fs, path::Path, process::Command, sync::Arc};

use commands::{
    App, Caller,
    admin::{organizations, repos, workers},
    mint,
    tasks::{NewTask, create_task},
    workers::{Downlink, Wake, offline},
};
use domain::{
    OrgId, RepoId, TaskId, WorkerId,
    bus::{Claim, End, Fence, Heartbeat, Item, Prepared, Report, ServerCall, Started},
    checkout::CheckoutCall,
    task::{Outcome, Task, Usage},
    transcript::Kind,
};
use futures::StreamExt;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use store::{Location, Store};
use testkit::Rivetd;

use crate::site::{self, Engine};

/// A task makes nine events, and one for each entry of output.
#[derive(Clone, Copy)]
pub struct Seed {
    pub tasks: usize,
    pub entries: usize,
}

pub const FEW_TASKS: Seed = Seed { tasks: 100, entries: 1 };
/// 100,000 events.
pub const SOME_TASKS: Seed = Seed { tasks: 10_000, entries: 1 };
/// A million events, most of which change a task.
pub const MANY_TASKS: Seed = Seed { tasks: 100_000, entries: 1 };
/// A million events, most of which are agents' output.
pub const MUCH_OUTPUT: Seed = Seed { tasks: 10_000, entries: 91 };

impl Seed {
    /// An installation with a copy of this store, and the ids of its tasks.
    pub async fn install(self, engine: Engine) -> (Rivetd, Vec<String>) {
        let kept = crate::cache().join(format!("{}-tasks-{}-entries", self.tasks, self.entries));
        if !kept.join("tasks").exists() {
            self.write(&kept).await;
        }
        let rivetd = site::install(engine);
        copy(&kept.join("workers"), &rivetd.data());
        copy(&kept.join("rivetd.db"), &rivetd.data());
        if let Some(database) = &rivetd.database {
            let (sqlite, log) =
                (format!("sqlite:{}/rivetd.db", rivetd.data().display()), rivetd.root().join("log"));
            let mut export = rivetd.command(&["--database-url", &sqlite, "audit", "export"]);
            succeed(export.stdout(fs::File::create(&log).unwrap()));
            succeed(&mut rivetd.command(&["audit", "import", "log"]));
            succeed(&mut rivetd.command(&["search", "anything"]));
            // What a server that had grown to this size would have done meanwhile.
            database.sql("VACUUM ANALYZE");
            database.sql("CHECKPOINT");
        }
        // Or the copy would be written out during the measurement.
        rustix::fs::syncfs(fs::File::open(rivetd.root()).unwrap()).unwrap();
        (rivetd, fs::read_to_string(kept.join("tasks")).unwrap().lines().map(Into::into).collect())
    }

    async fn write(self, kept: &Path) {
        eprintln!("Seeding {}", kept.display());
        _ = fs::remove_dir_all(kept);
        let mut rivetd = site::install(Engine::Sqlite);
        site::add_repository(&rivetd, &site::repository(&kept.join("seeded"), 1)).await;
        rivetd.start().await;
        rivetd.stop();
        let app = open(&rivetd).await;
        let tasks = Author::of(&app, app.organization_ids().await.unwrap()[0]).await.write(self).await;
        app.store.rebuild_search(|_, _| ()).await.unwrap();
        app.close().await;
        copy(&rivetd.data().join("workers"), kept);
        copy(&rivetd.data().join("rivetd.db"), kept);
        fs::write(kept.join("tasks"), tasks.iter().map(|task| format!("{task}\n")).collect::<String>())
            .unwrap();
    }
}

fn copy(what: &Path, into: &Path) {
    succeed(Command::new("cp").arg("-a").args([what, into]));
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The use cases over an installation's store, with no worker behind them.
pub async fn open(rivetd: &Rivetd) -> App {
    let location = match &rivetd.database {
        Some(database) => Location::Postgres(database.url()),
        None => Location::Sqlite(rivetd.data().join("rivetd.db")),
    };
    let store = Store::open(location, projections::projectors()).await.unwrap();
    App::new(store, Arc::new(Nobody), Default::default())
}

struct Nobody;

#[async_trait::async_trait]
impl Downlink for Nobody {
    async fn ask(&self, _: OrgId, worker: WorkerId, _: CheckoutCall) -> commands::Result<serde_json::Value> {
        Err(offline(worker))
    }

    async fn wake(&self, _: Wake) {}

    async fn wake_all(&self) {}
}

/// Plays an organisation's owner and its worker.
pub struct Author {
    pub caller: Caller,
    repo: RepoId,
    pub worker: WorkerId,
}

impl Author {
    pub async fn of(app: &App, org: OrgId) -> Self {
        let caller = organizations::operator(app, org, None).await.unwrap();
        let worker = match caller.all::<domain::worker::Worker>().await.unwrap().first() {
            Some(&(worker, _)) => worker,
            None => workers::register(&caller, "seed", Default::default(), None).await.unwrap().worker_id,
        };
        let author = Self { repo: repos::usable(&caller).await.unwrap()[0].0, caller, worker };
        let providers = vec!["shell".parse().unwrap()];
        author.tell(Heartbeat { providers, max_runs: 1, ..Default::default() }).await;
        author
    }

    pub async fn write(&self, seed: Seed) -> Vec<TaskId> {
        let each = futures::stream::iter(0..seed.tasks).map(|number| self.task(number as u64, seed.entries));
        each.buffer_unordered(256).collect().await
    }

    async fn task(&self, number: u64, entries: usize) -> TaskId {
        let mut rng = StdRng::seed_from_u64(number);
        let new = NewTask {
            repo: self.repo,
            prompt: prose(&mut rng, 120),
            provider: None,
            model: None,
            base_branch: None,
            routing: Default::default(),
            linear_issue: None,
        };
        let created = create_task(&self.caller, None, &new).await.unwrap();
        let fence = Fence { task: created.worktree_id, chat: created.chat_id, run: mint() };
        let commit = format!("{number:040x}").parse().unwrap();
        self.tell(Claim(fence)).await;
        self.tell(Prepared { fence, base: commit, base_branch: "main".into() }).await;
        self.tell(Started(fence)).await;

        let task: Task = self.caller.get(fence.task).await.unwrap();
        let end = End {
            outcome: if number % 10 == 9 { Outcome::Limit } else { Outcome::Done },
            consumed: task.chats[0].inbox.last().copied(),
            usage: Usage { input_tokens: 9000, output_tokens: 700, cost_micros: Some(38_000), tool_calls: 4 },
            checkpoint: Some(commit),
            text: Default::default(),
        };
        let said = (0..entries).map(|_| Item::Output { kind: Kind::Assistant, text: prose(&mut rng, 250) });
        let items = said.chain([Item::End(end)]).collect();
        self.tell(Report { fence, after: Default::default(), line: 1, items }).await;
        fence.task
    }

    async fn tell(&self, call: impl Into<ServerCall>) {
        self.caller.app.serve_worker(self.caller.org, self.worker, call.into()).await.unwrap();
    }
}

/// That many bytes from 50,000 words, as unevenly frequent as a language's.
pub fn prose(rng: &mut StdRng, bytes: usize) -> String {
    let mut text = String::with_capacity(bytes + 8);
    while text.len() < bytes {
        text += &format!("w{} ", 50_000f32.powf(rng.random()) as u32);
    }
    text.truncate(bytes);
    text
}
