//! What a look at the forge changes, and when a merge is allowed.

use std::collections::BTreeMap;

use super::{
    Check, CheckChanges, CheckState, Description, Event, Method, Opening, PullRequest, Review, State, Verdict,
};
use crate::{Code, Refuses, RepoId, Sha, publish::GitState, repo::Forge};

/// A pull request as its forge has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub number: u64,
    pub url: String,
    pub state: State,
    pub head: Sha,
    pub is_draft: bool,
    pub description: Description,
    pub merge_commit: Option<Sha>,
}

impl From<&PullRequest> for Snapshot {
    fn from(pull: &PullRequest) -> Self {
        let PullRequest { number, state, head, is_draft, merge_commit, .. } = *pull;
        Self {
            number,
            url: pull.url.clone(),
            state,
            head,
            is_draft,
            description: pull.description.clone(),
            merge_commit,
        }
    }
}

/// What is absent was not looked at.
#[derive(Clone, Debug)]
pub struct Observation {
    pub snapshot: Snapshot,
    pub checks: Option<Vec<Check>>,
    pub reviews: Option<Vec<Review>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Merge<'a> {
    pub reviewed: Sha,
    pub method: Method,
    pub email: &'a str,
    /// The repository is marked as having no checks.
    pub no_checks: bool,
    /// The task's checkout, or `None` when a person merges anyway.
    pub checkout: Option<&'a GitState>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("this task has no pull request")]
    NotOpened,
    #[error("the pull request is {0}")]
    NotOpen(State),
    #[error("the pull request's head is now {0}")]
    HeadChanged(Sha),
    #[error("the pull request's current metadata revision is {0}")]
    Conflict(u64),
    #[error("the pull request is being merged")]
    Merging,
    #[error("the pull request is still a draft")]
    Draft,
    #[error("a sync of the task is not finished")]
    Syncing,
    #[error("the task has uncommitted changes in {0} file(s)")]
    Uncommitted(usize),
    #[error("the task has {0} commit(s) that are not pushed")]
    Unpushed(u64),
    #[error("it conflicts with its base branch in {0}")]
    Conflicts(String),
    #[error("these checks failed: {0}")]
    ChecksFailing(String),
    #[error("these checks have not finished: {0}")]
    ChecksPending(String),
    #[error("these required checks have not reported: {0}")]
    ChecksMissing(String),
    #[error("the pull request has no checks")]
    NoChecks,
}

impl Refuses for Refusal {
    fn code(&self) -> Code {
        match self {
            Self::NotOpened | Self::Draft | Self::Syncing | Self::Uncommitted(_) | Self::Unpushed(_) => {
                Code::NotPublished
            }
            Self::NotOpen(_) => Code::PullRequestClosed,
            Self::HeadChanged(_) => Code::HeadChanged,
            Self::Conflict(_) => Code::RevisionConflict,
            Self::Merging => Code::OperationRunning,
            Self::Conflicts(_) => Code::MergeConflict,
            Self::ChecksFailing(_) => Code::ChecksFailing,
            Self::ChecksPending(_) => Code::ChecksPending,
            Self::ChecksMissing(_) | Self::NoChecks => Code::ChecksMissing,
        }
    }

    fn hint(&self) -> Option<&'static str> {
        Some(match self {
            Self::NotOpened | Self::NotOpen(_) => "Open one with the action create of rivets_run_pr_action.",
            Self::HeadChanged(_) => "Review the new commits, then merge that head.",
            Self::Conflict(_) => {
                "Read it with rivets_pr_workspace, so that you overwrite nobody's edit unseen."
            }
            Self::Draft => "Save the draft with isDraft false, then call rivets_update_pr.",
            Self::Syncing => "Run continue-sync or abort-sync.",
            Self::Uncommitted(_) => "Commit and push them, or discard them.",
            Self::Unpushed(_) => "Push them, and review the new head.",
            Self::Conflicts(_) => "Run sync-base, have the conflicts resolved, push, and review again.",
            Self::ChecksFailing(_) => "rivets_pr_workspace has the details.",
            Self::Merging | Self::ChecksPending(_) | Self::ChecksMissing(_) => "Try again in a while.",
            Self::NoChecks => {
                "They may not have started yet. With `rivetd repo set`, an operator can add one on the plain forge \
                 (`--check`), or allow merges without any (`--no-checks`)."
            }
        })
    }
}

impl PullRequest {
    /// The events that bring `known` up to date. A pull request with another number takes its place.
    pub fn observe(known: Option<&Self>, repo: RepoId, forge: Forge, seen: &Observation) -> Vec<Event> {
        use Event::*;

        let Snapshot { number, state, head, is_draft, merge_commit, .. } = seen.snapshot;
        let description = seen.snapshot.description.clone();
        let known = known.filter(|known| (known.forge, known.number) == (forge, number));
        let mut events = vec![];
        match known {
            Some(known) if known.state == State::Merged => return events,
            Some(known) => {
                if (known.is_draft, &known.description) != (is_draft, &description) {
                    events.push(PullRequestEdited { is_draft, text: description });
                }
                events.extend((known.head != head).then_some(HeadObserved { head }));
            }
            None => {
                let text = Opening { url: seen.snapshot.url.clone(), description };
                events.push(PullRequestOpened { repo, forge, number, head, is_draft, text });
            }
        }
        if let Some(checks) = &seen.checks {
            events.extend(changed_checks(known.filter(|known| known.head == head), head, checks));
        }
        if let Some(reviews) = &seen.reviews
            && reviews != known.map_or(&[][..], |known| &known.reviews)
        {
            events.push(ReviewsObserved { text: reviews.clone() });
        }
        if state != known.map_or(State::Open, |known| known.state) {
            events.push(match state {
                State::Open => PullRequestReopened {},
                State::Closed => PullRequestClosed {},
                State::Merged => PullRequestMerged { head, commit: merge_commit },
            });
        }
        events
    }

