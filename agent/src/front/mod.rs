//! The front ends, on standard input and output. Each drives an [`Agent`](crate::Agent) with any provider.

mod printer;
mod rpc;
mod script;
mod terminal;

pub use printer::Printer;
pub use rpc::{relay, rpc};
pub use script::{Summary, lines, once};
pub use terminal::terminal;

use crate::lines::{Line, MAX_LINE};

const HELP: &str = "\
Each line is a message to the agent. At a terminal, one that is typed during a turn steers it.
  /help     this text
  /cancel   end the running turn (Ctrl-C at a terminal)
  /quit     leave (Ctrl-D); a detached session goes on";

/// A line that a person or a script typed.
enum Typed {
    Message(String),
    Cancel,
    Quit,
    /// Blank, or already answered.
    Nothing,
}

impl Typed {
    fn read(line: Line, printer: &mut Printer) -> Self {
        let Line::Text(text) = line else {
            printer.error(&format!("a line may be {} MiB long at most", MAX_LINE >> 20));
            return Self::Nothing;
        };
        // A path, or a sentence that starts with one, is a message.
        let command = text.trim().strip_prefix('/').filter(|word| word.chars().all(char::is_alphabetic));
        match command.map(str::to_lowercase).as_deref() {
            None if text.trim().is_empty() => {}
            None => return Self::Message(text),
            Some("cancel") => return Self::Cancel,
            Some("quit" | "exit") => return Self::Quit,
            Some("help") => printer.note(HELP),
            Some(other) => printer.error(&format!("there is no command /{other}; try /help")),
        }
        Self::Nothing
    }
}
