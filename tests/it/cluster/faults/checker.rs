//! Compares what clients were told with what the server holds and with what agents did.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use testkit::{Client, TaskRef, cluster::Cluster, eventually};

use super::workload::{Call, LINES, Outcome, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    NoAcknowledgedWriteIsLost,
    NoRefusedWriteIsKept,
    EachRequestTookEffectOnce,
    EachLineIsThereOnceAndInOrder,
    EachMessageReachedItsAgentOnce,
    NoTwoAgentsRanAtOnce,
    EveryRunEnded,
    TheChainVerifies,
    TheLogIsPublishedOnceAndInOrder,
}

#[derive(Clone)]
pub struct Evidence {
    pub calls: Vec<Call>,
    pub tasks: BTreeMap<String, Task>,
    pub ledger: Vec<String>,
    /// The ids of the events.
    pub log: Vec<Value>,
    published: Vec<Value>,
    verified: bool,
}

#[derive(Clone)]
pub struct Task {
    /// The requests whose messages the transcript has.
    requests: Vec<String>,
    said: String,
    outcomes: Vec<String>,
    status: String,
}

impl Evidence {
    /// Gives the runs `patience` to end.
    pub async fn gather(cluster: &Cluster, workload: &Workload, patience: Duration) -> Self {
        let (client, started) = (cluster.client(0), Instant::now());
        let serves = async || {
            client.request("ping", json!({})).send().await.ok().filter(|reply| reply.status() == 200)
        };
        eventually("the gateway serves", serves).await;
        let mut statuses = statuses(&client).await;
        while started.elapsed() < patience && statuses.values().any(|status| is_active(status)) {
            tokio::time::sleep(Duration::from_millis(250)).await;
            statuses = self::statuses(&client).await;
        }
        println!("the runs had {:.1?} to end", started.elapsed());

        let mut tasks = BTreeMap::new();
        for (id, status) in statuses {
            let entries = client
                .transcript(&TaskRef { id: id.clone(), chat: String::new(), branch: String::new() })
                .await;
            let texts = |kind: &'static str| {
                entries
                    .iter()
                    .filter(move |entry| entry["kind"] == kind)
                    .map(|entry| entry["text"].as_str().unwrap())
            };
            let requests = texts("user").map(|text| text.lines().next().unwrap().into()).collect();
            let (said, outcomes) = (texts("assistant").collect(), texts("outcome").map(Into::into).collect());
            tasks.insert(id, Task { requests, said, outcomes, status });
        }
        let log = cluster.operator.events().await;
        let ids = |events: &[Value]| events.iter().map(|event| event["id"].clone()).collect();
        let calls = workload.calls.lock().clone();
        Self {
            calls,
            tasks,
            ledger: std::fs::read_to_string(&workload.ledger)
                .unwrap_or_default()
                .lines()
                .map(Into::into)
                .collect(),
            published: ids(&crate::cluster::published(&cluster.nats, &log).await),
            log: ids(&log),
            verified: cluster.operator.run(&["audit", "verify"]).await.status == 0,
        }
    }

    pub fn violations(&self) -> Vec<(Rule, String)> {
        let mut found = vec![];
        let mut check = |holds: bool, rule, what: &dyn std::fmt::Debug| {
            found.extend((!holds).then(|| (rule, format!("{what:?}"))));
        };
        let mut homes = HashMap::<&str, Vec<&String>>::new();
        for (id, task) in &self.tasks {
            task.requests.iter().for_each(|request| homes.entry(request).or_default().push(id));
        }

        for call in self.calls.iter().filter(|call| call.outcome == Outcome::Ok) {
            let kept =
                homes.get(&*call.request).is_some_and(|tasks| tasks.contains(&call.task.as_ref().unwrap()));
            check(kept && !call.unseen, Rule::NoAcknowledgedWriteIsLost, call);
        }
        for (request, tasks) in &homes {
            let possible =
                self.calls.iter().any(|call| call.request == *request && call.outcome != Outcome::Failed);
            check(possible, Rule::NoRefusedWriteIsKept, request);
            check(tasks.len() == 1, Rule::EachRequestTookEffectOnce, &(request, tasks));
        }

        let mut noted = HashMap::<&String, Vec<&str>>::new();
        for line in &self.ledger {
            match homes.get(line.split_once(' ').unwrap().1) {
                Some(tasks) => noted.entry(tasks[0]).or_default().push(line),
                None => check(false, Rule::EachMessageReachedItsAgentOnce, &("no task has", line)),
            }
        }
        for (id, task) in &self.tasks {
            let lines =
                task.requests.iter().flat_map(|request| (1..=LINES).map(move |n| format!("{request}:{n}\n")));
            check(
                task.said == lines.collect::<String>(),
                Rule::EachLineIsThereOnceAndInOrder,
                &(id, &task.requests, &task.said),
            );
            let noted = noted.remove(id).unwrap_or_default();
            let begun = noted.iter().filter_map(|line| line.strip_prefix("begin "));
            check(
                begun.eq(&task.requests),
                Rule::EachMessageReachedItsAgentOnce,
                &(id, &task.requests, &noted),
            );
            let apart = noted.chunks(2).all(|turn| {
                turn.len() == 2 && turn[0].replace("begin ", "end ") == turn[1] && turn[0] != turn[1]
            });
            check(apart, Rule::NoTwoAgentsRanAtOnce, &(id, &noted));
            let ended = task.status == "done" && task.outcomes.iter().all(|outcome| outcome == "done");
            check(ended, Rule::EveryRunEnded, &(id, &task.status, &task.outcomes));
        }

        check(self.verified, Rule::TheChainVerifies, &"audit verify failed");
        check(
            self.published == self.log,
            Rule::TheLogIsPublishedOnceAndInOrder,
            &(self.published.len(), self.log.len()),
        );
        found
    }
}

