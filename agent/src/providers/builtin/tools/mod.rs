//! The built-in agent's tools. Each is a struct: its doc comment and fields are what the model is told.

mod bash;
mod edit;
mod search;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::clip::clip;
use super::history::Call;
use crate::error::Doing;
use crate::files::Files;
use crate::{Context, Error, Result};
use bash::Bash;
use edit::{Edit, Read, Write};
use search::{Glob, Grep};

const MAX_OUTPUT_BYTES: u64 = 30_000;

/// A tool as it is offered to a model.
pub struct Tool {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

pub struct Toolbox {
    context: Context,
    files: Files,
    seen: Seen,
}

/// The hash of each file as this conversation last saw it.
type Seen = Arc<Mutex<HashMap<PathBuf, [u8; 32]>>>;

/// What a file tool works with, on a thread where it may block.
struct Desk {
    files: Files,
    seen: Seen,
    max_bytes: usize,
    abandoned: CancellationToken,
}

/// Starts another agent in this directory, with your permissions. It works in the background, and does not see
/// this conversation.
#[derive(Deserialize, JsonSchema)]
struct StartAgent {
    /// A short name for its session: letters, digits and dashes.
    name: String,
    /// All that it needs to know, and what it is to do.
    prompt: String,
}

/// Tells you what the user has open and selected in their editor.
#[derive(JsonSchema)]
struct EditorInfo {}

impl Toolbox {
    pub fn new(files: Files, context: Context) -> Self {
        Self { context, files, seen: Seen::default() }
    }

    pub fn offer(&self, has_editor: bool) -> Vec<Tool> {
        if !self.context.options().tools {
            return Vec::new();
        }
        let mut tools = vec![
            tool::<Read>(),
            tool::<Write>(),
            tool::<Edit>(),
            tool::<Grep>(),
            tool::<Glob>(),
            tool::<Bash>(),
        ];
        tools.extend(self.context.can_start_agents().then(tool::<StartAgent>));
        tools.extend(has_editor.then(tool::<EditorInfo>));
        tools
    }

    /// What to tell the model, either way. It never fills more than about a fifth of the `window`.
    pub async fn run(&self, call: &Call, window: u64) -> Result<String> {
        if !self.context.options().tools {
            return Err(Error::new("this turn has no tools"));
        }
        let max_bytes = (window / 5 * 4).clamp(1000, MAX_OUTPUT_BYTES) as usize;
        match call.name.as_str() {
            "Bash" => parse::<Bash>(call)?.run(&self.context, &self.files.root(), max_bytes).await,
            "StartAgent" => {
                let StartAgent { name, prompt } = parse(call)?;
                self.context.start_agent(&name, &prompt).await
            }
            _ => {
                let abandoned = CancellationToken::new();
                let _on_cancel = abandoned.clone().drop_guard();
                let desk = Desk { files: self.files.clone(), seen: self.seen.clone(), max_bytes, abandoned };
                let call = call.clone();
                tokio::task::spawn_blocking(move || desk.run(&call)).await.map_err(Error::new)?
            }
        }
    }
}

impl Desk {
    fn run(&self, call: &Call) -> Result<String> {
        let unknown = || Error::new(format!("there is no tool `{}`", call.name));
        match call.name.as_str() {
            "Read" => parse::<Read>(call)?.run(self),
            "Write" => parse::<Write>(call)?.run(self),
            "Edit" => parse::<Edit>(call)?.run(self),
            "Grep" => parse::<Grep>(call)?.run(self),
            "Glob" => parse::<Glob>(call)?.run(self),
            "EditorInfo" => {
                self.files.editor_info().map(|info| clip(&info, self.max_bytes)).ok_or_else(unknown)
            }
            _ => Err(unknown()),
        }
    }

    /// As many lines as fit, and whether any were left over.
    fn page(&self, lines: impl Iterator<Item = String>) -> (Vec<String>, bool) {
        const MAX_LINE_BYTES: usize = 2000;
        let (mut page, mut used) = (Vec::new(), 0);
        for mut line in lines {
            let end = line.floor_char_boundary(MAX_LINE_BYTES);
            if end < line.len() {
                line.replace_range(end.., " [line cut]");
            }
            used += line.len() + 1;
            if used > self.max_bytes && !page.is_empty() {
                return (page, true);
            }
            page.push(line);
        }
        (page, false)
    }
}

fn tool<T: JsonSchema>() -> Tool {
    let settings = SchemaSettings::draft07().with(|settings| settings.meta_schema = None);
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    // OpenAI refuses an object without the field.
    schema.ensure_object().entry("properties").or_insert(Value::Object(Default::default()));
    let description = schema.remove("description").unwrap_or_default();
    let description = description.as_str().unwrap_or_default().replace('\n', " ");
    Tool { name: T::schema_name().into(), description, schema: schema.into() }
}

fn parse<T: DeserializeOwned>(call: &Call) -> Result<T> {
    let mut fields =
        call.input.as_object().cloned().ok_or_else(|| Error::new("the input is not a JSON object"))?;
    fields.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(fields)).doing(|| "invalid input".into())
}

/// A file as text, unless it is binary.
fn readable(content: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    let text = content.strip_prefix(BOM).unwrap_or(content);
    memchr::memchr(0, text).is_none().then(|| String::from_utf8_lossy(text))
}

const BOM: &[u8] = "\u{feff}".as_bytes();
