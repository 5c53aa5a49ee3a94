//! One turn of Claude Code: its lines into events, and its permission requests into actions.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Running, Saved, transcripts};
use crate::{Action, AgentEvent, Context, Ending, Result, Steering, Usage, Verdict};

#[derive(Default)]
struct Turn {
    /// Messages that Claude has not finished with. A late one gets a `result` of its own, so results cannot be counted.
    outstanding: HashSet<String>,
    /// Whether it reports on messages at all, which older releases do not.
    tracks_messages: bool,
    working: bool,
    ending: Option<Ending>,
    /// Whether the text of the current reply came in pieces.
    streamed: bool,
    model: Option<String>,
}

pub(super) async fn run(claude: &mut Running, text: String, steering: &Steering) -> Result<Ending> {
    let Running { context, process, shell, session, .. } = claude;
    let mut turn = Turn::default();
    process.send(&turn.message(text));
    let mut asked = FuturesUnordered::new();
    let mut withdraw = HashMap::<String, AbortHandle>::new();
    let mut cancelled = std::pin::pin!(context.cancelled());
    let mut interrupted = false;
    while turn.working || !turn.outstanding.is_empty() {
        let mut line: Value = tokio::select! {
            biased;
            () = &mut cancelled, if !interrupted => {
                interrupted = true;
                let request = json!({"subtype": "interrupt", "cancel_queued": true});
                process.send(&json!({"type": "control_request", "request_id": Uuid::new_v4(), "request": request}));
                continue;
            }
            Some(response) = asked.next() => {
                if let Ok(response) = response {
                    process.send(&response);
                }
                continue;
            }
            text = steering.next(), if turn.ending.is_none() => {
                process.send(&turn.message(text));
                continue;
            }
            line = process.next() => line?,
        };
        let id = text_at(&line, "request_id").to_owned();
        match text_at(&line, "type") {
            "control_request" => {
                let (response, handle) = abortable(respond(
                    context,
                    *session,
                    id.clone(),
                    line["request"].take(),
                    shell.as_deref(),
                ));
                asked.push(response);
                withdraw.insert(id, handle);
            }
            "control_cancel_request" => drop(withdraw.remove(&id).inspect(AbortHandle::abort)),
            _ => turn.hear(context, &line).await,
        }
    }
    Ok(turn.ending.unwrap_or_else(|| Ending::Error("Claude Code dropped the message".into())))
}

impl Turn {
    fn message(&mut self, text: String) -> Value {
        let id = Uuid::new_v4().to_string();
        self.outstanding.insert(id.clone());
        // `client_composed`: the text is for the model as it stands, even if it starts with a slash.
        json!({"type": "user", "uuid": id, "client_composed": true, "message": {"role": "user", "content": text}})
    }

    async fn hear(&mut self, context: &Context, line: &Value) {
        let from_subagent = !line["parent_tool_use_id"].is_null();
        match (text_at(line, "type"), text_at(line, "subtype")) {
            ("command_lifecycle", _) => {
                self.tracks_messages = true;
                match text_at(line, "state") {
                    "queued" => {}
                    "started" => self.working = true,
                    _ => drop(self.outstanding.remove(text_at(line, "command_uuid"))),
                }
            }
            ("system", "init") => self.model = line["model"].as_str().map(String::from),
            ("system", "api_retry") => {
                context.info(format!("Claude Code is trying again after: {}", text_at(line, "error"))).await;
            }
            ("system", "compact_boundary") => context.info("Claude Code compacted the conversation.").await,
            ("stream_event", _) if !from_subagent => {
                if let Some(text) = line["event"]["delta"]["text"].as_str() {
                    self.streamed = true;
                    context.text(text).await;
                }
            }
            ("assistant" | "user", _) => {
                // Claude words its own errors as replies; the `result` repeats them.
                let speaks = line["type"] == "assistant"
                    && !from_subagent
                    && line["message"]["model"] != "<synthetic>";
                for block in line["message"]["content"].as_array().into_iter().flatten() {
                    match tool_event(block) {
                        Some(event) => context.emit(event).await,
                        None if speaks && block["type"] == "text" && !std::mem::take(&mut self.streamed) => {
                            context.text(text_at(block, "text")).await;
                        }
                        None => {}
                    }
                }
            }
            ("result", subtype) => {
                context.add_usage(Usage { model: self.model.clone(), ..usage(line) });
                self.working = false;
                if !self.tracks_messages {
                    self.outstanding.clear();
                }
                self.ending = Some(match subtype {
                    // A failed model call is a `success` too, with `is_error`.
                    "success" if line["is_error"] != true => Ending::Done,
                    limit if limit.starts_with("error_max_") => Ending::Limit(failure(line)),
                    _ => Ending::Error(failure(line)),
                });
            }
            _ => {}
        }
    }
}

