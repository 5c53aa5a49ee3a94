//! One turn of an ACP session.

use std::collections::{HashMap, HashSet};
use std::pin::pin;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::calls::{self, Call};
use super::{Make, Program};
use crate::providers::jsonrpc::{Incoming, text};
use crate::providers::shared::context_usage;
use crate::{AgentEvent, Context, Conversation, Ending, Result, Steering, Usage};

pub struct Session {
    context: Context,
    program: Program,
    id: String,
    model: Option<String>,
    /// The project's instructions, until the first prompt takes them along.
    preface: String,
    /// The preface, until Gemini has kept a turn.
    briefing: String,
    /// The running turn began with a message that had failed.
    resent: bool,
    /// What opencode's session had used when the last turn ended.
    counted: Usage,
}

#[derive(Default)]
struct Turn {
    prompts: HashSet<u64>,
    calls: HashMap<String, watch::Sender<Call>>,
    context_usage: Option<AgentEvent>,
    failure: Option<Ending>,
    /// Whether the model has done anything, and whether the last thing was to speak.
    began: bool,
    answered: bool,
}

#[async_trait]
impl Conversation for Session {
    async fn turn(&mut self, text: String, steering: &Steering) -> Result<Ending> {
        let mut turn = Turn::default();
        self.prompt(&text, &mut turn);
        // The protocol has no steering, and Gemini takes a second prompt as a cancel: there it waits its turn.
        let joins = self.program.make == Make::Opencode;
        let mut cancelled = pin!(self.context.cancelled());
        let mut cancelling = false;
        while !turn.prompts.is_empty() {
            tokio::select! {
                biased;
                () = &mut cancelled, if !cancelling => {
                    cancelling = true;
                    self.program.peer.notify("session/cancel", json!({"sessionId": self.id}));
                }
                text = steering.next(), if joins => self.prompt(&text, &mut turn),
                incoming = self.program.peer.next() => self.take(incoming?, &mut turn).await,
            }
        }
        self.count_opencode().await?;
        if self.program.make == Make::Gemini {
            self.see_through_gemini(&mut turn, &text).await;
        }
        if let Some(event) = turn.context_usage {
            self.context.emit(event).await;
        }
        Ok(turn.failure.unwrap_or(Ending::Done))
    }
}

impl Session {
    pub(super) async fn new(
        context: Context,
        program: Program,
        id: String,
        model: Option<String>,
        preface: String,
    ) -> Result<Self> {
        let counted = match &program.opencode {
            Some(opencode) => opencode.total_usage(&id).await?,
            None => Usage::default(),
        };
        Ok(Self { context, program, id, model, briefing: preface.clone(), preface, resent: false, counted })
    }

    fn prompt(&mut self, message: &str, turn: &mut Turn) {
        // Agents obey such a message themselves, as one of their own commands, without asking anybody.
        let start = message.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let guard = if start.starts_with(['/', '$']) { "The user writes: " } else { "" };
        let text = format!("{}{guard}{message}", std::mem::take(&mut self.preface));
        let params = json!({"sessionId": self.id, "prompt": [{"type": "text", "text": text}]});
        turn.prompts.insert(self.program.peer.request("session/prompt", params));
    }

    /// Gemini calls a reply that broke down a turn's end, and forgets a prompt that failed or was cancelled.
    async fn see_through_gemini(&mut self, turn: &mut Turn, message: &str) {
        match turn.failure {
            None if !turn.began => turn.failure = Some(Ending::Error("the model gave no answer".into())),
            None if !turn.answered => self.context.info("The turn ended without an answer.").await,
            _ => {}
        }
        match turn.failure {
            None => self.briefing.clear(),
            Some(_) if !self.briefing.is_empty() => self.context.unheard().keep(&self.briefing),
            Some(_) => {}
        }
        let unheard = !turn.began && matches!(turn.failure, Some(Ending::Error(_)));
        // Only once, since the message itself may be what is refused.
        self.resent = unheard && !self.resent;
        if self.resent {
            self.context.unheard().keep(message.trim_start_matches(self.briefing.trim_end()));
        } else if unheard {
            self.context.info("The last two messages never reached the model, and are not sent again.").await;
        }
    }

