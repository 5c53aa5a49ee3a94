//! The JSON that GitHub and Gitea have in common.

use std::collections::BTreeMap;

use domain::{
    Sha,
    pull_request::{self, Check, CheckState, Description, ReviewState, Snapshot, State},
};
use serde::Deserialize;

const MAX_NAME: usize = 300;
const MAX_URL: usize = 500;
const MAX_REVIEW: usize = 2000;

#[derive(Deserialize)]
pub struct Pull {
    pub number: u64,
    pub node_id: Option<String>,
    html_url: String,
    state: String,
    title: String,
    body: Option<String>,
    draft: Option<bool>,
    head: Head,
    base: Base,
    merged_at: Option<String>,
    merge_commit_sha: Option<String>,
    /// Unknown while the forge works it out.
    pub mergeable: Option<bool>,
}

#[derive(Deserialize)]
struct Head {
    /// Once the branch is deleted, Gitea has its name only here.
    label: Option<String>,
    r#ref: String,
    sha: Sha,
    repo: Option<Repository>,
}

#[derive(Deserialize)]
struct Base {
    r#ref: String,
    repo: Option<Repository>,
}

#[derive(Deserialize, PartialEq)]
struct Repository {
    id: u64,
}

impl Pull {
    /// Whether it comes from that branch of the repository itself, rather than of a fork.
    pub fn is_from(&self, branch: &str) -> bool {
        self.branch() == branch && self.head.repo == self.base.repo
    }

    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    fn branch(&self) -> &str {
        let deleted = self.head.r#ref.starts_with("refs/pull/");
        self.head.label.as_ref().filter(|_| deleted).unwrap_or(&self.head.r#ref)
    }

    pub fn snapshot(self) -> Snapshot {
        let state = match self.merged_at {
            Some(_) => State::Merged,
            None if self.is_open() => State::Open,
            None => State::Closed,
        };
        Snapshot {
            number: self.number,
            url: self.html_url,
            state,
            head: self.head.sha,
            is_draft: self.draft.unwrap_or_default(),
            description: Description {
                title: self.title,
                body: self.body.unwrap_or_default().replace("\r\n", "\n"),
                base_branch: self.base.r#ref,
            },
            // Before the merge, GitHub gives a trial commit here.
            merge_commit: self
                .merge_commit_sha
                .filter(|_| state == State::Merged)
                .and_then(|sha| sha.parse().ok()),
        }
    }
}

#[derive(Deserialize)]
pub struct CombinedStatus {
    statuses: Option<Vec<Status>>,
}

#[derive(Deserialize)]
struct Status {
    context: String,
    #[serde(alias = "status")]
    state: String,
    target_url: Option<String>,
}

impl CombinedStatus {
    /// From the items, since the combined state says "pending" when there are none.
    pub fn checks(self) -> Vec<Check> {
        self.statuses
            .into_iter()
            .flatten()
            .map(|item| check(&item.context, &item.state, item.target_url))
            .collect()
    }
}

/// A state that we do not know counts as a failure.
pub fn check(name: &str, state: &str, url: Option<String>) -> Check {
    let state = match state {
        "success" | "neutral" | "skipped" => CheckState::Success,
        "pending" => CheckState::Pending,
        _ => CheckState::Failure,
    };
    let url =
        url.filter(|url| url.len() <= MAX_URL && (url.starts_with("https://") || url.starts_with("http://")));
    Check { url, ..Check::new(clip(name, MAX_NAME), state) }
}

/// Adds a `missing` check for each requirement that none meets.
pub fn require(checks: &mut Vec<Check>, required: Vec<String>, meets: impl Fn(&str, &str) -> bool) {
    let unmet = required.iter().filter(|wanted| !checks.iter().any(|check| meets(wanted, &check.name)));
    let missing = Vec::from_iter(unmet.map(|name| Check::new(clip(name, MAX_NAME), CheckState::Missing)));
    checks.extend(missing);
}

#[derive(Deserialize)]
pub struct Review {
    user: Option<User>,
    state: String,
    body: Option<String>,
    commit_id: Option<String>,
    #[serde(default)]
    dismissed: bool,
}

#[derive(Deserialize)]
struct User {
    login: String,
}

/// Each reviewer's last verdict, from reviews in the order of their making. A comment replaces no verdict.
pub fn standings(reviews: Vec<Review>) -> Vec<pull_request::Review> {
    let mut latest = BTreeMap::<String, pull_request::Review>::new();
    for review in reviews {
        let state = match &*review.state {
            _ if review.dismissed => ReviewState::Dismissed,
            "DISMISSED" => ReviewState::Dismissed,
            "APPROVED" => ReviewState::Approved,
            "CHANGES_REQUESTED" | "REQUEST_CHANGES" => ReviewState::ChangesRequested,
            "COMMENTED" | "COMMENT" => ReviewState::Commented,
            _ => continue,
        };
        let Some(User { login: reviewer }) = review.user else { continue };
        let has_verdict =
            latest.get(&reviewer).is_some_and(|earlier| earlier.state != ReviewState::Commented);
        if state != ReviewState::Commented || !has_verdict {
            let body = clip(review.body.as_deref().unwrap_or_default(), MAX_REVIEW).into();
            let commit = review.commit_id.and_then(|sha| sha.parse().ok());
            latest.insert(reviewer.clone(), pull_request::Review { reviewer, state, body, commit });
        }
    }
    latest.into_values().collect()
}

fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reviewers_last_verdict_counts() {
        let history = [
            ("a", "APPROVED"),
            ("b", "COMMENT"),
            ("a", "REQUEST_CHANGES"),
            ("a", "COMMENTED"),
            ("c", "PENDING"),
        ];
        let reviews = history.map(|(login, state)| json!({"user": {"login": login}, "state": state}));
        let found = standings(serde_json::from_value(json!(reviews)).unwrap());
        let found = Vec::from_iter(found.iter().map(|review| (&*review.reviewer, review.state)));
        assert_eq!(found, [("a", ReviewState::ChangesRequested), ("b", ReviewState::Commented)]);
    }

    #[test]
    fn an_unknown_state_blocks_and_only_web_links_are_kept() {
        let check = check("x", "brand_new", Some("javascript:alert(1)".into()));
        assert_eq!(check, Check::new("x", CheckState::Failure));
    }
}
