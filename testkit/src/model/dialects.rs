//! A reply in each vendor's wire format.

use serde_json::{Value, json};

use super::steps::Reply;
use super::{INPUT_TOKENS, OUTPUT_TOKENS, Request};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Anthropic,
    Responses,
    ChatCompletions,
    Gemini,
}

impl Dialect {
    pub fn of(path: &str) -> Option<Self> {
        match path.rsplit(['/', ':']).next()? {
            "messages" => Some(Self::Anthropic),
            "responses" => Some(Self::Responses),
            "completions" => Some(Self::ChatCompletions),
            "streamGenerateContent" | "generateContent" => Some(Self::Gemini),
            _ => None,
        }
    }

    /// The reply as one object, if the request did not ask for a stream.
    pub fn whole(self, request: &Request, reply: &Reply) -> Option<Value> {
        match self {
            Self::Anthropic if request.body["stream"] != true => {
                let (block, stop_reason) = anthropic_block(reply);
                Some(anthropic_message(request, json!([block]), json!(stop_reason), OUTPUT_TOKENS))
            }
            Self::Gemini if request.path.ends_with(":generateContent") => gemini(reply).pop(),
            _ => None,
        }
    }

    /// The reply as server-sent events.
    pub fn stream(self, request: &Request, reply: &Reply) -> Vec<String> {
        let events = match self {
            Self::Anthropic => anthropic(request, reply),
            Self::Responses => responses(reply),
            Self::ChatCompletions => chat_completions(request, reply),
            Self::Gemini => gemini(reply),
        };
        let frame = |event: Value| match event["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        let done = (self == Self::ChatCompletions).then(|| "data: [DONE]\n\n".to_owned());
        events.into_iter().map(frame).chain(done).collect()
    }

    /// A stream that stops after its first word.
    pub fn unfinished(self, request: &Request) -> String {
        let reply = Reply::Text("Thinking".into());
        if self == Self::Gemini {
            let content = json!({"role": "model", "parts": [{"text": "Thinking"}]});
            return format!("data: {}\n\n", json!({"candidates": [{"content": content}]}));
        }
        let events = self.stream(request, &reply);
        let word = events.iter().position(|event| event.contains("Thinking")).unwrap_or_default();
        events[..=word].concat()
    }
}

/// Two pieces where there is room, so that clients have to join them.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len().div_ceil(2).max(8)));
    [first, second].into_iter().filter(|piece| !piece.is_empty())
}

fn fresh_id(prefix: &str) -> String {
    format!("{prefix}_{:016x}", rand::random::<u64>())
}

fn anthropic_block(reply: &Reply) -> (Value, &'static str) {
    match reply {
        Reply::Text(text) => (json!({"type": "text", "text": text}), "end_turn"),
        Reply::Call { id, name, input } => {
            (json!({"type": "tool_use", "id": id, "name": name, "input": input}), "tool_use")
        }
    }
}

fn anthropic_message(request: &Request, content: Value, stop_reason: Value, output_tokens: u64) -> Value {
    json!({
        "id": fresh_id("msg"), "type": "message", "role": "assistant", "model": request.body["model"],
        "content": content, "stop_reason": stop_reason,
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": output_tokens},
    })
}

fn anthropic(request: &Request, reply: &Reply) -> Vec<Value> {
    let (mut block, stop_reason) = anthropic_block(reply);
    let deltas: Vec<Value> = match reply {
        Reply::Text(text) => {
            block["text"] = json!("");
            pieces(text).map(|text| json!({"type": "text_delta", "text": text})).collect()
        }
        Reply::Call { input, .. } => {
            block["input"] = json!({});
            let input = input.to_string();
            pieces(&input).map(|part| json!({"type": "input_json_delta", "partial_json": part})).collect()
        }
    };
    let mut events = vec![
        json!({"type": "message_start", "message": anthropic_message(request, json!([]), Value::Null, 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
    ];
    events.extend(
        deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": 0, "delta": delta})),
    );
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        json!({"type": "message_stop"}),
    ]);
    events
}

fn responses(reply: &Reply) -> Vec<Value> {
    let id = fresh_id("resp");
    let mut events = vec![json!({"type": "response.created", "response": {"id": id}})];
    let item = match reply {
        Reply::Text(text) => {
            let mut item =
                json!({"type": "message", "role": "assistant", "id": fresh_id("msg"), "content": []});
            events.push(json!({"type": "response.output_item.added", "item": item}));
            events.extend(
                pieces(text).map(|delta| json!({"type": "response.output_text.delta", "delta": delta})),
            );
            item["content"] = json!([{"type": "output_text", "text": text}]);
            item
        }
        Reply::Call { id, name, input: Value::String(input) } => {
            json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input})
        }
        Reply::Call { id, name, input } => {
            let mut item =
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()});
            if let Some((namespace, name)) = name.rsplit_once("__") {
                item["namespace"] = json!(namespace);
                item["name"] = json!(name);
            }
            item
        }
    };
    let usage = json!({
        "input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    events.push(json!({"type": "response.output_item.done", "item": item}));
    events.push(json!({"type": "response.completed", "response": {"id": id, "usage": usage}}));
    events
}

fn chat_completions(request: &Request, reply: &Reply) -> Vec<Value> {
    let id = fresh_id("chatcmpl");
    let chunk = |choices: Value| json!({"id": id, "object": "chat.completion.chunk", "model": request.body["model"], "choices": choices});
    let (deltas, finish_reason): (Vec<Value>, _) = match reply {
        Reply::Text(text) => {
            (pieces(text).map(|text| json!({"role": "assistant", "content": text})).collect(), "stop")
        }
        Reply::Call { id, name, input } => {
            let input = input.to_string();
            let opening = json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": ""}});
            let arguments = pieces(&input).map(|part| json!({"index": 0, "function": {"arguments": part}}));
            let calls = std::iter::once(opening).chain(arguments);
            (calls.map(|call| json!({"role": "assistant", "tool_calls": [call]})).collect(), "tool_calls")
        }
    };
    let mut events: Vec<_> =
        deltas.iter().map(|delta| chunk(json!([{"index": 0, "delta": delta}]))).collect();
    events.push(chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}])));
    let mut last = chunk(json!([]));
    last["usage"] = json!({
        "prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    events.push(last);
    events
}

fn gemini(reply: &Reply) -> Vec<Value> {
    let part = match reply {
        Reply::Text(text) => json!({"text": text}),
        Reply::Call { id, name, input } => json!({"functionCall": {"id": id, "name": name, "args": input}}),
    };
    vec![json!({
        "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    })]
}
