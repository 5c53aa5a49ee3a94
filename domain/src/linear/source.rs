//! The issue that a task belongs to, and what that issue has been told of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Aggregate, Code, TaskId, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    /// It is also the intent to give the issue a link to the task.
    IssueLinked {
        /// An identifier changes when its issue moves to another team. This does not.
        issue: Uuid,
        /// The issue started the task, and so is told how it goes.
        from_linear: bool,
        #[serde(default)]
        text: Heading,
    },
    IssueLinkAttached {},
    IssueLinkFailed {
        code: Code,
    },
    /// In the same append as the comments that tell of it.
    ProgressReported {
        /// The position in the log up to which the task's events were taken into account.
        through: u64,
        progress: Progress,
    },
}

/// As they were when the task was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heading {
    pub identifier: String,
    pub title: String,
    pub url: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// How often the task has come to a stop.
    pub stops: u64,
    /// The number of its pull request.
    pub pull_request: Option<u64>,
    pub merged: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    pub issue: Uuid,
    pub from_linear: bool,
    pub heading: Heading,
    pub link_is_due: bool,
    pub reported: Progress,
}

impl Aggregate for Source {
    const CATEGORY: &'static str = "source";
    type Id = TaskId;
    type Event = Event;

    fn start(first: &Event, _: Time) -> Option<Self> {
        let Event::IssueLinked { issue, from_linear, text } = first.clone() else { return None };
        Some(Self { issue, from_linear, heading: text, link_is_due: true, reported: Progress::default() })
    }

    fn apply(&mut self, event: &Event, _: Time) {
        match *event {
            Event::IssueLinked { .. } => {}
            Event::IssueLinkAttached {} | Event::IssueLinkFailed { .. } => self.link_is_due = false,
            Event::ProgressReported { progress, .. } => self.reported = progress,
        }
    }

    fn unfinished(&self) -> bool {
        self.link_is_due
    }
}

impl Source {
    pub fn settle_link(&self, failure: Option<Code>) -> Option<Event> {
        self.link_is_due
            .then(|| failure.map_or(Event::IssueLinkAttached {}, |code| Event::IssueLinkFailed { code }))
    }
}

impl Heading {
    /// Starts a prompt with the issue's name, on one line whatever its title holds.
    pub fn introduce(&self, prompt: &str) -> String {
        let line = format!("Linear issue {}: {} ({})", self.identifier, self.title, self.url);
        let words = line.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        format!("{}\n\n{prompt}", Vec::from_iter(words).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_cannot_add_lines_to_the_prompt() {
        let heading =
            Heading { identifier: "ENG-1".into(), title: "a\r\nb\u{2028}c".into(), url: "u".into() };
        assert_eq!(heading.introduce(" Go."), "Linear issue ENG-1: a b c (u)\n\n Go.");
    }
}
