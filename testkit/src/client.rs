//! An MCP client that shows what is on the wire.

use serde_json::{Value, json};

use crate::{PATIENCE, eventually};

#[derive(Clone)]
pub struct Client {
    /// Of the MCP endpoint.
    pub url: String,
    pub token: String,
    pub http: reqwest::Client,
}

/// A task and its first conversation.
#[derive(Clone, Debug)]
pub struct TaskRef {
    pub id: String,
    pub chat: String,
    pub branch: String,
}

impl From<Value> for TaskRef {
    fn from(created: Value) -> Self {
        let [id, chat, branch] =
            ["worktreeId", "chatId", "branch"].map(|field| created[field].as_str().unwrap().into());
        Self { id, chat, branch }
    }
}

/// A new `clientRequestId` or `operationId`.
pub fn unique() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl Client {
    pub fn new(server_url: &str, token: &str) -> Self {
        let http =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Self { url: format!("{server_url}/api/mcp"), token: token.into(), http }
    }

    /// A JSON-RPC request, ready to be changed or sent.
    pub fn request(&self, method: &str, params: Value) -> reqwest::RequestBuilder {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        self.http.post(&self.url).bearer_auth(&self.token).json(&body)
    }

    /// The whole JSON-RPC reply, which must come with status 200.
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        let response = self.request(method, params).send().await.unwrap();
        let (status, body) = (response.status(), response.text().await.unwrap());
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    pub async fn tool_names(&self) -> Vec<String> {
        let listed = self.rpc("tools/list", json!({})).await;
        listed["result"]["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().into())
            .collect()
    }

    /// A tool's result or its `{code, message, hint}`. The name goes without `rivets_`.
    pub async fn try_call(&self, tool: &str, arguments: Value) -> Result<Value, Value> {
        let reply =
            self.rpc("tools/call", json!({ "name": format!("rivets_{tool}"), "arguments": arguments })).await;
        let result = &reply["result"];
        let text = result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("{tool}: {reply}"));
        assert!(text.len() <= 60_000, "{tool} returned {} bytes", text.len());
        let object: Value = serde_json::from_str(text).unwrap();
        let failed = result["isError"] == true;
        assert_eq!(result.get("structuredContent"), (!failed).then_some(&object));
        if failed { Err(object) } else { Ok(object) }
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.try_call(tool, arguments).await.unwrap_or_else(|failure| panic!("{tool} failed: {failure}"))
    }

    /// Calls a tool that must fail with `code`, and returns the message.
    pub async fn refused(&self, tool: &str, arguments: Value, code: &str) -> String {
        let failure = self
            .try_call(tool, arguments)
            .await
            .map(|result| panic!("{tool} succeeded: {result}"))
            .unwrap_err();
        assert_eq!(failure["code"], code, "{tool}: {failure}");
        failure["message"].as_str().unwrap().into()
    }

    pub async fn create_task(&self, repo: &str, prompt: &str) -> TaskRef {
        self.call("create_task", json!({ "repoId": repo, "prompt": prompt, "clientRequestId": unique() }))
            .await
            .into()
    }

    pub async fn send(&self, task: &TaskRef, text: &str) -> Value {
        self.call("send_message", json!({ "chatId": task.chat, "text": text })).await
    }

    pub async fn task(&self, task: &TaskRef) -> Value {
        self.call("get_task", json!({ "worktreeId": task.id })).await
    }

    /// Waits for a status, and returns the task. Any other final status fails at once.
    pub async fn until(&self, task: &TaskRef, status: &str) -> Value {
        eventually(&format!("the task is {status}"), async || {
            let now = self.task(task).await;
            if now["status"] != status
                && ["done", "limit", "failed", "cancelled"].iter().any(|end| now["status"] == *end)
            {
                panic!("the task never was {status}: {now:#}\n{:#?}", self.transcript(task).await);
            }
            (now["status"] == status).then_some(now)
        })
        .await
    }

    /// Every entry so far.
    pub async fn transcript(&self, task: &TaskRef) -> Vec<Value> {
        let mut entries: Vec<Value> = vec![];
        loop {
            let arguments = json!({ "worktreeId": task.id, "afterSeq": entries.len(), "limit": 500 });
            let page = self.call("get_task_output", arguments).await;
            entries.extend(page["entries"].as_array().unwrap().iter().cloned());
            assert_eq!(page["lastSeq"], entries.len(), "seq has no gaps");
            if page["hasMore"] == false {
                return entries;
            }
        }
    }

    /// The text of all entries of one kind, run together.
    pub async fn text(&self, task: &TaskRef, kind: &str) -> String {
        let entries = self.transcript(task).await;
        entries
            .iter()
            .filter(|entry| entry["kind"] == kind)
            .map(|entry| entry["text"].as_str().unwrap())
            .collect()
    }

    pub async fn until_said(&self, task: &TaskRef, words: &str) {
        let said = async || self.text(task, "assistant").await.contains(words).then_some(());
        eventually(&format!("the agent says {words:?}"), said).await;
    }
}
