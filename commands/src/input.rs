//! Checks on what callers type. Each error names the argument.

use domain::Failure;

use crate::{Result, fit::json_len};

/// The most bytes in a prompt or message, as JSON, so that it fits one message on any bus.
pub const MAX_TEXT: usize = 500_000;
const MAX_LINE: usize = 256;
const MAX_PATH: usize = 4096;
const MAX_PATHS: usize = 5000;

/// Text for an agent, which is kept as written.
pub fn text(argument: &str, text: &str) -> Result<()> {
    if trim(text).is_empty() {
        return Err(Failure::invalid(format!("{argument} is empty")));
    }
    if json_len(&text) > MAX_TEXT {
        let failure = Failure::invalid(format!("{argument} is longer than {MAX_TEXT} bytes"));
        return Err(failure.hint("Put long material in a file in the repository, and name that."));
    }
    Ok(())
}

/// A name or title: one short line, without the space around it.
pub fn line(argument: &str, text: &str) -> Result<String> {
    let problem = match trim(text) {
        "" => "is empty".into(),
        line if line.chars().nth(MAX_LINE).is_some() => format!("is longer than {MAX_LINE} characters"),
        line if line.contains(char::is_control) => "must be one line, without control characters".into(),
        line => return Ok(line.into()),
    };
    Err(Failure::invalid(format!("{argument} {problem}")))
}

/// As [`line`], where a blank one counts as absent.
pub fn optional_line(argument: &str, text: Option<&str>) -> Result<Option<String>> {
    present(text).map(|text| line(argument, text)).transpose()
}

pub fn present(text: Option<&str>) -> Option<&str> {
    text.filter(|text| !trim(text).is_empty())
}

pub fn email(text: &str) -> Result<String> {
    let email = line("email", text)?.to_lowercase();
    let odd = |c: char| c.is_whitespace() || "<>,".contains(c);
    match email.split_once('@') {
        Some((user, host)) if !user.is_empty() && !host.is_empty() && !email.contains(odd) => Ok(email),
        _ => Err(Failure::invalid(format!("{email:?} is not an email address"))),
    }
}

/// By the rules of `git check-ref-format --branch`, so it can never be taken for an option or a revision.
pub fn branch(argument: &str, text: &str) -> Result<String> {
    let name = line(argument, text)?;
    let name = name.strip_prefix("refs/heads/").unwrap_or(&name);
    let bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    let bad = name.starts_with('-')
        || name.ends_with('.')
        || matches!(name, "@" | "HEAD")
        || name.contains([' ', '~', '^', ':', '?', '*', '[', '\\'])
        || ["..", "@{"].iter().any(|mark| name.contains(mark))
        || name.split('/').any(bad_part);
    if bad {
        Err(Failure::invalid(format!("{argument} {name:?} is not a valid branch name")))
    } else {
        Ok(name.into())
    }
}

/// Only the size: the worker knows what a path may be.
pub fn paths(argument: &str, paths: &[String]) -> Result<()> {
    if paths.iter().any(|path| path.len() > MAX_PATH) {
        return Err(Failure::invalid(format!("a path in {argument} is longer than {MAX_PATH} bytes")));
    }
    if paths.len() > MAX_PATHS || json_len(&paths) > MAX_TEXT {
        let failure =
            Failure::invalid(format!("{argument} holds more than {MAX_PATHS} paths or {MAX_TEXT} bytes"));
        return Err(failure.hint("Name their folders instead."));
    }
    Ok(())
}

/// A page size. More than `most` gets `most`, since the reply says where to go on.
pub fn limit(limit: Option<u64>, default: usize, most: usize) -> Result<usize> {
    match limit {
        None => Ok(default),
        Some(0) => Err(Failure::invalid(format!("limit must be from 1 to {most}"))),
        Some(limit) => Ok(limit.min(most as u64) as usize),
    }
}

fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_follow_gits_rules() {
        for (typed, name) in [(" main\r\n", "main"), ("refs/heads/a/b", "a/b"), ("caf\u{e9}", "caf\u{e9}")] {
            assert_eq!(branch("baseBranch", typed).unwrap(), name);
        }
        for bad in [
            "--upload-pack=x",
            "a..b",
            "a b",
            "main~1",
            "a/",
            "a//b",
            "a/.b",
            "a.lock",
            "HEAD",
            "a@{1}",
            "a:b",
        ] {
            assert!(branch("baseBranch", bad).unwrap_err().message.contains("baseBranch"), "{bad}");
        }
    }

    #[test]
    fn emails_are_compared_as_people_mean_them() {
        assert_eq!(email("\u{feff} Dev@Example.COM\r\n").unwrap(), "dev@example.com");
        for bad in ["dev", "@example.com", "dev@", "Dev <dev@example.com>", "a@b\nc"] {
            assert!(email(bad).is_err(), "{bad}");
        }
    }
}
