//! Gitea, and Forgejo, which has the same API.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use domain::{
    Code, Failure,
    pull_request::{Check, Description, Merging, Review, Snapshot},
};
use globset::Glob;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use super::{
    Forge, Hosted, Merged,
    http::Reply,
    wire::{self, CombinedStatus, Pull},
};

/// A title that begins with one of these makes a draft.
const DRAFT_MARKS: [&str; 2] = ["WIP:", "[WIP]"];
/// After a push or an edit, Gitea refuses to merge until it has tested the merge.
const TESTING: Duration = Duration::from_secs(60);

pub(super) struct Gitea(pub Hosted);

#[derive(Default, Deserialize)]
struct Branch {
    enable_status_check: bool,
    status_check_contexts: Option<Vec<String>>,
}

#[async_trait]
impl Forge for Gitea {
    async fn find(&self, branch: &str, base_branch: &str) -> Result<Option<Snapshot>, Failure> {
        let path = [vec!["pulls", base_branch], branch.split('/').collect()].concat();
        let found = self.0.at(&path).await?.get().await?.found::<Pull>()?.filter(|pull| pull.is_from(branch));
        let Some(first) = found else {
            // A person may have just opened one against another base.
            let latest = self.0.at(&["pulls"]).await?.query(&[("state", "open"), ("sort", "recentupdate")]);
            let latest: Vec<Pull> = latest.get().await?.found()?.unwrap_or_default();
            return Ok(latest.into_iter().find(|pull| pull.is_from(branch)).map(snapshot));
        };
        if first.is_open() {
            return Ok(Some(snapshot(first)));
        }
        // That route gives the oldest of several, and no list can be narrowed to a branch.
        let open = self.0.at(&["pulls"]).await?.query(&[("state", "open")]).all::<Pull>(Reply::json).await?;
        let latest = self.0.at(&["pulls"]).await?.query(&[("state", "closed"), ("sort", "recentupdate")]);
        let all = open.into_iter().chain(latest.get().await?.json::<Vec<Pull>>()?).chain([first]);
        Ok(all
            .filter(|pull| pull.is_from(branch))
            .max_by_key(|pull| (pull.is_open(), pull.number))
            .map(snapshot))
    }

    async fn open(&self, branch: &str, text: &Description, is_draft: bool) -> Result<Snapshot, Failure> {
        let new = json!({"head": branch, "base": text.base_branch, "title": title(text, is_draft), "body": text.body});
        self.0.at(&["pulls"]).await?.send(Method::POST, new).await?.json().map(snapshot)
    }

    async fn read(&self, number: u64) -> Result<Option<Snapshot>, Failure> {
        Ok(self.0.pull(number).await?.map(snapshot))
    }

    async fn update(
        &self,
        current: &Snapshot,
        text: &Description,
        is_draft: bool,
    ) -> Result<Snapshot, Failure> {
        let edit = json!({"base": text.base_branch, "title": title(text, is_draft), "body": text.body});
        let endpoint = self.0.at(&["pulls", &current.number.to_string()]).await?;
        endpoint.send(Method::PATCH, edit).await?.json().map(snapshot)
    }

    async fn checks(&self, pull: &Snapshot) -> Result<Vec<Check>, Failure> {
        let statuses = self.0.at(&["commits", pull.head.as_str(), "status"]).await?;
        let base = self.0.at(&["branches", &pull.description.base_branch]).await?;
        let (mut checks, base) =
            tokio::try_join!(statuses.all(|page| page.json().map(CombinedStatus::checks)), base.get())?;
        let base: Branch = base.found()?.unwrap_or_default();
        let required = base.status_check_contexts.filter(|_| base.enable_status_check).unwrap_or_default();
        wire::require(&mut checks, required, |pattern, name| {
            pattern == name || Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(name))
        });
        Ok(checks)
    }

    async fn reviews(&self, number: u64) -> Result<Vec<Review>, Failure> {
        self.0
            .at(&["pulls", &number.to_string(), "reviews"])
            .await?
            .all(Reply::json)
            .await
            .map(wire::standings)
    }

    async fn merge(&self, pull: &Snapshot, merge: &Merging) -> Result<Merged, Failure> {
        let endpoint = self.0.at(&["pulls", &pull.number.to_string(), "merge"]).await?;
        let started = Instant::now();
        loop {
            let reply = endpoint
                .send(Method::POST, json!({"Do": merge.method, "head_commit_id": merge.head}))
                .await?;
            let reason = reply.reason().to_lowercase();
            let code = match reply.status {
                StatusCode::OK => {
                    return Ok(Merged::Done(self.read(pull.number).await?.and_then(|now| now.merge_commit)));
                }
                // It says so of a conflict too, and its API does not tell the two apart.
                StatusCode::METHOD_NOT_ALLOWED if reason.contains("try again later") => {
                    if started.elapsed() < TESTING {
                        tokio::time::sleep(Duration::from_millis(500)).await;
                        continue;
                    }
                    Code::ForgeRefused
                }
                StatusCode::CONFLICT if reason.contains("head out of date") => Code::HeadChanged,
                StatusCode::CONFLICT if reason.contains("push out of date") => Code::Unavailable,
                StatusCode::CONFLICT if !reason.contains("rejected") => Code::MergeConflict,
                _ => return Err(reply.refusal()),
            };
            return Err(Failure { code, ..reply.refusal() });
        }
    }
}

fn title(text: &Description, is_draft: bool) -> String {
    if is_draft { format!("{} {}", DRAFT_MARKS[0], text.title) } else { text.title.clone() }
}

fn snapshot(pull: Pull) -> Snapshot {
    let mut snapshot = pull.snapshot();
    let title = &snapshot.description.title;
    let unmarked = DRAFT_MARKS.iter().find_map(|mark| {
        title.split_at_checked(mark.len()).filter(|(start, _)| start.eq_ignore_ascii_case(mark))
    });
    if let Some((_, rest)) = unmarked {
        (snapshot.is_draft, snapshot.description.title) = (true, rest.trim_start().into());
    }
    snapshot
}