/// Why a `result` is not a success.
pub fn failure(result: &Value) -> String {
    let reason =
        [&result["result"], &result["errors"][0], &result["subtype"]].into_iter().find_map(Value::as_str);
    reason.unwrap_or("Claude Code failed").to_owned()
}

/// The totals in a `result` carry over turns and resumes, so only what is new since the last one is counted.
pub fn usage(result: &Value) -> Usage {
    let sum = |of: &Value, names: &[&str]| {
        names.iter().filter_map(|name| of[name].as_u64()).fold(0, u64::saturating_add)
    };
    let Some(models) = result["model_usage_since_last_result"].as_object() else {
        let input = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        let (input_tokens, output_tokens) =
            (sum(&result["usage"], &input), sum(&result["usage"], &["output_tokens"]));
        return Usage { input_tokens, output_tokens, ..Usage::default() };
    };
    models.values().fold(Usage::default(), |mut total, used| {
        total.add(Usage {
            input_tokens: sum(used, &["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]),
            output_tokens: sum(used, &["outputTokens"]),
            cost_usd: used["costUSD"].as_f64(),
            ..Usage::default()
        });
        total
    })
}

pub fn tool_event(block: &Value) -> Option<AgentEvent> {
    let field = |name| text_at(block, name).to_owned();
    match text_at(block, "type") {
        "tool_use" => {
            Some(AgentEvent::ToolCall { id: field("id"), name: field("name"), input: block["input"].clone() })
        }
        "tool_result" => {
            let joined = |parts: &Vec<Value>| {
                parts.iter().map(|part| text_at(part, "text")).collect::<Vec<_>>().join("\n")
            };
            let text = block["content"].as_array().map_or_else(|| field("content"), joined);
            Some(AgentEvent::ToolResult { id: field("tool_use_id"), ok: block["is_error"] != true, text })
        }
        _ => None,
    }
}

async fn respond(
    context: &Context,
    session: Uuid,
    id: String,
    mut request: Value,
    shell: Option<&Path>,
) -> Value {
    if request["subtype"] != "can_use_tool" {
        return json!({"type": "control_response", "response": {"subtype": "error", "request_id": id, "error": "unsupported"}});
    }
    let mut input = request["input"].take();
    let mut action = action(text_at(&request, "tool_name"), &input);
    if let (Action::Command(command), Some(shell)) = (&action, shell)
        && input.is_object()
        && let Ok(wrapped) = shlex::try_join([&shell.to_string_lossy(), "-c", "--", command])
    {
        // What is approved is the wrapped command, so there is no way for it to run bare.
        input["command"] = wrapped.into();
        action = Action::Confined(command.clone());
    }
    // Claude moves a command's long output into a file beside its transcript, and reads it from there.
    let is_own = |path: &PathBuf| {
        let own = transcripts(context.options(), &Saved { session });
        path.canonicalize().is_ok_and(|path| {
            own.iter().filter_map(|dir| dir.canonicalize().ok()).any(|dir| path.starts_with(dir))
        })
    };
    let verdict = match &action {
        Action::Read(paths) if paths.iter().all(|path| path.is_absolute() && is_own(path)) => Verdict::Allow,
        _ => context.permit(action).await,
    };
    let response = match verdict {
        Verdict::Allow => json!({"behavior": "allow", "updatedInput": input}),
        Verdict::Deny(message) => json!({"behavior": "deny", "message": message}),
    };
    json!({"type": "control_response", "response": {"subtype": "success", "request_id": id, "response": response}})
}

pub fn action(tool: &str, input: &Value) -> Action {
    let path = ["file_path", "notebook_path", "path"].into_iter().find_map(|name| input[name].as_str());
    // Claude trims a path and expands `~` before it opens it.
    let path = match path.unwrap_or(".").trim() {
        home if home.starts_with('~') => return Action::Other(format!("{tool} {input}")),
        path => PathBuf::from(path),
    };
    match tool {
        "Bash" => Action::Command(text_at(input, "command").into()),
        "Read" | "Grep" => Action::Read(vec![path]),
        "Glob" => Action::Read(vec![path.join(text_at(input, "pattern"))]),
        "Write" | "Edit" | "NotebookEdit" => Action::Write(vec![path]),
        "WebFetch" => Action::Other(format!("WebFetch {}", text_at(input, "url"))),
        _ => Action::Other(format!("{tool} {input}")),
    }
}

fn text_at<'a>(value: &'a Value, name: &str) -> &'a str {
    value[name].as_str().unwrap_or_default()
}
