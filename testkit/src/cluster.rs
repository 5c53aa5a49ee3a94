//! Gateways and workers, each with a directory of its own, on real PostgreSQL and NATS.

use serde_json::{Value, json};

use crate::{
    Checkout, Client, FIVE_SCOPES, Rivetd, TaskRef,
    cable::Cable,
    eventually, nats,
    postgres::{self, Database},
    unique,
};

pub struct Cluster {
    pub workers: Vec<Node>,
    pub gateways: Vec<Node>,
    /// Only for commands. It reaches both servers directly, and audits the log when dropped.
    pub operator: Rivetd,
    pub nats: nats::Server,
    /// If it has a server of its own.
    pub postgres: Option<postgres::Server>,
    pub checkout: Checkout,
    pub repo: String,
    pub token: String,
}

pub struct Node {
    pub rivetd: Rivetd,
    /// To NATS and, for a gateway, then to PostgreSQL.
    pub cables: Vec<Cable>,
    /// What `worker register` printed, for a worker.
    pub registered: Value,
}

impl Node {
    pub fn id(&self) -> &str {
        self.registered["workerId"].as_str().unwrap()
    }
}

impl Cluster {
    /// With a repository and a token, but no gateway or worker yet. `None` without the servers.
    pub async fn new() -> Option<Self> {
        let (nats, mut operator) = (nats::Server::create()?, Rivetd::default());
        operator.use_database(Database::create()?);
        Some(Self::on(operator, nats, None).await)
    }

    /// For a test that stops PostgreSQL.
    pub async fn with_own_postgres() -> Option<Self> {
        let (nats, postgres, mut operator) =
            (nats::Server::create()?, postgres::Server::create()?, Rivetd::default());
        operator.env.insert("RIVETD_DATABASE_URL".into(), postgres.url());
        Some(Self::on(operator, nats, Some(postgres)).await)
    }

    async fn on(mut operator: Rivetd, mut nats: nats::Server, postgres: Option<postgres::Server>) -> Self {
        nats.start().await;
        operator.env.insert("RIVETD_NATS_URL".into(), nats::Server::gateway_url(&nats.address));
        let checkout = Checkout::new(operator.root().join("shop"));
        let repo =
            operator.json(&["repo", "add", checkout.source()]).await["repoId"].as_str().unwrap().into();
        let token = operator.client(&FIVE_SCOPES).await.token;
        Self { workers: vec![], gateways: vec![], operator, nats, postgres, checkout, repo, token }
    }

    /// A gateway that is not started yet.
    pub fn gateway(&self, config: &str) -> Node {
        let mut database = reqwest::Url::parse(&self.operator.env["RIVETD_DATABASE_URL"]).unwrap();
        let to_database = Cable::to(&format!("127.0.0.1:{}", database.port().unwrap()));
        database.set_port(to_database.address.rsplit(':').next().unwrap().parse().ok()).unwrap();
        let mut node = self.node(config, Value::Null);
        let nats = nats::Server::gateway_url(&node.cables[0].address);
        node.rivetd
            .env
            .extend([("RIVETD_DATABASE_URL".into(), database.into()), ("RIVETD_NATS_URL".into(), nats)]);
        node.cables.push(to_database);
        node
    }

    /// Starts a gateway with no worker inside it, and gives a client of it.
    pub async fn add_gateway(&mut self, config: &str) -> Client {
        let mut node = self.gateway(config);
        node.rivetd.start_with(&["--no-worker"]).await;
        self.gateways.push(node);
        self.client(self.gateways.len() - 1)
    }

    pub fn client(&self, gateway: usize) -> Client {
        Client::new(&self.gateways[gateway].rivetd.url, &self.token)
    }

    /// Registers a worker, with these further arguments, and lets it into NATS.
    pub async fn register(&mut self, args: &[&str]) -> Value {
        let registered = self.operator.json(&[&["worker", "register", &unique()], args].concat()).await;
        self.nats.add_user(&registered["natsUser"]).await;
        registered
    }

    /// A worker that is not started yet. It has its token, and no other credential.
    pub fn worker(&self, config: &str, registered: &Value) -> Node {
        let mut node = self.node(config, registered.clone());
        node.rivetd.env.extend([
            ("RIVETD_WORKER_TOKEN".into(), registered["token"].as_str().unwrap().into()),
            ("RIVETD_NATS_URL".into(), format!("nats://{}", node.cables[0].address)),
        ]);
        node
    }

    /// Registers and starts a worker, and gives its id.
    pub async fn add_worker(&mut self, config: &str, register_args: &[&str]) -> String {
        let registered = self.register(register_args).await;
        let mut node = self.worker(config, &registered);
        node.rivetd.start_worker().await;
        let id = node.id().into();
        self.workers.push(node);
        id
    }

    /// Waits out a worker that seems offline for a moment, as it may on a busy machine.
    pub async fn create_task(&self, client: &Client, routing: Value, prompt: &str) -> TaskRef {
        let arguments =
            json!({ "repoId": self.repo, "prompt": prompt, "routing": routing, "clientRequestId": unique() });
        Self::once_reachable(client, "create_task", arguments).await.into()
    }

    /// Repeats a call for as long as something is out of reach.
    pub async fn once_reachable(client: &Client, tool: &str, arguments: Value) -> Value {
        let call = async || match client.try_call(tool, arguments.clone()).await {
            Err(failure) if failure["code"] == "worker_offline" => None,
            outcome => Some(outcome.unwrap()),
        };
        eventually(&format!("{tool} reaches a worker"), call).await
    }

    /// What `task diff` prints, once the task's worker is within reach.
    pub async fn diff(&self, task: &TaskRef) -> crate::Ran {
        let ran = async || Some(self.operator.run(&["task", "diff", &task.id]).await);
        eventually("the worker answers", async || {
            ran().await.filter(|ran| !ran.stderr.contains("cannot be reached"))
        })
        .await
    }

    fn node(&self, config: &str, registered: Value) -> Node {
        let mut rivetd = Rivetd::default();
        rivetd.env.remove("RIVETD_DATABASE_URL");
        rivetd.audited = false;
        // Tests talk to agents through files outside the worktree.
        rivetd.configure("worker.confine = false").configure(config);
        Node { rivetd, cables: vec![Cable::to(&self.nats.address)], registered }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let log = self.rivetd.log();
        assert!(std::thread::panicking() || !log.contains("panicked at"), "{log}");
    }
}
