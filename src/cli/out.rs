//! Printing results and errors, for people or as JSON.

use std::{
    io::{ErrorKind, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::Result;
use domain::{Failure, Time};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy)]
pub struct Out {
    pub json: bool,
}

impl Out {
    /// A command's result.
    pub fn show(self, value: &impl Serialize, for_people: impl FnOnce() -> String) -> Result<()> {
        if self.json {
            return Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string(value)?)?);
        }
        let text = for_people();
        self.stream(&if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" })
    }

    /// Text for people, as it comes. With `--json` it goes to stderr.
    pub fn stream(self, text: &str) -> Result<()> {
        let mut out: Box<dyn Write> =
            if self.json { Box::new(std::io::stderr()) } else { Box::new(std::io::stdout()) };
        out.write_all(harmless(text).as_bytes())?;
        Ok(out.flush()?)
    }

    /// A result whose text is for programs too, such as a patch. Only a terminal gets it changed in any way.
    pub fn show_exactly(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        if self.json || std::io::stdout().is_terminal() {
            return self.show(value, text);
        }
        Ok(std::io::stdout().write_all(text().as_bytes())?)
    }

    /// A list, as `{name: [...]}` or as a table.
    pub fn list<T: Serialize, const N: usize>(
        self,
        name: &str,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        self.show(&json!({ name: items }), || table(name, header, items.iter().map(row)))
    }

    pub fn fail(self, error: &anyhow::Error) -> ExitCode {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            // Whoever was reading, such as `head`, has all they want.
            return ExitCode::SUCCESS;
        }
        let (failure, message) = (error.downcast_ref::<Failure>(), format!("{error:#}"));
        let hint = failure.and_then(|failure| failure.hint.as_ref()).map(|hint| format!("\n{hint}"));
        eprintln!("error: {}", harmless(&format!("{message}{}", hint.unwrap_or_default())));
        if self.json {
            let mut object = failure.map_or(json!({ "code": "failed" }), |failure| json!(failure));
            object["message"] = message.into();
            let _ = self.show(&object, String::new);
        }
        ExitCode::FAILURE
    }
}

pub fn table<const N: usize>(
    name: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { format!("No {name}.") } else { table.trim_fmt() }
}

/// Agents' output and users' text must not be able to move the cursor or recolour a terminal.
fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

pub fn local(time: Time) -> String {
    time.with_timezone(&chrono::Local).format("%Y-%m-%d %H:%M").to_string()
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Shows how many of a log's events are done, on a terminal only.
pub fn progress(doing: &'static str) -> impl Fn(u64, u64) + Send + Sync + 'static {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len} events, {eta} left");
    let bar = ProgressBar::no_length().with_message(doing).with_finish(ProgressFinish::AndClear);
    bar.set_style(style.expect("the template is valid"));
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

/// The same, when the total is not known.
pub fn counter(doing: &'static str, unit: &'static str) -> impl Fn(u64) + Send + Sync + 'static {
    let bar = spinner(doing).with_prefix(unit);
    let style = ProgressStyle::with_template("{msg} {spinner} {human_pos} {prefix}, {elapsed}");
    bar.set_style(style.expect("the template is valid"));
    move |done| bar.set_position(done)
}

/// Shows that something is going on, until it is dropped.
pub fn spinner(doing: &'static str) -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message(doing).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(std::time::Duration::from_millis(120));
    bar
}