    /// Replaces the checks of the same names, if `head` is still the head.
    pub fn report(&self, head: Sha, results: impl IntoIterator<Item = Check>) -> Option<Event> {
        let mut checks = self.checks.clone();
        for result in results {
            checks.entry(result.name.clone()).and_modify(|check| *check = result);
        }
        let checks = Vec::from_iter(checks.into_values());
        changed_checks(Some(self), head, &checks).filter(|_| head == self.head)
    }

    pub fn merge(&self, merge: Merge) -> Result<Option<Event>, Refusal> {
        let Merge { reviewed, method, email, no_checks, checkout } = merge;
        match &self.merging {
            // A retry after a lost reply must not ask the forge a second time.
            Some(merging) if merging.head == reviewed => return Ok(None),
            Some(_) => return Err(Refusal::Merging),
            None if self.state == State::Merged && self.head == reviewed => return Ok(None),
            None => self.mergeable_at(reviewed)?,
        }
        if let Some(git) = checkout {
            match git.remote_head_sha {
                // A forge can be slow to notice a push.
                Some(pushed) if pushed != reviewed => return Err(Refusal::HeadChanged(pushed)),
                _ if git.syncing => return Err(Refusal::Syncing),
                _ if git.uncommitted > 0 => return Err(Refusal::Uncommitted(git.uncommitted)),
                _ if git.unpushed > 0 => return Err(Refusal::Unpushed(git.unpushed)),
                _ if !git.base_conflicts.is_empty() => return Err(Refusal::conflicts(&git.base_conflicts)),
                _ => self.checks_pass(no_checks)?,
            }
        }
        let anyway = checkout.is_none();
        Ok(Some(Event::MergeRequested { head: reviewed, method, anyway, text: email.into() }))
    }

    /// What holds even for a person who merges anyway.
    pub fn mergeable_at(&self, reviewed: Sha) -> Result<(), Refusal> {
        match self.state {
            _ if self.head != reviewed => Err(Refusal::HeadChanged(self.head)),
            State::Open if self.is_draft => Err(Refusal::Draft),
            State::Open => Ok(()),
            state => Err(Refusal::NotOpen(state)),
        }
    }

    pub fn checks_pass(&self, no_checks: bool) -> Result<(), Refusal> {
        match self.verdict {
            Verdict::Success => Ok(()),
            Verdict::None if no_checks => Ok(()),
            Verdict::None => Err(Refusal::NoChecks),
            Verdict::Failure => Err(Refusal::ChecksFailing(self.names(CheckState::Failure))),
            Verdict::Pending => Err(Refusal::ChecksPending(self.names(CheckState::Pending))),
            Verdict::Missing => Err(Refusal::ChecksMissing(self.names(CheckState::Missing))),
        }
    }

    pub fn editable_at(&self, metadata_revision: u64) -> Result<(), Refusal> {
        match self.state {
            _ if self.merging.is_some() => Err(Refusal::Merging),
            State::Open if self.metadata_revision == metadata_revision => Ok(()),
            State::Open => Err(Refusal::Conflict(self.metadata_revision)),
            state => Err(Refusal::NotOpen(state)),
        }
    }

    fn names(&self, state: CheckState) -> String {
        let checks = self.checks.values().filter(|check| check.state == state);
        some_of(&Vec::from_iter(checks.map(|check| check.name.clone())))
    }
}

impl Refusal {
    pub fn conflicts(files: &[String]) -> Self {
        Self::Conflicts(some_of(files))
    }
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(10) {
        Some((shown, [_, ..])) => format!("{} and more", shown.join(", ")),
        _ => names.join(", "),
    }
}

fn changed_checks(known: Option<&PullRequest>, head: Sha, seen: &[Check]) -> Option<Event> {
    // Two workflows can each have a job of one name. The worse one counts.
    let mut now = BTreeMap::<&String, &Check>::new();
    for check in seen {
        let worst = now.entry(&check.name).or_insert(check);
        if (check.state, &check.url) < (worst.state, &worst.url) {
            *worst = check;
        }
    }
    let verdict = match now.values().map(|check| check.state).min() {
        Some(CheckState::Failure) => Verdict::Failure,
        Some(CheckState::Pending) => Verdict::Pending,
        Some(CheckState::Missing) => Verdict::Missing,
        Some(CheckState::Success) => Verdict::Success,
        None => Verdict::None,
    };
    let none = BTreeMap::new();
    let (before, was) = known.map_or((&none, Verdict::None), |known| (&known.checks, known.verdict));
    let changed = now.values().copied().filter(|&check| before.get(&check.name) != Some(check));
    let text = CheckChanges {
        changed: changed.cloned().collect(),
        gone: before.keys().filter(|name| !now.contains_key(name)).cloned().collect(),
    };
    (verdict != was || text != CheckChanges::default()).then_some(Event::ChecksObserved {
        head,
        verdict,
        text,
    })
}
