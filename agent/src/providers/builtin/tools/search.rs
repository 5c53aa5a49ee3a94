//! Finding files, and text in them.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use regex::RegexBuilder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Desk, readable};
use crate::error::Doing;
use crate::files::FileError;
use crate::{Error, Result};

/// Shows the lines that match a regular expression, as path:line:text. Skips what .gitignore matches, unless that is the path.
#[derive(Deserialize, JsonSchema)]
pub struct Grep {
    pattern: String,
    /// A file or directory to search instead of the whole working directory.
    #[serde(default)]
    path: PathBuf,
    /// Only files that match this, such as *.rs.
    #[serde(default)]
    glob: String,
    #[serde(default)]
    ignore_case: bool,
}

/// Lists the files that match a pattern, such as src/**/*.rs. One without a slash matches names at any depth.
/// Skips what .gitignore matches, unless that is the path.
#[derive(Deserialize, JsonSchema)]
pub struct Glob {
    pattern: String,
    /// A directory to search instead of the whole working directory.
    #[serde(default)]
    path: PathBuf,
}

impl Grep {
    pub(super) fn run(self, desk: &Desk) -> Result<String> {
        let pattern = RegexBuilder::new(&self.pattern)
            .case_insensitive(self.ignore_case)
            .build()
            .map_err(Error::new)?;
        let mut too_large = 0;
        let found = desk.matching(&self.path, &self.glob)?.flat_map(|path| {
            let content = desk.files.read(&path);
            too_large += usize::from(matches!(content, Err(FileError::TooLarge)));
            let content = content.unwrap_or_default();
            let text = readable(&content).unwrap_or_default();
            let lines = text.lines().zip(1..).filter(|(line, _)| pattern.is_match(line));
            // No page holds more lines than bytes.
            let lines = lines.take(desk.max_bytes);
            lines.map(|(line, number)| format!("{}:{number}:{line}", path.display())).collect::<Vec<_>>()
        });
        let mut list = desk.list(found);
        if too_large > 0 {
            list += &format!("\n[{too_large} files were too large to search]");
        }
        Ok(list)
    }
}

impl Glob {
    pub(super) fn run(self, desk: &Desk) -> Result<String> {
        Ok(desk.list(desk.matching(&self.path, &self.pattern)?.map(|path| path.display().to_string())))
    }
}

impl Desk {
    fn matching(&self, under: &Path, glob: &str) -> Result<impl Iterator<Item = PathBuf>> {
        let doing = || format!("cannot search {}", under.display());
        let (root, start) = (self.files.root(), self.files.locate(under).doing(doing)?);
        let glob = match glob.trim_start_matches("./") {
            "" => "**".to_owned(),
            name if !name.contains('/') => format!("**/{name}"),
            path => path.to_owned(),
        };
        let glob =
            GlobBuilder::new(&glob).literal_separator(true).build().map_err(Error::new)?.compile_matcher();
        let files =
            self.files.walk(start.clone()).doing(doing)?.take_while(|_| !self.abandoned.is_cancelled());
        // Models write patterns from the root, from the directory searched, and absolute.
        Ok(files.filter(move |path| {
            let whole = root.join(path);
            [path, whole.strip_prefix(&start).unwrap_or(path)].iter().any(|path| glob.is_match(path))
                || glob.glob().glob().starts_with('/') && glob.is_match(&whole)
        }))
    }

    fn list(&self, lines: impl Iterator<Item = String>) -> String {
        match self.page(lines) {
            (page, _) if page.is_empty() => "No match.".into(),
            (page, false) => page.join("\n"),
            (page, true) => page.join("\n") + "\n[there is more: narrow the search]",
        }
    }
}