fn is_active(status: &str) -> bool {
    !["done", "limit", "failed", "cancelled"].contains(&status)
}

async fn statuses(client: &Client) -> BTreeMap<String, String> {
    let (mut all, mut cursor) = (BTreeMap::new(), Value::Null);
    loop {
        let page = client.call("list_tasks", json!({ "cursor": cursor, "limit": 100 })).await;
        let field = |task: &Value, name: &str| task[name].as_str().unwrap().to_owned();
        all.extend(
            page["tasks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|task| (field(task, "worktreeId"), field(task, "status"))),
        );
        cursor = page["nextCursor"].clone();
        if cursor.is_null() {
            return all;
        }
    }
}

/// Damages sound evidence as each kind of bug would.
pub fn assert_each_rule_can_fail(sound: &Evidence) {
    fn first(evidence: &mut Evidence) -> &mut Task {
        evidence.tasks.values_mut().next().unwrap()
    }
    let caught = |rule: Rule, bug: fn(&mut Evidence)| {
        let mut damaged = sound.clone();
        bug(&mut damaged);
        assert!(damaged.violations().iter().any(|(broken, _)| *broken == rule), "{rule:?} missed its bug");
    };
    caught(Rule::NoAcknowledgedWriteIsLost, |it| {
        it.tasks.values_mut().for_each(|task| drop(task.requests.pop()))
    });
    caught(Rule::NoRefusedWriteIsKept, |it| {
        it.calls.iter_mut().for_each(|call| call.outcome = Outcome::Failed)
    });
    caught(Rule::EachRequestTookEffectOnce, |it| {
        let twin = first(it).clone();
        it.tasks.insert("wt_twin".into(), twin);
    });
    caught(Rule::EachLineIsThereOnceAndInOrder, |it| {
        first(it).said = first(it).said.replacen(":2\n", ":1\n", 1)
    });
    caught(Rule::EachMessageReachedItsAgentOnce, |it| it.ledger.extend_from_within(..));
    caught(Rule::NoTwoAgentsRanAtOnce, |it| it.ledger.insert(0, it.ledger[0].clone()));
    caught(Rule::EveryRunEnded, |it| first(it).status = "running".into());
    caught(Rule::TheChainVerifies, |it| it.verified = false);
    caught(Rule::TheLogIsPublishedOnceAndInOrder, |it| it.published.swap(0, 1));
}
