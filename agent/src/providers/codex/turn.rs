//! One of our turns on a Codex thread.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::pin::pin;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::home::Home;
use super::items;
use crate::providers::jsonrpc::{Incoming, Peer, explain, text};
use crate::providers::shared::context_usage;
use crate::{Action, AgentEvent, Context, Conversation, Ending, Result, Steering, Usage, Verdict};

pub struct Thread {
    context: Context,
    peer: Peer,
    id: String,
    model: Option<String>,
    /// The thread's tokens so far. Codex may report the same model call more than once.
    total: Value,
    _home: Home,
}

/// A steering message that comes too late starts another of Codex's turns, so ours may span several.
#[derive(Default)]
struct Turn {
    /// Messages that Codex has yet to place in a turn.
    unplaced: HashSet<u64>,
    /// Codex's turns, and whether each still runs.
    running: HashMap<String, bool>,
    interrupted: HashSet<String>,
    /// The open tool items, with the paths that each changes.
    tools: HashMap<String, Vec<PathBuf>>,
    /// The messages whose text came in pieces.
    streamed: HashSet<String>,
    /// Whether a message was the last thing passed on, so that the next must be set apart.
    mid_text: bool,
    context_usage: Option<AgentEvent>,
    failure: Option<Ending>,
}

#[async_trait]
impl Conversation for Thread {
    async fn turn(&mut self, text: String, steering: &Steering) -> Result<Ending> {
        let mut turn = Turn::default();
        self.say(text, &mut turn);
        let mut cancelled = pin!(self.context.cancelled());
        let mut cancelling = false;
        while !turn.unplaced.is_empty() || turn.running.values().any(|&running| running) {
            tokio::select! {
                biased;
                () = &mut cancelled, if !cancelling => cancelling = true,
                text = steering.next() => self.say(text, &mut turn),
                incoming = self.peer.next() => self.take(incoming?, &mut turn).await,
            }
            for (id, &running) in &turn.running {
                if cancelling && running && turn.interrupted.insert(id.clone()) {
                    self.peer.request("turn/interrupt", json!({"threadId": self.id, "turnId": id}));
                }
            }
        }
        // Commands outlive their turn, even an interrupted one, unless Codex is told to end them.
        if !turn.tools.is_empty() {
            self.peer.request("thread/backgroundTerminals/clean", json!({"threadId": self.id}));
        }
        if let Some(event) = turn.context_usage {
            self.context.emit(event).await;
        }
        Ok(turn.failure.unwrap_or(Ending::Done))
    }
}

impl Thread {
    pub fn new(context: Context, peer: Peer, id: String, model: Option<String>, home: Home) -> Self {
        Self { context, peer, id, model, total: Value::Null, _home: home }
    }

    /// `turn/start` joins a running turn, and unlike `turn/steer` cannot come too late.
    fn say(&mut self, text: String, turn: &mut Turn) {
        let input = json!([{"type": "text", "text": text}]);
        turn.unplaced.insert(self.peer.request("turn/start", json!({"threadId": self.id, "input": input})));
    }

    async fn take(&mut self, incoming: Incoming, turn: &mut Turn) {
        match incoming {
            Incoming::Reply { id, result } if turn.unplaced.remove(&id) => match result {
                Ok(placed) => _ = turn.running.entry(text(&placed["turn"]["id"]).into()).or_insert(true),
                Err(refusal) => turn.failure = Some(Ending::Error(refusal)),
            },
            Incoming::Request { id, method, params } => self.question(id, &method, &params, turn),
            Incoming::Notification { method, params } if params["threadId"] == self.id => {
                self.news(&method, &params, turn).await;
            }
            _ => {}
        }
    }

    fn question(&self, id: Value, method: &str, params: &Value, turn: &Turn) {
        let (field, action) = match method {
            "item/commandExecution/requestApproval" => {
                ("decision", items::command_action(params, self.context.options()))
            }
            "item/fileChange/requestApproval" => {
                let mut paths = turn.tools.get(text(&params["itemId"])).cloned().unwrap_or_default();
                paths.extend(params["grantRoot"].as_str().map(PathBuf::from));
                ("decision", Action::Write(paths))
            }
            "mcpServer/elicitation/request" => (
                "action",
                Action::Other(format!("{}: {}", text(&params["serverName"]), text(&params["message"]))),
            ),
            _ => return self.peer.refuse(id),
        };
        let verdict = self.context.permit(action);
        self.peer.answer(id, async move {
            let word = if verdict.await == Verdict::Allow { "accept" } else { "decline" };
            json!({field: word, "content": {}})
        });
    }

    async fn news(&mut self, method: &str, params: &Value, turn: &mut Turn) {
        let turn_id = text(&params["turn"]["id"]).to_owned();
        // A resumed thread repeats its last usage, and a cancelled command reports after its turn.
        let ours = turn.running.contains_key(text(&params["turnId"]));
        let context = &self.context;
        match method {
            "turn/started" => _ = turn.running.entry(turn_id).or_insert(true),
            "turn/completed" => {
                turn.running.insert(turn_id, false);
                match text(&params["turn"]["status"]) {
                    "completed" => {}
                    "interrupted" => turn.failure = Some(Ending::Cancelled),
                    _ => turn.failure = Some(Ending::Error(explain(&params["turn"]["error"]))),
                }
            }
            "thread/tokenUsage/updated" => {
                let usage = &params["tokenUsage"];
                if std::mem::replace(&mut self.total, usage["total"].clone()) != self.total && ours {
                    self.count(usage, turn);
                }
            }
            _ if !ours => {}
            "item/agentMessage/delta" => {
                let first = turn.streamed.insert(text(&params["itemId"]).into());
                turn.speak(text(&params["delta"]), first, context).await;
            }
            "item/started" => turn.begin(&params["item"], context).await,
            "item/completed" => turn.finish(&params["item"], context).await,
            "error" if params["willRetry"] == true => context.info(explain(&params["error"])).await,
            "model/rerouted" => context.info(format!("OpenAI answered with {}", params["toModel"])).await,
            _ => {}
        }
    }

    fn count(&self, usage: &Value, turn: &mut Turn) {
        let last = |field: &str| usage["last"][field].as_u64().unwrap_or(0);
        self.context.add_usage(Usage {
            input_tokens: last("inputTokens"),
            output_tokens: last("outputTokens"),
            model: self.model.clone(),
            ..Usage::default()
        });
        turn.context_usage =
            usage["modelContextWindow"].as_u64().map(|size| context_usage(last("totalTokens"), size));
    }
}

impl Turn {
    async fn begin(&mut self, item: &Value, context: &Context) {
        if let Some(call) = items::call(item, context.options())
            && self.tools.insert(text(&item["id"]).into(), items::changed_paths(item)).is_none()
        {
            self.mid_text = false;
            context.emit(call).await;
        }
    }

    async fn finish(&mut self, item: &Value, context: &Context) {
        let id = text(&item["id"]);
        if self.tools.remove(id).is_some() {
            context.emit(items::result(item)).await;
        } else if item["type"] == "agentMessage" && !self.streamed.contains(id) {
            self.speak(text(&item["text"]), true, context).await;
        }
    }

    async fn speak(&mut self, words: &str, first: bool, context: &Context) {
        let gap = if std::mem::replace(&mut self.mid_text, true) && first { "\n\n" } else { "" };
        context.text(format!("{gap}{words}")).await;
    }
}
