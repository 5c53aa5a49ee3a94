//! Linear's tools, linked tasks, the webhook and watches, against a stand-in for Linear.

mod connection;
mod contract;
mod discussion;
mod intake;
mod reads;
mod watches;
mod writes;

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};
use testkit::{
    Scenario, TaskRef, eventually,
    linear::{Linear, WEBHOOK_SECRET, World, sign},
    unique,
};

/// A scenario whose organisation is connected. The label `Agent`, or the assignee `Bot`, asks for a task in `ENG`.
struct Office {
    shop: Scenario,
    linear: Linear,
}

impl Deref for Office {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.shop
    }
}

impl DerefMut for Office {
    fn deref_mut(&mut self) -> &mut Scenario {
        &mut self.shop
    }
}

impl Office {
    async fn start() -> Self {
        let linear = Linear::start().await;
        let tasks = "tasks = { label = 'agent', assignee = 'Bot@example.com', repos = { eng = 'Shop' } }";
        Self { shop: Scenario::with(&(linear.config() + tasks), &["--no-checks"]).await, linear }
    }

    fn world<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        change(&mut self.linear.lock().world)
    }

    fn file(&self, title: &str) -> Value {
        self.world(|world| {
            world.add_issue("ENG", json!({ "title": title, "description": "Private details" }))
        })
    }

    /// The name goes without `rivets_linear_`.
    async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.client.call(&format!("linear_{tool}"), arguments).await
    }

    async fn refused(&self, tool: &str, arguments: Value, code: &str) -> String {
        self.client.refused(&format!("linear_{tool}"), arguments, code).await
    }

    fn linked(&self, issue: &str) -> Value {
        json!({ "repoId": self.repo, "prompt": "Fix it", "clientRequestId": unique(), "linearIssue": { "id": issue } })
    }

    async fn linked_task(&self, issue: &str) -> TaskRef {
        self.client.call("create_task", self.linked(issue)).await.into()
    }

    async fn post(&self, org: &str, (body, signature): (String, String)) -> (u16, Value) {
        let request = self.client.http.post(format!("{}/webhooks/linear/{org}", self.rivetd.url));
        let request = request.header("Linear-Signature", signature).header("Linear-Delivery", unique());
        let response = request.body(body).send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    /// A delivery that must be accepted.
    async fn deliver(&self, delivery: &Value) -> Value {
        let (status, answer) = self.post("default", sign(delivery, WEBHOOK_SECRET, 0)).await;
        assert_eq!(status, 200, "{answer}");
        answer
    }

    /// Delivers every change so far, and returns the tasks that came of them.
    async fn deliver_all(&self) -> Vec<TaskRef> {
        let mut tasks = vec![];
        for delivery in self.linear.take_deliveries() {
            if let Some(id) = self.deliver(&delivery).await.get("created") {
                let mut task = self.client.call("get_task", json!({ "worktreeId": id })).await;
                task["chatId"] = task["chats"][0]["chatId"].clone();
                tasks.push(task.into());
            }
        }
        tasks
    }

    /// The bodies of all comments in Linear, once there are at least so many.
    async fn comments(&self, count: usize) -> Vec<String> {
        let all = async || Some(self.world(|world| world.all("Comment"))).filter(|all| all.len() >= count);
        column(&eventually(&format!("Linear has {count} comments"), all).await.into(), "body")
    }

    async fn count(&self, kind: &str) -> usize {
        self.rivetd.events().await.iter().filter(|event| event["type"] == kind).count()
    }

    async fn until_count(&self, kind: &str, count: usize) {
        let reached = async || (self.count(kind).await >= count).then_some(());
        eventually(&format!("the log has {count} of {kind}"), reached).await;
    }
}

fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().into()).collect()
}
