//! A transcript as text for people.

use commands::tasks::Entry;
use domain::{ChatId, transcript::Kind};

/// Joins the entries that are one text, and starts each other on a line of its own. Answers have no label.
#[derive(Default)]
pub struct Printer {
    open: Option<(ChatId, Kind)>,
    mid_line: bool,
}

impl Printer {
    pub fn text(&mut self, entry: &Entry) -> String {
        let start = match entry.kind {
            _ if self.open == Some(entry.voice()) => String::new(),
            Kind::Assistant => self.end_line().into(),
            kind => format!("{}[{kind}] ", self.end_line()),
        };
        self.open = entry.open_end();
        let text =
            if self.open.is_some() { start + &entry.text } else { start + entry.text.trim_end() + "\n" };
        self.mid_line = !text.ends_with('\n');
        text
    }

    pub fn end_line(&mut self) -> &'static str {
        if std::mem::take(&mut self.mid_line) { "\n" } else { "" }
    }
}
