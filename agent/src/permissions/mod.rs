//! Deciding what an agent may do without asking.
//!
//! Invariant: a command runs unasked only if allow rules cover every part of it and no deny rule may apply to any.

mod rule;
mod shell;
#[cfg(test)]
mod tests;

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use rule::Rule;

use crate::{Confinement, Options};

/// The `[permissions]` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Permissions {
    pub allow: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// Runs whatever no deny rule stands against.
    pub allow_all: bool,
}

/// Something that an agent wants to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// A shell command, exactly as it will run.
    Command(String),
    /// A shell command that will run in the [confined shell](crate::Context::confined_shell), if there is one.
    Confined(String),
    /// Reading files or directories. Relative paths start at the working directory.
    Read(Vec<PathBuf>),
    /// Creating, changing or deleting files.
    Write(Vec<PathBuf>),
    /// Anything else, described for a person, such as `WebFetch https://example.com`.
    Other(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    Allow,
    Ask,
    Deny(String),
}

impl Action {
    pub(crate) fn judge(&self, options: &Options) -> Ruling {
        let (rules, confinement) = (&options.permissions, options.confinement.as_ref());
        let hidden = |path: &PathBuf| {
            confinement.is_some_and(|confinement| {
                resolve(&options.cwd.join(path)).is_none_or(|path| confinement.hides(&options.cwd, &path))
            })
        };
        let roots = [Some(options.cwd.clone()), confinement.map(Confinement::temp_dir)];
        let roots: Vec<_> = roots.iter().flatten().filter_map(|root| resolve(root)).collect();
        let inside = |paths: &[PathBuf], fit: fn(&Path) -> bool| {
            let within = |path: PathBuf| roots.iter().any(|root| path.strip_prefix(root).is_ok_and(fit));
            !paths.is_empty() && paths.iter().all(|path| resolve(&options.cwd.join(path)).is_some_and(within))
        };
        match self {
            _ if !options.tools => Ruling::Deny("this turn has no tools".into()),
            Self::Command(command) => rules.judge(command, rules.allow_all),
            Self::Confined(command) => {
                let confined = confinement.and_then(|confinement| confinement.bash(options)).is_some();
                rules.judge(command, rules.allow_all || confined)
            }
            Self::Other(text) => rules.judge_description(text),
            Self::Read(paths) | Self::Write(paths) if paths.iter().any(hidden) => {
                Ruling::Deny("it is outside this task's checkout, among the server's own files".into())
            }
            Self::Read(paths) if inside(paths, |_| true) => Ruling::Allow,
            Self::Write(paths) if inside(paths, outside_git) => Ruling::Allow,
            _ if rules.allow_all => Ruling::Allow,
            _ => Ruling::Ask,
        }
    }

    /// What identifies it for "always".
    pub(crate) fn subject(&self) -> String {
        match self {
            Self::Command(text) | Self::Confined(text) | Self::Other(text) => text.clone(),
            Self::Read(paths) => format!("Read {paths:?}"),
            Self::Write(paths) => format!("Write {paths:?}"),
        }
    }

    pub(crate) fn question(&self) -> String {
        match self {
            Self::Command(command) | Self::Confined(command) => format!("Run: {command}"),
            _ => self.subject(),
        }
    }
}

impl Permissions {
    fn judge(&self, command: &str, by_default: bool) -> Ruling {
        let script = shell::parse(command);
        let is_whole = |rule: &Rule| rule.as_str() == command.trim();
        let forbids = |rule: &&Rule| is_whole(rule) || script.runs().any(|run| rule.forbids(run));
        if let Some(rule) = self.deny.iter().find(forbids) {
            return Ruling::Deny(format!("the rule `{}` forbids it", rule.as_str()));
        }
        let doubtful =
            self.deny.iter().any(|rule| script.opaque || script.runs().any(|run| rule.may_forbid(run)));
        let covered = script.plain
            && !script.commands.is_empty()
            && script.commands.iter().all(|run| self.allow.iter().any(|rule| rule.covers(run)));
        let allowed = by_default || covered || self.allow.iter().any(is_whole);
        if allowed && !doubtful { Ruling::Allow } else { Ruling::Ask }
    }

    /// A description may be a bare command, or prose around one.
    fn judge_description(&self, text: &str) -> Ruling {
        match self.judge(text, self.allow_all) {
            Ruling::Allow if self.deny.iter().any(|rule| rule.is_mentioned_in(text)) => Ruling::Ask,
            ruling => ruling,
        }
    }
}

/// Git runs what its directory says, so a write there is as good as a command.
pub(crate) fn outside_git(path: &Path) -> bool {
    !path.iter().any(|part| part.eq_ignore_ascii_case(".git"))
}

/// Where a path leads, through links, even if its last parts do not exist yet. `None` if that cannot be told.
pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let plain = rest.components().all(|part| matches!(part, Component::Normal(_)));
    let mut resolved = existing.canonicalize().ok().filter(|_| plain)?;
    resolved.extend(rest);
    Some(resolved)
}
