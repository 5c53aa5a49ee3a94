//! Events as text for a person.

use std::borrow::Cow;
use std::io::{IsTerminal, Write, stderr, stdout};

use serde_json::Value;

use crate::{AgentEvent, Outcome};

const EXCERPT_CHARS: usize = 160;

/// Errors always go to standard error.
pub struct Printer {
    text: Target,
    notes: Target,
    /// Whether the model's text has stopped short of a line's end.
    mid_line: bool,
    /// Providers report a failure as they meet it, and the turn's end does again.
    last_error: String,
}

#[derive(Clone, Copy)]
enum Target {
    Out,
    Err,
    Nowhere,
}

impl Printer {
    /// Everything on standard output.
    pub fn conversation() -> Self {
        Self::new(Target::Out, Target::Out)
    }

    /// Only the model's text on standard output.
    pub fn answer() -> Self {
        Self::new(Target::Out, Target::Err)
    }

    /// Nothing on standard output.
    pub fn aside() -> Self {
        Self::new(Target::Nowhere, Target::Err)
    }

    fn new(text: Target, notes: Target) -> Self {
        Self { text, notes, mid_line: false, last_error: String::new() }
    }

    pub fn event(&mut self, event: &AgentEvent) {
        match event {
            AgentEvent::TextDelta { text } if !text.is_empty() => {
                self.mid_line = !text.ends_with('\n');
                self.text.write(&if stdout().is_terminal() {
                    harmless(&text.replace("\r\n", "\n")).into_owned()
                } else {
                    text.clone()
                });
            }
            AgentEvent::Info { text } | AgentEvent::ContextUsage { text } => self.note(&format!("[{text}]")),
            AgentEvent::ToolCall { name, input, .. } => {
                let main = ["command", "file_path", "path", "pattern"]
                    .into_iter()
                    .find_map(|key| input[key].as_str());
                let shown = main.map_or_else(|| excerpt(&Value::to_string(input)), excerpt);
                self.note(&format!("[{name}: {shown}]"));
            }
            AgentEvent::ToolResult { ok: false, text, .. } => {
                self.note(&format!("[failed: {}]", excerpt(text)))
            }
            AgentEvent::AskUser(prompt) => self.note(&format!("Permission needed. {}", prompt.text)),
            AgentEvent::Error { text } if *text != self.last_error => {
                self.error(text);
                self.last_error.clone_from(text);
            }
            AgentEvent::TurnOutcome(turn) => {
                self.last_error.clear();
                match turn.outcome {
                    Outcome::Limit => self.note(&format!("[stopped by a limit: {}]", turn.message)),
                    Outcome::Cancelled => self.note("[cancelled]"),
                    Outcome::Done | Outcome::Error => {}
                }
                self.end_line();
                Target::Err
                    .write(&format!("[{} in, {} out]\n", turn.usage.input_tokens, turn.usage.output_tokens));
            }
            _ => {}
        }
    }

    pub fn note(&mut self, text: &str) {
        self.end_line();
        self.notes.write(&format!("{}\n", harmless(text)));
    }

    pub fn error(&mut self, text: &str) {
        self.end_line();
        Target::Err.write(&format!("error: {}\n", harmless(text)));
    }

    /// Invites input, on the same line.
    pub(super) fn invite(&mut self, text: &str) {
        self.end_line();
        self.notes.write(text);
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.mid_line) {
            self.text.write("\n");
        }
    }
}

impl Target {
    /// A reader that has left is no reason to abandon a turn.
    fn write(self, text: &str) {
        let _ = match self {
            Self::Out => stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush()),
            Self::Err => stderr().write_all(text.as_bytes()),
            Self::Nowhere => Ok(()),
        };
    }
}

/// Spells out what a terminal would obey, so that a prompt cannot show one command and mean another.
fn harmless(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| {
        c.is_control() && !matches!(c, '\n' | '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(obeyed) {
        return text.into();
    }
    text.chars().map(|c| if obeyed(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn excerpt(text: &str) -> String {
    let text = text.trim();
    let start: String = text.lines().next().unwrap_or_default().chars().take(EXCERPT_CHARS).collect();
    if start.len() < text.len() { start + " ..." } else { start }
}
