//! Tool calls, which an agent describes piece by piece, and deciding its requests for permission.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;

use super::Make;
use super::gate::Gate;
use super::opencode::{is_plugin_source, is_saved_output, with_linked_instructions};
use crate::providers::jsonrpc::{items, text};
use crate::providers::shared::command_in;
use crate::{Action, AgentEvent, Context, Options, Verdict};

/// opencode may ask about a call before it has said what the call is.
const DETAILS_LIMIT: Duration = Duration::from_secs(5);

/// All that is known about one call.
#[derive(Clone, Default)]
pub struct Call {
    name: String,
    title: String,
    kind: String,
    input: Value,
    paths: BTreeSet<PathBuf>,
    output: String,
    /// Whether the agent has said what it runs with.
    pub described: bool,
    pub announced: bool,
    /// opencode asks twice about a call that reaches outside the checkout.
    allowed: Option<Action>,
}

impl Call {
    /// Takes in an update, or the call as a request for permission gives it.
    pub fn learn(&mut self, news: &Value, options: &Options) {
        for (known, field) in [(&mut self.name, "title"), (&mut self.kind, "kind")] {
            if known.is_empty() {
                *known = text(&news[field]).into();
            }
        }
        if let Some(title) = news["title"].as_str() {
            self.title = title.into();
        }
        let input = &news["rawInput"];
        for (key, value) in input.as_object().into_iter().flatten() {
            self.input[key] = value.clone();
        }
        let moves = items(&input["files"]).flat_map(|file| [&file["filePath"], &file["movePath"]]);
        let places = items(&news["locations"]).chain(items(&news["content"])).map(|place| &place["path"]);
        self.paths.extend(places.chain(moves).filter_map(Value::as_str).map(|path| options.cwd.join(path)));
        if news["content"].is_array() {
            self.output = items(&news["content"]).map(|block| text(&block["content"]["text"])).collect();
        }
        self.described |= matches!(text(&news["status"]), "in_progress" | "completed" | "failed");
    }

    pub fn as_event(&self, id: &str, make: Make) -> AgentEvent {
        let paths: Vec<_> = self.paths.iter().map(|path| path.to_string_lossy()).collect();
        let (name, input) = match self.command(make) {
            Some(command) => ("Bash", json!({"command": command})),
            None if self.input.is_null() => {
                (self.kind.as_str(), json!({"title": self.title, "paths": paths}))
            }
            None => (self.name.as_str(), self.input.clone()),
        };
        AgentEvent::ToolCall { id: id.into(), name: name.into(), input }
    }

    pub fn result(&self, id: &str, ok: bool) -> AgentEvent {
        AgentEvent::ToolResult { id: id.into(), ok, text: self.output.clone() }
    }

    fn command(&self, make: Make) -> Option<&str> {
        // Only Gemini is known to make the whole command its title.
        let title = Some(self.title.as_str()).filter(|title| make == Make::Gemini && !title.is_empty());
        self.input["command"].as_str().or(title).filter(|_| self.kind == "execute")
    }

    pub fn action(&self, make: Make, uses_our_shell: bool, options: &Options) -> Action {
        let is_opencode = make == Make::Opencode;
        if let Some(command) = self.command(make) {
            let dir = self.input["workdir"].as_str().or(self.input["cwd"].as_str()).unwrap_or_default();
            let command = command_in(dir, command, options);
            return if uses_our_shell { Action::Confined(command) } else { Action::Command(command) };
        }
        let paths: Vec<PathBuf> = self.paths.iter().cloned().collect();
        match self.kind.as_str() {
            "search" if is_opencode && paths.is_empty() && matches!(self.name.as_str(), "grep" | "glob") => {
                Action::Read(vec![options.cwd.clone()])
            }
            "read" if is_opencode && !paths.is_empty() => {
                Action::Read(with_linked_instructions(paths, options))
            }
            "read" | "search" if !paths.is_empty() => Action::Read(paths),
            "edit" if is_opencode && paths.iter().any(|path| is_plugin_source(path)) => {
                Action::Other(format!("Change opencode's own settings or plugins: {paths:?}"))
            }
            "edit" | "delete" | "move" if !paths.is_empty() => Action::Write(paths),
            _ if self.input.is_null() => Action::Other(self.title.clone()),
            _ => Action::Other(format!("{} {}", self.name, self.input)),
        }
    }
}

/// The answer to `session/request_permission`. It never picks "always", which would end the agent's asking.
pub async fn decide(
    context: Context,
    make: Make,
    uses_our_shell: bool,
    gate: Option<Gate>,
    call: watch::Sender<Call>,
    choices: Value,
) -> Value {
    if make == Make::Opencode {
        let mut details = call.subscribe();
        let described = async { details.wait_for(|call| call.described).await.is_ok() };
        let _ = tokio::time::timeout(DETAILS_LIMIT, described).await;
    }
    let known = call.borrow().clone();
    let action = known.action(make, uses_our_shell, context.options());
    let repeated = known.allowed.as_ref() == Some(&action);
    let is_own = make == Make::Opencode
        && matches!(&action, Action::Read(paths) if paths.iter().all(|path| is_saved_output(path, context.options())));
    let mut allowed = repeated || is_own || context.permit(action.clone()).await == Verdict::Allow;
    if allowed && !repeated {
        allowed = gate.zip(known.command(make)).is_none_or(|(gate, command)| gate.admit(command).is_ok());
        call.send_modify(|call| call.allowed = allowed.then_some(action));
    }
    let kind = if allowed { "allow_once" } else { "reject_once" };
    match items(&choices).find(|choice| choice["kind"] == kind).filter(|_| !context.is_cancelled()) {
        Some(choice) => json!({"outcome": {"outcome": "selected", "optionId": choice["optionId"]}}),
        None => json!({"outcome": {"outcome": "cancelled"}}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_certain_is_left_to_the_rules() {
        let options = Options::new(&Default::default(), "gemini", "/usr").unwrap();
        let write = |paths: &[&str]| Action::Write(paths.iter().map(PathBuf::from).collect());
        let titled = json!({"kind": "execute", "title": "ls"});
        let elsewhere = json!({"kind": "execute", "rawInput": {"command": "ls", "workdir": "/etc"}});
        let moved = json!({"kind": "edit", "rawInput": {"files": [{"filePath": "a", "movePath": "/etc/b"}]}});
        for (make, news, expected) in [
            (Make::Gemini, &titled, Action::Confined("ls".into())),
            (Make::Unknown, &titled, Action::Other("ls".into())),
            (Make::Opencode, &elsewhere, Action::Confined("cd /etc && ls".into())),
            (Make::Opencode, &moved, write(&["/etc/b", "/usr/a"])),
            (
                Make::Unknown,
                &json!({"kind": "edit", "title": "Somewhere"}),
                Action::Other("Somewhere".into()),
            ),
        ] {
            let mut call = Call::default();
            call.learn(news, &options);
            assert_eq!(call.action(make, true, &options), expected);
        }
    }
}
