//! The stored format of a pull request's stream.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, RepoId, Sha, repo::Forge};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Event {
    PullRequestOpened {
        repo: RepoId,
        forge: Forge,
        number: u64,
        head: Sha,
        is_draft: bool,
        #[serde(default)]
        text: Opening,
    },
    PullRequestEdited {
        is_draft: bool,
        #[serde(default)]
        text: Description,
    },
    HeadObserved {
        head: Sha,
    },
    ChecksObserved {
        head: Sha,
        verdict: Verdict,
        #[serde(default)]
        text: CheckChanges,
    },
    ReviewsObserved {
        #[serde(default)]
        text: Vec<Review>,
    },
    PullRequestClosed {},
    PullRequestReopened {},
    /// The text is the email address of the member who asked.
    MergeRequested {
        head: Sha,
        method: Method,
        /// A person chose to merge whatever the checks say, and although work may be unpublished.
        anyway: bool,
        #[serde(default)]
        text: String,
    },
    /// The forge took it into its merge queue, which may still turn it down.
    MergeQueued {},
    /// The text is the reason, then what to do about it.
    MergeFailed {
        code: Code,
        #[serde(default)]
        text: (String, Option<String>),
    },
    PullRequestMerged {
        head: Sha,
        /// Absent if the forge does not name it.
        commit: Option<Sha>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Opening {
    pub url: String,
    pub description: Description,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Description {
    pub title: String,
    pub body: String,
    pub base_branch: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Method {
    #[default]
    Merge,
    Squash,
    Rebase,
}

/// Only the differences are stored, since each of hundreds of checks reports several times.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckChanges {
    pub changed: Vec<Check>,
    pub gone: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub name: String,
    pub state: CheckState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The end of what a failed check command printed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl Check {
    pub fn new(name: impl Into<String>, state: CheckState) -> Self {
        Self { name: name.into(), state, url: None, output: None }
    }
}

// Worst first. `missing` is a required check that has not reported.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CheckState {
    Failure,
    Pending,
    Missing,
    Success,
}

// The worst state among a commit's checks, or `none` if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Failure,
    Pending,
    Missing,
    Success,
    None,
}

/// Where one reviewer stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    pub reviewer: String,
    pub state: ReviewState,
    /// The start of what they wrote.
    pub body: String,
    /// The commit that they reviewed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Sha>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewState {
    Approved,
    ChangesRequested,
    Commented,
    Dismissed,
}
