//! Reading and changing one file.
//!
//! Invariant: a file is changed only as the model last saw it, and bytes that it did not mean to change stay.

use std::borrow::Cow;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{BOM, Desk, readable};
use crate::error::Doing;
use crate::{Error, Result};

/// Shows a text file, each line after its number and a tab.
#[derive(Deserialize, JsonSchema)]
pub struct Read {
    /// Relative to the working directory, or absolute within it.
    file_path: PathBuf,
    /// The first line to show, from 1.
    #[serde(default)]
    offset: usize,
    /// How many lines to show; 0 for as many as fit.
    #[serde(default)]
    limit: usize,
}

/// Creates a file, with its directories, or replaces one that you have read.
#[derive(Deserialize, JsonSchema)]
pub struct Write {
    file_path: PathBuf,
    content: String,
}

/// Replaces text in a file that you have read.
#[derive(Deserialize, JsonSchema)]
pub struct Edit {
    file_path: PathBuf,
    /// The exact text, without line numbers. It must occur once, unless replace_all is set.
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

impl Read {
    pub(super) fn run(self, desk: &Desk) -> Result<String> {
        let doing = || format!("cannot read {}", self.file_path.display());
        let path = desk.files.locate(&self.file_path).doing(doing)?;
        let content = desk.files.read(&path).doing(doing)?;
        let text = readable(&content).ok_or("it is binary").doing(doing)?;
        desk.saw(path, &content);

        let skipped = self.offset.saturating_sub(1);
        let lines = text.lines().enumerate().skip(skipped).take(if self.limit == 0 {
            usize::MAX
        } else {
            self.limit
        });
        let (mut page, _) = desk.page(lines.map(|(index, line)| format!("{}\t{line}", index + 1)));
        let (shown, total) = (skipped + page.len(), text.lines().count());
        if page.is_empty() {
            page.push(format!("[the file has {total} lines]"));
        } else if shown < total {
            page.push(format!("[{total} lines in all; go on with offset {}]", shown + 1));
        }
        Ok(page.join("\n"))
    }
}

impl Write {
    pub(super) fn run(self, desk: &Desk) -> Result<String> {
        desk.change(self.file_path, |old| {
            let old = old.unwrap_or_default();
            // Read shows neither the mark nor the line endings, so the model cannot know to keep them.
            let mark =
                if old.starts_with(BOM) && !self.content.as_bytes().starts_with(BOM) { BOM } else { &[] };
            Ok([mark, with_endings(&self.content, old, 0).as_bytes()].concat())
        })
    }
}

impl Edit {
    pub(super) fn run(self, desk: &Desk) -> Result<String> {
        desk.change(self.file_path, |old| {
            let old = old.ok_or_else(|| Error::new("there is no such file"))?;
            if self.old_string.is_empty() {
                return Err(Error::new("old_string is empty"));
            }
            let pattern = regex::escape(&self.old_string.replace("\r\n", "\n")).replace('\n', r"\r?\n");
            let pattern =
                regex::bytes::Regex::new(&pattern).map_err(|_| Error::new("old_string is too long"))?;
            match pattern.find_iter(old).count() {
                0 => return Err(Error::new("old_string does not occur in it")),
                count @ 2.. if !self.replace_all => {
                    return Err(Error::new(format!(
                        "old_string occurs {count} times: add context, or set replace_all"
                    )));
                }
                _ => {}
            }
            let replace = |found: &regex::bytes::Captures| {
                with_endings(&self.new_string, old, found.get_match().start()).into_owned()
            };
            Ok(pattern.replace_all(old, replace).into_owned())
        })
    }
}

impl Desk {
    fn saw(&self, path: PathBuf, content: &[u8]) {
        self.seen.lock().insert(path, Sha256::digest(content).into());
    }

    /// Writes what `make` makes of the present content, if that is what the model last saw.
    fn change(&self, named: PathBuf, make: impl FnOnce(Option<&[u8]>) -> Result<Vec<u8>>) -> Result<String> {
        let doing = || format!("cannot change {}", named.display());
        let path = self.files.locate(&named).doing(doing)?;
        let old = match self.files.read(&path) {
            Err(error) if error.is_not_found() => None,
            read => Some(read.doing(doing)?),
        };
        if let Some(old) = &old {
            match self.seen.lock().get(&path) {
                None => Err("read it first"),
                Some(seen) if seen[..] != Sha256::digest(old)[..] => {
                    Err("it changed since you read it; read it again")
                }
                Some(_) => Ok(()),
            }
            .doing(doing)?;
        }
        let new = make(old.as_deref()).doing(doing)?;
        self.files.write(&path, &new).doing(doing)?;
        self.saw(path, &new);
        Ok(format!("{} {}", if old.is_some() { "Changed" } else { "Created" }, named.display()))
    }
}

/// `text` with the line ending that `file` uses at the byte `at`.
fn with_endings<'a>(text: &'a str, file: &[u8], at: usize) -> Cow<'a, str> {
    if !text.contains('\n') {
        return text.into();
    }
    let newline =
        memchr::memchr(b'\n', &file[at..]).map(|end| at + end).or_else(|| memchr::memrchr(b'\n', file));
    match newline.map(|end| file[..end].ends_with(b"\r")) {
        Some(true) => text.replace("\r\n", "\n").replace('\n', "\r\n").into(),
        Some(false) => text.replace("\r\n", "\n").into(),
        None => text.into(),
    }
}
