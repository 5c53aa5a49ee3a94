//! Codex's items and approval requests, in our terms.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::providers::jsonrpc::{explain, items, text};
use crate::providers::shared::command_in;
use crate::{Action, AgentEvent, Options};

/// The call that an item begins, if it is a tool's.
pub fn call(item: &Value, options: &Options) -> Option<AgentEvent> {
    let (name, input) = match text(&item["type"]) {
        "commandExecution" => ("Bash".into(), json!({"command": script(text(&item["command"]), options).0})),
        "fileChange" => ("Edit".into(), json!({"changes": item["changes"]})),
        "mcpToolCall" => {
            (format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"])), item["arguments"].clone())
        }
        "webSearch" => ("WebSearch".into(), json!({"query": item["query"]})),
        _ => return None,
    };
    Some(AgentEvent::ToolCall { id: text(&item["id"]).into(), name, input })
}

pub fn result(item: &Value) -> AgentEvent {
    let status = item["status"].as_str().unwrap_or("completed");
    let said = match (item["aggregatedOutput"].as_str(), &item["error"]) {
        (Some(output), _) => output.to_owned(),
        (None, error @ Value::Object(_)) => explain(error),
        _ => items(&item["result"]["content"]).map(|block| text(&block["text"])).collect(),
    };
    let ok = status == "completed";
    let said = if said.is_empty() && !ok { status.to_owned() } else { said };
    AgentEvent::ToolResult { id: text(&item["id"]).into(), ok, text: said }
}

/// Every path that a `fileChange` item touches, both ends of a move among them.
pub fn changed_paths(item: &Value) -> Vec<PathBuf> {
    let paths = items(&item["changes"]).flat_map(|change| [&change["path"], &change["kind"]["move_path"]]);
    paths.filter_map(Value::as_str).map(PathBuf::from).collect()
}

pub fn command_action(request: &Value, options: &Options) -> Action {
    match (request["kind"].as_str(), request["command"].as_str()) {
        (None | Some("command"), Some(line)) => {
            let (script, confined) = script(line, options);
            let command = command_in(text(&request["cwd"]), &script, options);
            if confined { Action::Confined(command) } else { Action::Command(command) }
        }
        (kind, line) => {
            let parts = [kind, line, request["reason"].as_str()];
            Action::Other(parts.into_iter().flatten().collect::<Vec<_>>().join(": "))
        }
    }
}

/// The script within `/bin/bash -lc SCRIPT`, and whether that shell is the confined one.
/// The model may name the shell, so only that and the system's are looked through.
fn script(line: &str, options: &Options) -> (String, bool) {
    let confines =
        |shell: &str| options.confinement.as_ref().is_some_and(|confinement| confinement.is_shell(shell));
    let is_system_shell = |program: &str| {
        let dirs = ["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"];
        dirs.iter().any(|dir| {
            ["bash", "sh", "zsh"].iter().any(|name| Path::new(dir).join(name) == Path::new(program))
        })
    };
    match shlex::split(line).as_deref() {
        Some([shell, flag, script])
            if (is_system_shell(shell) || confines(shell)) && matches!(flag.as_str(), "-c" | "-lc") =>
        {
            (script.clone(), confines(shell))
        }
        _ => (line.to_owned(), false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_see_what_will_really_run_and_where() {
        let options = Options::new(&Default::default(), "codex", "/usr").unwrap();
        for (cwd, line, expected) in [
            ("/usr/bin", "/bin/bash -lc 'cargo test \"a b\"'", "cargo test \"a b\""),
            ("/usr", "/usr/tools/bash -c ls", "/usr/tools/bash -c ls"),
            ("/usr", "/bin/bash -c ls extra", "/bin/bash -c ls extra"),
            ("/usr/..", "/bin/sh -c ls", "cd /usr/.. && ls"),
        ] {
            let action = command_action(&json!({"cwd": cwd, "command": line}), &options);
            assert_eq!(action, Action::Command(expected.into()));
        }
        let typed = json!({"kind": "writeStdin", "command": "/bin/sh -c ls"});
        assert!(matches!(command_action(&typed, &options), Action::Other(_)));
    }

    #[test]
    fn a_move_is_judged_at_both_ends() {
        let item = json!({"changes": [{"path": "a", "kind": {"type": "update", "move_path": "../b"}}]});
        assert_eq!(changed_paths(&item), [PathBuf::from("a"), "../b".into()]);
    }
}
