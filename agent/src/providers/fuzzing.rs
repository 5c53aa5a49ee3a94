//! Every provider's reading of its lines, without a process behind it.

use serde_json::Value;

use super::acp::{Make, calls::Call};
use super::builtin::model;
use super::claude::turn as claude;
use super::codex::items as codex;
use super::jsonrpc::{explain, text};
use crate::{AgentEvent, Options, Usage};

/// Offers each line to each provider.
pub fn events(lines: &[Value], options: &Options) -> Vec<AgentEvent> {
    let (mut events, mut call, mut usage) = (vec![], Call::default(), Usage::default());
    for line in lines {
        usage.add(claude::usage(line));
        events.extend(claude::tool_event(line));
        events.extend(codex::call(line, options));
        events.push(codex::result(line));
        events.extend([claude::failure(line), explain(line)].map(|text| AgentEvent::Error { text }));
        let mut actions = vec![
            claude::action(text(&line["name"]), &line["input"]),
            codex::command_action(line, options),
            crate::Action::Write(codex::changed_paths(line)),
        ];
        call.learn(line, options);
        for make in [Make::Opencode, Make::Gemini, Make::Unknown] {
            events.push(call.as_event("call", make));
            actions.push(call.action(make, true, options));
        }
        events.extend(actions.iter().map(|action| AgentEvent::Info { text: action.question() }));
    }
    events.push(call.result("call", true));
    for (text, calls) in model::read_in_each_dialect(lines) {
        events.push(AgentEvent::TextDelta { text });
        for call in calls {
            assert!(!call.id.is_empty(), "a result could not name this call");
            events.push(AgentEvent::ToolCall { id: call.id, name: call.name, input: call.input });
        }
    }
    events
}
