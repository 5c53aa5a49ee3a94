//! What a pull request's events fold into.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Description, Event, Method, Review, Verdict};
use crate::{Aggregate, Failure, RepoId, Sha, TaskId, Time, publish::Landed, repo::Forge};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PullRequest {
    pub repo: RepoId,
    pub forge: Forge,
    pub number: u64,
    pub url: String,
    pub state: State,
    pub head: Sha,
    pub is_draft: bool,
    pub description: Description,
    /// Rises whenever the description or the draft state changes, whoever changed it.
    pub metadata_revision: u64,
    /// Those of `head`, by name.
    pub checks: BTreeMap<String, Check>,
    pub verdict: Verdict,
    pub reviews: Vec<Review>,
    pub merging: Option<Merging>,
    /// Why the last merge failed.
    pub merge_failure: Option<Failure>,
    /// It was handed to the forge's merge queue at this head.
    pub queued: bool,
    pub merge_commit: Option<Sha>,
    /// The task's latest merge, which may be that of an earlier pull request.
    pub landed: Option<Landed>,
    /// The number of events so far. A look at the forge counts only if this has not moved meanwhile.
    pub revision: u64,
    pub updated_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Open,
    Closed,
    Merged,
}

/// A merge that has been requested and has no outcome yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merging {
    pub head: Sha,
    pub method: Method,
    pub anyway: bool,
    pub email: String,
    pub at: Time,
}

impl Aggregate for PullRequest {
    const CATEGORY: &'static str = "pull";
    type Id = TaskId;
    type Event = Event;

    fn start(first: &Event, at: Time) -> Option<Self> {
        let Event::PullRequestOpened { repo, forge, number, head, is_draft, text } = first.clone() else {
            return None;
        };
        Some(Self {
            repo,
            forge,
            number,
            url: text.url,
            state: State::Open,
            head,
            is_draft,
            description: text.description,
            metadata_revision: 0,
            checks: BTreeMap::new(),
            verdict: Verdict::None,
            reviews: vec![],
            merging: None,
            merge_failure: None,
            queued: false,
            merge_commit: None,
            landed: None,
            revision: 0,
            updated_at: at,
        })
    }

    fn apply(&mut self, event: &Event, at: Time) {
        use Event::*;

        (self.revision, self.updated_at) = (self.revision + 1, at);
        match event.clone() {
            PullRequestOpened { .. } => {
                // The revisions go on counting, so that one read from an earlier pull request matches no later.
                let (revision, metadata_revision) = (self.revision, self.metadata_revision + 1);
                if let Some(opened) = Self::start(event, at) {
                    *self = Self { revision, metadata_revision, landed: self.landed, ..opened };
                }
            }
            PullRequestEdited { is_draft, text } => {
                (self.is_draft, self.description) = (is_draft, text);
                self.metadata_revision += 1;
            }
            HeadObserved { head } => {
                (self.head, self.verdict, self.queued) = (head, Verdict::None, false);
                self.checks.clear();
            }
            ChecksObserved { verdict, text, .. } => {
                self.verdict = verdict;
                text.gone.iter().for_each(|name| _ = self.checks.remove(name));
                self.checks.extend(text.changed.into_iter().map(|check| (check.name.clone(), check)));
            }
            ReviewsObserved { text } => self.reviews = text,
            PullRequestClosed {} => (self.state, self.queued) = (State::Closed, false),
            PullRequestReopened {} => self.state = State::Open,
            MergeRequested { head, method, anyway, text } => {
                self.merging = Some(Merging { head, method, anyway, email: text, at });
                (self.merge_failure, self.queued) = (None, false);
            }
            MergeQueued {} => (self.merging, self.queued) = (None, true),
            MergeFailed { code, text: (message, hint) } => {
                (self.merging, self.merge_failure) = (None, Some(Failure { code, message, hint }));
            }
            PullRequestMerged { head, commit } => {
                (self.state, self.head, self.merge_commit) = (State::Merged, head, commit);
                self.landed = commit.map(|commit| Landed { head, commit });
                (self.merging, self.merge_failure, self.queued) = (None, None, false);
            }
        }
    }

    fn unfinished(&self) -> bool {
        self.merging.is_some() || self.has_checks_to_run()
    }
}

impl PullRequest {
    /// On the `plain` forge nobody else runs them.
    pub fn has_checks_to_run(&self) -> bool {
        let pending = |check: &Check| check.state == super::CheckState::Pending;
        self.forge == Forge::Plain && self.state == State::Open && self.checks.values().any(pending)
    }
}
