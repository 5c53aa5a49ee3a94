//! One allow or deny rule, and matching it against one simple command.

use serde::{Deserialize, Serialize};

use super::shell::{Word, program_name};

/// Stands between words in the text that is matched, so that a quoted space is not taken for a boundary.
const GAP: &str = "\u{1}";
/// Stands for a word that only the shell will know, which nothing but a `*` matches.
const UNKNOWN: &str = "\u{2}";

/// A command in which `*` stands for anything. A last ` *` also matches nothing, so `ls *` covers `ls`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    text: String,
    words: Vec<String>,
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match shlex::split(&text) {
            Some(words) if !words.is_empty() => Ok(Self { text: text.trim().to_owned(), words }),
            Some(_) => Err("a permission rule cannot be empty".into()),
            None => Err(format!("the permission rule `{text}` has a quote that is not closed")),
        }
    }
}

impl std::str::FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.text
    }
}

impl Rule {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn covers(&self, run: &[Word]) -> bool {
        self.matches(run.iter().map(known))
    }

    /// Unlike an allow rule, this holds by whichever path the program is named.
    pub(super) fn forbids(&self, run: &[Word]) -> bool {
        self.covers(run)
            || run.split_first().is_some_and(|(program, args)| self.matches_program(program, args))
    }

    /// Whether it could apply once the shell has filled in the rest, or behind options, as in `git -C dir push`.
    pub(super) fn may_forbid(&self, run: &[Word]) -> bool {
        let Some((program, args)) = run.split_first() else { return false };
        let has_options = args.first().is_some_and(|arg| known(arg).starts_with('-'));
        let skips = 0..=if has_options { args.len().min(32) } else { 0 };
        skips.map(|skip| &args[skip..]).any(|args| {
            let Some(unknown) = args.iter().position(Option::is_none) else {
                return self.matches_program(program, args);
            };
            let start =
                std::iter::once(program_name(known(program))).chain(args[..unknown].iter().map(known));
            let start = start.collect::<Vec<_>>().join(GAP) + GAP;
            let pattern = self.words.join(GAP);
            match pattern.split_once('*') {
                Some((fixed, _)) => fixed.starts_with(&start) || start.starts_with(fixed),
                None => pattern.starts_with(&start) || pattern + GAP == start,
            }
        })
    }

    pub(super) fn is_mentioned_in(&self, text: &str) -> bool {
        self.words.iter().flat_map(|word| word.split('*')).all(|piece| text.contains(piece))
    }

    fn matches_program(&self, program: &Word, args: &[Word]) -> bool {
        self.matches(std::iter::once(program_name(known(program))).chain(args.iter().map(known)))
    }

    fn matches<'a>(&self, words: impl Iterator<Item = &'a str>) -> bool {
        let text = words.collect::<Vec<_>>().join(GAP);
        let bare = self.words.split_last().filter(|(last, _)| *last == "*").map(|(_, bare)| bare);
        std::iter::once(&self.words[..]).chain(bare).any(|words| wildcard(&words.join(GAP), &text))
    }
}

fn known(word: &Word) -> &str {
    word.as_deref().unwrap_or(UNKNOWN)
}

fn wildcard(pattern: &str, text: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| text.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    pieces
        .try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1))
        .is_some_and(|rest| rest.ends_with(last))
}
