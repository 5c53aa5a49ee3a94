//! Clients that create tasks and send messages through either gateway, and record what they were told.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use testkit::{Client, TaskRef, cluster::Cluster, eventually};
use tokio_util::sync::CancellationToken;

/// How many lines an agent says for each message.
pub const LINES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Ok,
    /// It certainly had no effect.
    Failed,
    Unknown,
}

/// One try at a request. A retry is another, with the same `request`.
#[derive(Clone, Debug)]
pub struct Call {
    pub request: String,
    pub outcome: Outcome,
    /// The task that the reply named.
    pub task: Option<String>,
    /// The other gateway, asked next, denied that the task exists.
    pub unseen: bool,
}

#[derive(Clone)]
pub struct Workload {
    pub calls: Arc<Mutex<Vec<Call>>>,
    /// Where agents note `begin REQUEST` and `end REQUEST`, whichever worker runs them.
    pub ledger: PathBuf,
    gateways: [Client; 2],
    repo: String,
}

impl Workload {
    pub fn new(cluster: &Cluster) -> Self {
        let (ledger, gateways) =
            (cluster.operator.root().join("ledger"), [0, 1].map(|gateway| cluster.client(gateway)));
        Self { calls: Arc::default(), ledger, gateways, repo: cluster.repo.clone() }
    }

    pub async fn until_acknowledged(&self, more: usize) {
        let count = || self.calls.lock().iter().filter(|call| call.outcome == Outcome::Ok).count();
        let goal = count() + more;
        eventually("writes are acknowledged", async || (count() >= goal).then_some(())).await;
    }

    pub async fn run(self, seed: u64, client: u64, stop: CancellationToken) {
        let (mut random, mut current) = (StdRng::seed_from_u64(seed ^ (client + 1) << 32), None::<TaskRef>);
        for number in (0..).take_while(|_| !stop.is_cancelled()) {
            let request = format!("r{client}-{number}");
            let script = self.script(&request);
            let (tool, arguments) = match current.as_ref().filter(|_| random.random_ratio(3, 4)) {
                Some(task) => (
                    "send_message",
                    json!({ "chatId": task.chat, "text": script, "clientRequestId": request }),
                ),
                None => (
                    "create_task",
                    json!({ "repoId": self.repo, "prompt": script, "clientRequestId": request }),
                ),
            };
            // Some requests are left in doubt, and some that succeeded are repeated all the same.
            loop {
                let gateway = random.random_range(0..2);
                let (outcome, reply) = call(&self.gateways[gateway], tool, &arguments).await;
                let task = (outcome == Outcome::Ok).then(|| TaskRef::from(reply));
                let mut unseen = false;
                if let Some(task) = &task {
                    let read = json!({ "worktreeId": task.id });
                    unseen =
                        call(&self.gateways[1 - gateway], "get_task", &read).await.1["code"] == "not_found";
                    current = Some(task.clone());
                }
                self.calls.lock().push(Call {
                    request: request.clone(),
                    outcome,
                    task: task.map(|task| task.id),
                    unseen,
                });
                tokio::time::sleep(Duration::from_millis(random.random_range(0..800))).await;
                if !random.random_ratio(if outcome == Outcome::Ok { 1 } else { 3 }, 5) {
                    break;
                }
            }
        }
    }

    fn script(&self, request: &str) -> String {
        let ledger = &self.ledger;
        format!(
            "{request}\n#!\necho begin {request} >> {ledger:?}\n\
             for n in {{1..{LINES}}}; do say \"{request}:$n\"$'\\n'; ((n % 3)) || {{ info step; sleep 0.2; }}; done\n\
             echo end {request} >> {ledger:?}"
        )
    }
}

async fn call(client: &Client, tool: &str, arguments: &Value) -> (Outcome, Value) {
    let request =
        client.request("tools/call", json!({ "name": format!("rivets_{tool}"), "arguments": arguments }));
    let body = match request.timeout(Duration::from_secs(2)).send().await {
        Err(error) if error.is_connect() => return (Outcome::Failed, Value::Null),
        // Turned away at the door, before any tool ran.
        Ok(reply) if reply.status() == 503 => return (Outcome::Failed, Value::Null),
        Ok(reply) => reply.json::<Value>().await,
        Err(error) => Err(error),
    };
    let Ok(body) = body else { return (Outcome::Unknown, Value::Null) };
    let text = body["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{tool}: {body}"));
    let reply: Value = serde_json::from_str(text).unwrap();
    let outcome = match reply["code"].as_str() {
        None => Outcome::Ok,
        Some("unavailable") => Outcome::Unknown,
        Some("worker_offline" | "task_running" | "not_found") => Outcome::Failed,
        Some(_) => panic!("no fault excuses this answer to {tool}: {reply}"),
    };
    (outcome, reply)
}
