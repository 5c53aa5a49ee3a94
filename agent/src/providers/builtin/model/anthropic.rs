//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{Dialect, Draft, DraftCall, Message, Query, Stop, as_object, text};

const MAX_OUTPUT_TOKENS: u64 = 32_000;

pub struct Anthropic;

impl Dialect for Anthropic {
    fn body(&self, model: &str, query: &Query) -> Value {
        let is_reply = |message: &Message| matches!(message, Message::Assistant { .. });
        let mut messages: Vec<Value> = query
            .messages
            .chunk_by(|a, b| is_reply(a) == is_reply(b))
            .map(|run| {
                let content: Vec<Value> = run.iter().flat_map(blocks).collect();
                json!({"role": if is_reply(&run[0]) { "assistant" } else { "user" }, "content": content})
            })
            .collect();
        // Each step repeats the one before, which the cache makes ten times cheaper.
        if let Some(last) =
            messages.last_mut().and_then(|message| message["content"].as_array_mut()?.last_mut())
        {
            last["cache_control"] = json!({"type": "ephemeral"});
        }
        let mut body = json!({
            "model": model, "stream": true, "max_tokens": (query.window / 5).clamp(1024, MAX_OUTPUT_TOKENS),
            "system": query.system, "messages": messages,
        });
        if !query.tools.is_empty() {
            let tools = query.tools.iter();
            body["tools"] = tools
                .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}))
                .collect();
        }
        body
    }

    fn read(&self, event: &Value, draft: &mut Draft) {
        let (block, delta) = (&event["content_block"], &event["delta"]);
        match (text(&event["type"]), text(&block["type"]), text(&delta["type"])) {
            ("message_start", ..) => count(&event["message"]["usage"], draft),
            (_, "text", _) => draft.text += text(&block["text"]),
            (_, "tool_use", _) => draft.calls.push(DraftCall {
                id: text(&block["id"]).into(),
                name: text(&block["name"]).into(),
                ..DraftCall::default()
            }),
            (_, "thinking" | "redacted_thinking", _) => draft.thinking.push(block.clone()),
            (.., "text_delta") => draft.text += text(&delta["text"]),
            (.., "input_json_delta") => {
                if let Some(call) = draft.calls.last_mut() {
                    call.arguments += text(&delta["partial_json"]);
                }
            }
            (.., kind @ ("thinking_delta" | "signature_delta")) => {
                let field = kind.trim_end_matches("_delta");
                match draft.thinking.last_mut().map(|block| &mut block[field]) {
                    Some(Value::String(so_far)) => *so_far += text(&delta[field]),
                    Some(empty) => *empty = delta[field].clone(),
                    None => {}
                }
            }
            ("message_delta", ..) => {
                count(&event["usage"], draft);
                draft.stop = delta["stop_reason"].as_str().map(|reason| match reason {
                    "max_tokens" | "model_context_window_exceeded" => Stop::Length,
                    "refusal" => Stop::Refused,
                    _ => Stop::Finished,
                });
            }
            _ => {}
        }
    }
}

fn blocks(message: &Message) -> Vec<Value> {
    // Another vendor's ids, from before a change of model, may hold characters that this one refuses.
    let plain = |id: &str| id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    match message {
        Message::User { text } => vec![json!({"type": "text", "text": text})],
        Message::Result { id, ok, text } => {
            vec![json!({"type": "tool_result", "tool_use_id": plain(id), "is_error": !ok, "content": text})]
        }
        Message::Assistant { text, calls, thinking, .. } => {
            let text = (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
            let calls = calls.iter().map(
                |call| json!({"type": "tool_use", "id": plain(&call.id), "name": call.name, "input": as_object(&call.input)}),
            );
            thinking.iter().cloned().chain(text).chain(calls).collect()
        }
    }
}

/// Counts are running totals, and a later event may leave some out.
fn count(usage: &Value, draft: &mut Draft) {
    let inputs = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let input = inputs.iter().filter_map(|field| usage[field].as_u64()).fold(0, u64::saturating_add);
    draft.input_tokens = draft.input_tokens.max(input);
    draft.output_tokens = draft.output_tokens.max(usage["output_tokens"].as_u64().unwrap_or(0));
}
