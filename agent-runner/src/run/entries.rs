//! How an agent's events read in the transcript.

use agent::{AgentEvent, TurnOutcome};
use domain::{
    bus::End,
    task::{Ending, Outcome, Usage},
    transcript::Kind,
};
use serde_json::Value;

use crate::text::condense;

const TOOL_BYTES: usize = 1000;
const NOTE_BYTES: usize = 4000;

/// The entry for an event that is neither streamed text nor part of a prompt, if it has one.
pub fn of(event: &AgentEvent) -> Option<(Kind, String)> {
    Some(match event {
        AgentEvent::Info { text } => (Kind::Info, condense(text, NOTE_BYTES)),
        AgentEvent::Error { text } => (Kind::Error, condense(text, NOTE_BYTES)),
        AgentEvent::ToolCall { name, input, .. } => {
            (Kind::Tool, condense(&format!("{name} {}", gist(input)), TOOL_BYTES))
        }
        AgentEvent::ToolResult { ok: true, text, .. } if text.trim().is_empty() => return None,
        AgentEvent::ToolResult { ok, text, .. } => {
            let failed = if *ok { "" } else { "failed: " };
            (Kind::Tool, format!("→ {failed}{}", condense(text, TOOL_BYTES)))
        }
        _ => return None,
    })
}

/// The argument that says what a call is about. What an edit wrote is in the diff.
fn gist(input: &Value) -> String {
    let telling = ["command", "cmd", "file_path", "filePath", "pattern", "path", "url"];
    match telling.iter().find_map(|key| input.get(key)).unwrap_or(input) {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn end(turn: TurnOutcome) -> End {
    let agent::Usage { input_tokens, output_tokens, cost_usd, model, tool_calls } = turn.usage;
    End {
        outcome: match turn.outcome {
            agent::Outcome::Done => Outcome::Done,
            agent::Outcome::Limit => Outcome::Limit,
            agent::Outcome::Cancelled => Outcome::Cancelled,
            agent::Outcome::Error => Outcome::Failed,
        },
        consumed: turn.last_message.and_then(|id| id.parse().ok()),
        usage: Usage {
            input_tokens,
            output_tokens,
            tool_calls,
            cost_micros: cost_usd.map(|usd| (usd * 1e6).round() as u64),
        },
        checkpoint: None,
        text: Ending {
            reason: Some(condense(&turn.message, NOTE_BYTES)).filter(|reason| !reason.is_empty()),
            model: model.map(|model| model[..model.floor_char_boundary(200)].into()),
        },
    }
}
