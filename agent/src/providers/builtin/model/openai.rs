//! OpenAI's chat completions, which Ollama, vLLM and llama.cpp also speak.

use serde_json::{Value, json};

use super::{Dialect, Draft, DraftCall, Message, Query, Stop, as_object, text};

pub struct OpenAi;

impl Dialect for OpenAi {
    fn body(&self, model: &str, query: &Query) -> Value {
        let mut messages = vec![json!({"role": "system", "content": query.system})];
        for next in query.messages.iter().map(message) {
            match messages.last_mut() {
                // Many local models' templates refuse two user messages in a row.
                Some(last) if last["role"] == "user" && next["role"] == "user" => {
                    last["content"] =
                        format!("{}\n\n{}", text(&last["content"]), text(&next["content"])).into();
                }
                _ => messages.push(next),
            }
        }
        let mut body = json!({"model": model, "stream": true, "stream_options": {"include_usage": true}, "messages": messages});
        if !query.tools.is_empty() {
            let functions = query.tools.iter().map(
                |tool| json!({"name": tool.name, "description": tool.description, "parameters": tool.schema}),
            );
            body["tools"] =
                functions.map(|function| json!({"type": "function", "function": function})).collect();
        }
        body
    }

    fn read(&self, event: &Value, draft: &mut Draft) {
        let choice = &event["choices"][0];
        draft.text += text(&choice["delta"]["content"]);
        draft.text += text(&choice["delta"]["refusal"]);
        if let Some(more) = choice["delta"]["reasoning_content"].as_str() {
            draft.reasoning.get_or_insert_default().push_str(more);
        }
        for part in choice["delta"]["tool_calls"].as_array().into_iter().flatten() {
            let (index, id) = (part["index"].as_u64(), text(&part["id"]));
            // Some servers give every call the same index, or none.
            let continued =
                draft.calls.iter().rposition(|call| call.index == index && (id.is_empty() || call.id == id));
            let position = continued.unwrap_or_else(|| {
                draft.calls.push(DraftCall { index, id: id.into(), ..DraftCall::default() });
                draft.calls.len() - 1
            });
            let call = &mut draft.calls[position];
            if call.name.is_empty() {
                call.name = text(&part["function"]["name"]).into();
            }
            call.arguments += text(&part["function"]["arguments"]);
            call.extra =
                part.get("extra_content").filter(|extra| !extra.is_null()).cloned().or(call.extra.take());
        }
        match text(&choice["finish_reason"]) {
            "" => {}
            "length" => draft.stop = Some(Stop::Length),
            "content_filter" | "error" => draft.stop = Some(Stop::Refused),
            _ => draft.stop = Some(Stop::Finished),
        }
        let usage = &event["usage"];
        draft.input_tokens = usage["prompt_tokens"].as_u64().unwrap_or(draft.input_tokens);
        draft.output_tokens = usage["completion_tokens"].as_u64().unwrap_or(draft.output_tokens);
    }
}

fn message(message: &Message) -> Value {
    match message {
        Message::User { text } => json!({"role": "user", "content": text}),
        Message::Result { id, ok, text } => {
            let mark = if *ok { "" } else { "Failed: " };
            json!({"role": "tool", "tool_call_id": id, "content": format!("{mark}{text}")})
        }
        Message::Assistant { text, calls, reasoning, .. } => {
            let calls = calls.iter().map(|call| {
                let function = json!({"name": call.name, "arguments": as_object(&call.input).to_string()});
                given(json!({"id": call.id, "type": "function", "function": function, "extra_content": call.extra}))
            });
            let calls = Some(Vec::from_iter(calls)).filter(|calls| !calls.is_empty());
            given(
                json!({"role": "assistant", "content": text, "reasoning_content": reasoning, "tool_calls": calls}),
            )
        }
    }
}

/// Without the fields that are null, which a server that does not know them would refuse.
fn given(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}