    async fn take(&mut self, incoming: Incoming, turn: &mut Turn) {
        match incoming {
            Incoming::Reply { id, result } if turn.prompts.remove(&id) => {
                let ending =
                    result.map_or_else(|refusal| Some(Ending::Error(refusal)), |reply| self.stopped(&reply));
                turn.failure = turn.failure.take().or(ending);
            }
            Incoming::Request { id, method, mut params } if method == "session/request_permission" => {
                let call = self.follow(&params["toolCall"], true, turn).await;
                let Program { peer, make, opencode, uses_our_shell, .. } = &self.program;
                let gate = opencode.as_ref().map(|opencode| opencode.gate.clone());
                peer.answer(
                    id,
                    calls::decide(
                        self.context.clone(),
                        *make,
                        *uses_our_shell,
                        gate,
                        call,
                        params["options"].take(),
                    ),
                );
            }
            Incoming::Request { id, .. } => self.program.peer.refuse(id),
            Incoming::Notification { method, params }
                if method == "session/update" && params["sessionId"] == self.id =>
            {
                self.update(&params["update"], turn).await;
            }
            _ => {}
        }
    }

    async fn update(&mut self, update: &Value, turn: &mut Turn) {
        match text(&update["sessionUpdate"]) {
            "agent_message_chunk" => {
                (turn.began, turn.answered) = (true, true);
                self.context.text(text(&update["content"]["text"])).await;
            }
            "tool_call" | "tool_call_update" => {
                (turn.began, turn.answered) = (true, false);
                let call = self.follow(update, false, turn).await;
                if let status @ ("completed" | "failed") = text(&update["status"]) {
                    let id = text(&update["toolCallId"]);
                    turn.calls.remove(id);
                    // Agents report a command that the cancel killed as completed.
                    let result =
                        call.borrow().result(id, status == "completed" && !self.context.is_cancelled());
                    self.context.emit(result).await;
                }
            }
            "usage_update" => {
                let fill = update["used"].as_u64().zip(update["size"].as_u64());
                turn.context_usage = fill.map(|(used, size)| context_usage(used, size));
            }
            _ => {}
        }
    }

    /// Notes news of a call, and passes the call on once it is known what it is.
    async fn follow(&mut self, news: &Value, asking: bool, turn: &mut Turn) -> watch::Sender<Call> {
        let (id, make) = (text(&news["toolCallId"]), self.program.make);
        let call = turn.calls.entry(id.into()).or_default().clone();
        let mut event = None;
        call.send_modify(|call| {
            call.learn(news, self.context.options());
            if (call.described || asking && make != Make::Opencode)
                && !std::mem::replace(&mut call.announced, true)
            {
                event = Some(call.as_event(id, make));
            }
        });
        if let Some(event) = event {
            self.context.emit(event).await;
        }
        call
    }

    /// Counts a prompt's reply, and says how it ended unless it ended well.
    fn stopped(&self, reply: &Value) -> Option<Ending> {
        if self.program.opencode.is_none() {
            let tokens = |field: &str| reply["usage"][field].as_u64().unwrap_or(0);
            let (input_tokens, output_tokens) =
                (tokens("inputTokens"), tokens("outputTokens").saturating_add(tokens("thoughtTokens")));
            self.context.add_usage(Usage {
                input_tokens,
                output_tokens,
                model: self.model.clone(),
                ..Usage::default()
            });
        }
        match text(&reply["stopReason"]) {
            "end_turn" => None,
            "cancelled" => Some(Ending::Cancelled),
            "max_tokens" => Some(Ending::Limit("the model reached its limit of tokens".into())),
            "max_turn_requests" => Some(Ending::Limit("the agent reached its limit of model calls".into())),
            other => Some(Ending::Error(format!("the agent stopped: {other}"))),
        }
    }

    async fn count_opencode(&mut self) -> Result<()> {
        let Some(opencode) = &self.program.opencode else { return Ok(()) };
        let total = opencode.total_usage(&self.id).await?;
        let before = std::mem::replace(&mut self.counted, total.clone());
        self.context.add_usage(Usage {
            input_tokens: total.input_tokens.saturating_sub(before.input_tokens),
            output_tokens: total.output_tokens.saturating_sub(before.output_tokens),
            cost_usd: total
                .cost_usd
                .map(|cost| cost - before.cost_usd.unwrap_or(0.0))
                .filter(|&cost| cost > 0.0),
            model: self.model.clone(),
            ..Usage::default()
        });
        Ok(())
    }
}
