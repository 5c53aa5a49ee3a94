//! Scripts: how one rides in a prompt, which step is next, and what each agent calls its tools.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Request, strings};

const MARKER: &str = "script=";

/// One reply of the model. `Write`, `Read`, `Run` and `Mcp` work with every agent: the model picks the tool
/// from those that the request offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Answers, which ends the turn. A script that runs out of steps answers "ok".
    Say(String),
    /// Creates a file.
    Write { path: String, content: String },
    /// Reads a file. Codex has no tool for that, and runs `cat`.
    Read(String),
    /// Runs a shell command.
    Run(String),
    /// Calls a tool of the MCP server that the agent knows as `rivets`.
    Mcp { tool: String, arguments: Value },
    /// Calls exactly this tool.
    Call { name: String, input: Value },
    /// Answers with this HTTP status, however often it is asked.
    Fail(u16),
    /// Starts an answer with "Thinking" and never finishes it.
    Hang,
    /// Starts an answer with "Thinking" and closes the stream.
    Disconnect,
}

impl Step {
    pub fn say(text: impl Into<String>) -> Self {
        Self::Say(text.into())
    }

    pub fn write(path: impl Into<String>, content: impl Into<String>) -> Self {
        Self::Write { path: path.into(), content: content.into() }
    }

    pub fn read(path: impl Into<String>) -> Self {
        Self::Read(path.into())
    }

    pub fn run(command: impl Into<String>) -> Self {
        Self::Run(command.into())
    }

    pub fn mcp(tool: impl Into<String>, arguments: Value) -> Self {
        Self::Mcp { tool: tool.into(), arguments }
    }

    pub fn call(name: impl Into<String>, input: Value) -> Self {
        Self::Call { name: name.into(), input }
    }
}

/// A prompt that makes the model play these steps. Other text may go around it; in a conversation the latest
/// script counts. It is encoded, so a test that looks for a step's text cannot find it in the prompt.
pub fn script(steps: impl IntoIterator<Item = Step>) -> String {
    let script = Script { id: rand::random(), steps: steps.into_iter().collect() };
    format!("{MARKER}{}", BASE64.encode(json!(script).to_string()))
}

#[derive(Serialize, Deserialize)]
struct Script {
    id: u32,
    steps: Vec<Step>,
}

pub(super) enum Move {
    Reply(Reply),
    Fail(u16),
    Hang,
    Disconnect,
}

pub(super) enum Reply {
    Text(String),
    Call { id: String, name: String, input: Value },
}

pub(super) fn next_move(request: &Request, unscripted: &[Step]) -> Move {
    let script = latest_script(request).unwrap_or_else(|| Script { id: 0, steps: unscripted.to_vec() });
    let call_id = |index: usize| format!("call_{:08x}_{index:04}", script.id);
    let body = request.body.to_string();
    let index =
        (0..script.steps.len()).rfind(|&index| body.contains(&call_id(index))).map_or(0, |last| last + 1);
    let tools = request.tools();
    let say = |text: &str| Move::Reply(Reply::Text(text.to_owned()));

    match script.steps.get(index) {
        Some(Step::Say(text)) => say(text),
        None => say("ok"),
        // Agents ask for titles and summaries on the side, and offer no tools then.
        Some(_) if tools.is_empty() => say("ok"),
        Some(&Step::Fail(status)) => Move::Fail(status),
        Some(Step::Hang) => Move::Hang,
        Some(Step::Disconnect) => Move::Disconnect,
        Some(Step::Call { name, input }) => {
            Move::Reply(Reply::Call { id: call_id(index), name: name.clone(), input: input.clone() })
        }
        Some(step) => match spellings(step).into_iter().find(|(name, _)| offers(&tools, name)) {
            Some((name, input)) => Move::Reply(Reply::Call { id: call_id(index), name, input }),
            None => say(&format!("No tool for {step:?} among {tools:?}")),
        },
    }
}

/// Codex and Claude Code list no MCP tool until the model searches, but run one that is called by name.
fn offers(tools: &[&str], name: &str) -> bool {
    tools.contains(&name)
        || name.starts_with("mcp__")
            && ["tool_search", "ToolSearch"].iter().any(|search| tools.contains(search))
}

/// A step in the words of Claude Code and the built-in agent, opencode, Gemini CLI and Codex.
fn spellings(step: &Step) -> Vec<(String, Value)> {
    let named = |tools: [(&str, Value); 4]| tools.map(|(name, input)| (name.to_owned(), input)).into();
    match step {
        Step::Write { path, content } => {
            let added: String = content.lines().map(|line| format!("+{line}\n")).collect();
            named([
                ("Write", json!({"file_path": path, "content": content})),
                ("write", json!({"filePath": path, "content": content})),
                ("write_file", json!({"file_path": path, "content": content})),
                (
                    "apply_patch",
                    json!(format!("*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n")),
                ),
            ])
        }
        Step::Read(path) => named([
            ("Read", json!({"file_path": path})),
            ("read", json!({"filePath": path})),
            ("read_file", json!({"file_path": path})),
            ("exec_command", json!({"cmd": format!("cat {path}")})),
        ]),
        Step::Run(command) => named([
            ("Bash", json!({"command": command})),
            ("bash", json!({"command": command, "description": "A scripted command"})),
            ("run_shell_command", json!({"command": command})),
            ("exec_command", json!({"cmd": command, "yield_time_ms": 30_000})),
        ]),
        Step::Mcp { tool, arguments } => ["mcp__rivets__", "rivets_", "mcp_rivets_"]
            .map(|prefix| (format!("{prefix}{tool}"), arguments.clone()))
            .into(),
        _ => Vec::new(),
    }
}

/// The last script outside the model's own words, where it would be a prompt for another agent.
fn latest_script(request: &Request) -> Option<Script> {
    let messages =
        ["messages", "input", "contents"].into_iter().find_map(|key| request.body[key].as_array())?;
    let from_model = |message: &Value| {
        matches!(message["role"].as_str(), Some("assistant" | "model"))
            || message["type"].as_str().is_some_and(|kind| kind.ends_with("_call"))
    };
    let texts = messages.iter().filter(|message| !from_model(message)).flat_map(strings);
    texts
        .flat_map(|text| text.split(MARKER).skip(1))
        .filter_map(|rest| {
            let encoded = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').next()?;
            serde_json::from_slice(&BASE64.decode(encoded).ok()?).ok()
        })
        .last()
}
