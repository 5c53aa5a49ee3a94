//! Any program that speaks the lines of RPC mode on its standard input and output.

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::json;

use crate::process::{self, Process};
use crate::{
    Action, AgentEvent, Context, Conversation, Ending, Options, Outcome, Provider, Readiness, Request,
    Result, Steering, Verdict,
};

pub struct Rpc;

#[async_trait]
impl Provider for Rpc {
    async fn probe(&self, options: &Options) -> Readiness {
        match process::locate(options) {
            Ok(_) => Readiness::Ready { version: None },
            Err(error) => Readiness::NotInstalled(error.to_string()),
        }
    }

    async fn start(&self, context: Context) -> Result<Box<dyn Conversation>> {
        // The lines have no place for a model, or for where to keep a conversation.
        let options = context.options();
        let state_dir = options.state_dir.as_ref().and_then(|dir| dir.to_str());
        let env = [("AGENT_MODEL", options.model.as_deref()), ("AGENT_STATE_DIR", state_dir)];
        let env: Vec<_> = env.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let mut process = context.spawn(&[], &env)?;
        loop {
            match process.next().await? {
                AgentEvent::Ready { .. } => return Ok(Box::new(Program { context, process })),
                event @ (AgentEvent::Info { .. } | AgentEvent::Error { .. }) => context.emit(event).await,
                _ => {}
            }
        }
    }
}

struct Program {
    context: Context,
    process: Process,
}

#[async_trait]
impl Conversation for Program {
    // Nothing says whether a program would join a second message to its turn, so each gets a turn of its own.
    async fn turn(&mut self, text: String, _: &Steering) -> Result<Ending> {
        let Self { context, process } = self;
        process.send(&Request::from(text));
        let mut asked = FuturesUnordered::new();
        let mut cancelled = std::pin::pin!(context.cancelled());
        let mut interrupted = false;
        let mut ending = None;
        let mut last_error = None;
        loop {
            let event = tokio::select! {
                biased;
                () = &mut cancelled, if !interrupted => {
                    interrupted = true;
                    process.send(&Request::Cancel);
                    continue;
                }
                Some((id, verdict)) = asked.next() => {
                    process.send(&json!({"type": "permission", "id": id, "allow": verdict == Verdict::Allow}));
                    continue;
                }
                event = process.next() => match event {
                    Ok(event) => event,
                    Err(error) => return ending.ok_or(error),
                },
            };
            match event {
                AgentEvent::AskUser(prompt) => {
                    let verdict =
                        context.permit(prompt.command.map_or(Action::Other(prompt.text), Action::Command));
                    asked.push(async move { (prompt.id, verdict.await) });
                }
                AgentEvent::TurnOutcome(turn) => {
                    context.add_usage(turn.usage);
                    let said = Some(turn.message).filter(|message| !message.is_empty());
                    ending = Some(match turn.outcome {
                        Outcome::Done => Ending::Done,
                        Outcome::Cancelled => Ending::Cancelled,
                        Outcome::Limit => Ending::Limit(said.unwrap_or_default()),
                        Outcome::Error => {
                            Ending::Error(said.or(last_error.take()).unwrap_or("the turn failed".into()))
                        }
                    });
                }
                AgentEvent::TurnEnded => {
                    let unexplained =
                        || Ending::Error(last_error.unwrap_or("the turn ended without an outcome".into()));
                    return Ok(ending.unwrap_or_else(unexplained));
                }
                // A program that does not know `cancel` complains of it.
                AgentEvent::Error { .. } if interrupted => {}
                AgentEvent::Error { ref text } => {
                    last_error = Some(text.clone());
                    context.emit(event).await;
                }
                AgentEvent::Info { .. }
                | AgentEvent::TextDelta { .. }
                | AgentEvent::ContextUsage { .. }
                | AgentEvent::ToolCall { .. }
                | AgentEvent::ToolResult { .. } => context.emit(event).await,
                _ => {}
            }
        }
    }
}
