//! What a task's next commit and its pull request are to say.
//!
//! Invariant: a save names the revision that it replaces, so of several saves at one revision exactly one wins.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Aggregate, Code, Refuses, TaskId, Time};

/// In characters. GitHub and Gitea take no more, once Gitea's mark of a draft is added.
pub const MAX_TITLE: usize = 250;
/// In bytes of JSON, like the next, so that a whole draft always fits one tool result.
pub const MAX_BODY: usize = 40_000;
pub const MAX_COMMIT_MESSAGE: usize = 8_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    DraftSaved {
        is_draft: bool,
        #[serde(default)]
        text: DraftText,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DraftText {
    pub title: String,
    pub body: String,
    /// Absent for the branch that the task was prepared against.
    pub base_branch: Option<String>,
    pub commit_message: String,
}

/// The default is a draft that has never been saved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Draft {
    pub revision: u64,
    pub is_draft: bool,
    pub text: DraftText,
}

/// What is absent stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Edit {
    pub title: Option<String>,
    pub body: Option<String>,
    pub base_branch: Option<String>,
    pub is_draft: Option<bool>,
    pub commit_message: Option<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the draft's current revision is {0}")]
    Conflict(u64),
    #[error("title must be one line of at most {MAX_TITLE} characters")]
    BadTitle,
    #[error("{0} is longer than {1} bytes")]
    TooLong(&'static str, usize),
    #[error("{0} holds a NUL character")]
    Nul(&'static str),
    #[error("the draft has no title")]
    NoTitle,
    #[error("the draft has neither a commit message nor a title")]
    NoMessage,
}

impl Refuses for Refusal {
    fn code(&self) -> Code {
        match self {
            Self::Conflict(_) => Code::RevisionConflict,
            Self::BadTitle | Self::TooLong(..) | Self::Nul(_) | Self::NoTitle | Self::NoMessage => {
                Code::InvalidArgument
            }
        }
    }

    fn hint(&self) -> Option<&'static str> {
        match self {
            Self::Conflict(_) => Some("Read it with rivets_pr_workspace, then try again at that revision."),
            Self::NoTitle | Self::NoMessage => Some("Save one with rivets_save_pr_draft."),
            Self::BadTitle | Self::TooLong(..) | Self::Nul(_) => None,
        }
    }
}

impl Aggregate for Draft {
    const CATEGORY: &'static str = "draft";
    type Id = TaskId;
    type Event = Event;

    fn start(_: &Event, _: Time) -> Option<Self> {
        Some(Self::default())
    }

    fn apply(&mut self, Event::DraftSaved { is_draft, text }: &Event, _: Time) {
        *self = Self { revision: self.revision + 1, is_draft: *is_draft, text: text.clone() };
    }
}

impl Draft {
    pub fn save(&self, expected: u64, edit: &Edit) -> Result<Event, Refusal> {
        let field = |name, new: &Option<String>, old: &String, most| match new {
            Some(new) => tidy(name, new, most),
            None => Ok(old.clone()),
        };
        let old = &self.text;
        let text = DraftText {
            title: field("title", &edit.title, &old.title, usize::MAX)?.trim().into(),
            body: field("body", &edit.body, &old.body, MAX_BODY)?,
            base_branch: edit.base_branch.clone().or_else(|| old.base_branch.clone()),
            commit_message: field(
                "commitMessage",
                &edit.commit_message,
                &old.commit_message,
                MAX_COMMIT_MESSAGE,
            )?,
        };
        if text.title.contains(['\n', '\r']) || text.title.chars().count() > MAX_TITLE {
            return Err(Refusal::BadTitle);
        }
        self.at(expected)?;
        Ok(Event::DraftSaved { is_draft: edit.is_draft.unwrap_or(self.is_draft), text })
    }

    pub fn at(&self, revision: u64) -> Result<&Self, Refusal> {
        if revision == self.revision { Ok(self) } else { Err(Refusal::Conflict(self.revision)) }
    }

    pub fn title(&self) -> Result<&str, Refusal> {
        Some(self.text.title.as_str()).filter(|title| !title.is_empty()).ok_or(Refusal::NoTitle)
    }

    pub fn commit_message(&self) -> Result<&str, Refusal> {
        let choices = [self.text.commit_message.trim(), &self.text.title];
        choices.into_iter().find(|message| !message.is_empty()).ok_or(Refusal::NoMessage)
    }
}

/// Text as git and the forges keep it: no byte order mark, and Unix line ends.
fn tidy(name: &'static str, text: &str, most: usize) -> Result<String, Refusal> {
    if text.contains('\0') {
        return Err(Refusal::Nul(name));
    }
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    if serde_json::to_vec(&text).is_ok_and(|json| json.len() - 2 > most) {
        return Err(Refusal::TooLong(name, most));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::given;

    fn titled(title: &str) -> Edit {
        Edit { title: Some(title.into()), ..Edit::default() }
    }

    #[test]
    fn a_save_keeps_what_it_does_not_name() {
        let first = Edit { body: Some("\u{feff}a\r\nb".into()), is_draft: Some(true), ..titled("One") };
        let first = Draft::default().save(0, &first).unwrap();
        let second = given::<Draft>([first.clone()]).save(1, &titled(" Caf\u{e9}\r\n")).unwrap();
        let draft: Draft = given([first, second]);
        assert_eq!((draft.revision, draft.is_draft), (2, true));
        assert_eq!((draft.title(), &*draft.text.body), (Ok("Caf\u{e9}"), "a\nb"));
        assert_eq!(draft.commit_message(), Ok("Caf\u{e9}"));
        assert_eq!(draft.save(1, &titled("Late")), Err(Refusal::Conflict(2)));
    }

    #[test]
    fn what_git_or_a_forge_would_refuse_is_refused() {
        let save = |edit| Draft::default().save(0, &edit);
        assert_eq!(save(titled("a\nb")), Err(Refusal::BadTitle));
        assert_eq!(save(titled(&"\u{e9}".repeat(MAX_TITLE + 1))), Err(Refusal::BadTitle));
        assert_eq!(save(titled("a\0")), Err(Refusal::Nul("title")));
        let body = |body| save(Edit { body: Some(body), ..Edit::default() });
        assert!(body("a".repeat(MAX_BODY)).is_ok());
        assert_eq!(body("\"".repeat(MAX_BODY)), Err(Refusal::TooLong("body", MAX_BODY)));
    }
}
