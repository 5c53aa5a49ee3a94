//! Running one turn, and summing it up.

use serde::Serialize;
use serde_json::Value;

use crate::{Agent, AgentEvent, Options, Outcome, Request, Result, Usage, providers, wire};

/// One turn from message to outcome.
#[derive(Clone, Debug)]
pub struct Report {
    pub outcome: Outcome,
    /// Why, unless the outcome is `done`.
    pub message: String,
    /// All that the model said. Text on either side of a tool call is set apart by a blank line.
    pub answer: String,
    pub tool_calls: Vec<ToolUse>,
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
pub struct ToolUse {
    pub id: String,
    pub name: String,
    pub input: Value,
}

impl Report {
    /// A turn that never produced a result.
    pub fn failed(why: impl std::fmt::Display) -> Self {
        let (answer, tool_calls, usage) = Default::default();
        Self { outcome: Outcome::Error, message: why.to_string(), answer, tool_calls, usage }
    }
}

impl Agent {
    /// Sends a message, and shows `watch` every event until the turn that consumed it has ended.
    pub async fn turn(&mut self, text: &str, mut watch: impl FnMut(&AgentEvent)) -> Report {
        let id = wire::new_message_id();
        let blank = || Report::failed("the session ended before the turn did");
        let mut report = blank();
        // If the agent is gone its events end, which is reported below.
        let _ = self.input.send(Request::UserMessage { text: text.into(), id: Some(id.clone()) }).await;

        // A session has other clients too. These are this message and the ones after it.
        let mut since = Vec::new();
        let (mut answered, mut interrupted) = (false, false);
        while let Some(event) = self.events.recv().await {
            watch(&event);
            match event {
                AgentEvent::MessageAccepted { id: accepted, .. } if accepted == id || !since.is_empty() => {
                    since.push(accepted);
                }
                _ if since.is_empty() => {}
                AgentEvent::TextDelta { text } => {
                    if std::mem::take(&mut interrupted) && !report.answer.is_empty() {
                        report.answer.truncate(report.answer.trim_end().len());
                        report.answer += "\n\n";
                    }
                    report.answer += &text;
                }
                AgentEvent::ToolCall { id, name, input } => {
                    interrupted = true;
                    report.tool_calls.push(ToolUse { id, name, input });
                }
                AgentEvent::TurnOutcome(turn)
                    if turn.last_message.as_ref().is_some_and(|id| since.contains(id)) =>
                {
                    (report.outcome, report.message, report.usage) = (turn.outcome, turn.message, turn.usage);
                    answered = true;
                }
                AgentEvent::TurnEnded if answered => break,
                AgentEvent::TurnEnded => report = blank(),
                _ => {}
            }
        }
        report
    }

    /// Lets the agent finish, and returns once its processes are gone.
    pub async fn close(self) {
        let Self { input, mut events } = self;
        drop(input);
        while events.recv().await.is_some() {}
    }
}

/// Runs one turn without tools, in an empty directory in place of `options.cwd`, and leaves no transcript.
pub async fn one_shot(options: Options, prompt: &str) -> Result<Report> {
    let empty = tempfile::tempdir()?;
    let options = Options {
        cwd: empty.path().into(),
        tools: false,
        attended: false,
        state_dir: None,
        resume: None,
        offspring: None,
        ..options
    };
    let mut agent = Agent::spawn(options.clone());
    // A caller that gives up must not leave the turn running.
    struct ShutDown(tokio::sync::mpsc::Sender<Request>);
    impl Drop for ShutDown {
        fn drop(&mut self) {
            let _ = self.0.try_send(Request::Shutdown);
        }
    }
    let guard = ShutDown(agent.input.clone());

    let mut kept = None;
    let report = agent.turn(prompt, |event| {
        if let AgentEvent::Resumable { state, .. } = event {
            kept = Some(state.clone());
        }
    });
    let report = report.await;
    drop(guard);
    agent.close().await;
    if let Some(state) = kept
        && let Err(error) = providers::of(options.kind).forget(&options, &state).await
    {
        tracing::warn!(%error, "the provider's transcript of a single turn was not deleted");
    }
    Ok(report)
}
