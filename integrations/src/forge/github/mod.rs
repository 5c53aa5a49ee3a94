//! GitHub, and GitHub Enterprise Server.

mod app;
mod checks;

use std::time::Duration;

use async_trait::async_trait;
use domain::{
    Code, Failure, Sha,
    pull_request::{Check, Description, Merging, Review, Snapshot},
};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

pub(super) use app::App;

use super::{
    Forge, Hosted, Merged,
    http::{Endpoint, Reply},
    wire::{self, Pull},
};

pub(super) struct Github(pub Hosted);

#[derive(Deserialize)]
struct Rule {
    r#type: String,
    #[serde(default)]
    parameters: Value,
}

#[derive(Deserialize)]
struct MergeResult {
    merged: bool,
    sha: Sha,
}

#[async_trait]
impl Forge for Github {
    async fn find(&self, branch: &str, _: &str) -> Result<Option<Snapshot>, Failure> {
        let head = format!("{}:{branch}", self.0.owner);
        let list =
            self.0.at(&["pulls"]).await?.query(&[("state", "all"), ("head", &head), ("per_page", "100")]);
        // GitHub ignores a filter that it cannot resolve, and lists everything.
        let ours = list.get().await?.json::<Vec<Pull>>()?.into_iter().filter(|pull| pull.is_from(branch));
        Ok(ours.max_by_key(|pull| (pull.is_open(), pull.number)).map(Pull::snapshot))
    }

    async fn open(&self, branch: &str, text: &Description, is_draft: bool) -> Result<Snapshot, Failure> {
        let Description { title, body, base_branch } = text;
        let new =
            json!({"head": branch, "base": base_branch, "title": title, "body": body, "draft": is_draft});
        self.0.at(&["pulls"]).await?.send(Method::POST, new).await?.json().map(Pull::snapshot)
    }

    async fn read(&self, number: u64) -> Result<Option<Snapshot>, Failure> {
        Ok(self.0.pull(number).await?.map(Pull::snapshot))
    }

    async fn update(
        &self,
        current: &Snapshot,
        text: &Description,
        is_draft: bool,
    ) -> Result<Snapshot, Failure> {
        let old = &current.description;
        let fields = [
            ("title", &old.title, &text.title),
            ("body", &old.body, &text.body),
            ("base", &old.base_branch, &text.base_branch),
        ];
        let changed = fields.into_iter().filter(|(_, old, new)| old != new);
        let changed = Map::from_iter(changed.map(|(name, _, new)| (name.into(), json!(new))));
        if !changed.is_empty() {
            self.at(current.number, None).await?.send(Method::PATCH, changed.into()).await?.json::<Pull>()?;
        }
        if current.is_draft != is_draft {
            self.set_draft(current.number, is_draft).await?;
        }
        self.pull(current.number).await.map(Pull::snapshot)
    }

    async fn checks(&self, pull: &Snapshot) -> Result<Vec<Check>, Failure> {
        let (mut checks, required) = tokio::try_join!(
            self.reported(pull.head.as_str()),
            self.required(&pull.description.base_branch)
        )?;
        wire::require(&mut checks, required, |wanted, name| wanted == name);
        Ok(checks)
    }

    async fn reviews(&self, number: u64) -> Result<Vec<Review>, Failure> {
        self.at(number, Some("reviews")).await?.all(Reply::json).await.map(wire::standings)
    }

    async fn merge(&self, pull: &Snapshot, merge: &Merging) -> Result<Merged, Failure> {
        let request = json!({"sha": merge.head, "merge_method": merge.method});
        let reply = self.at(pull.number, Some("merge")).await?.send(Method::PUT, request).await?;
        match reply.status {
            StatusCode::CONFLICT => Err(Failure::new(Code::HeadChanged, reply.reason())),
            // Another merge into the same branch got in first, or our own earlier request is still at work.
            StatusCode::METHOD_NOT_ALLOWED
                if ["Base branch was modified", "already in progress"]
                    .iter()
                    .any(|words| reply.reason().contains(words)) =>
            {
                Err(Failure::new(Code::Unavailable, reply.reason()))
            }
            StatusCode::METHOD_NOT_ALLOWED => {
                if self.pull(pull.number).await?.mergeable == Some(false) {
                    return Err(Failure { code: Code::MergeConflict, ..reply.refusal() });
                }
                let rules = self.rules(&pull.description.base_branch).await?;
                // Classic branch protection can ask for a queue too, and is not among the rules.
                let has_queue = rules.iter().any(|rule| rule.r#type == "merge_queue");
                match has_queue || reply.reason().contains("merge queue") {
                    true => self.enqueue(pull.number, merge.head).await,
                    false => Err(reply.refusal()),
                }
            }
            _ => match reply.json()? {
                MergeResult { merged: true, sha } => Ok(Merged::Done(Some(sha))),
                MergeResult { .. } => Err(Failure::new(Code::ForgeRefused, "github did not merge it")),
            },
        }
    }
}

impl Github {
    async fn at(&self, number: u64, below: Option<&str>) -> Result<Endpoint<'_>, Failure> {
        self.0.at(&[&["pulls", &number.to_string()], below.as_slice()].concat()).await
    }

    async fn pull(&self, number: u64) -> Result<Pull, Failure> {
        self.at(number, None).await?.get().await?.json()
    }

    /// REST cannot do this.
    async fn set_draft(&self, number: u64, is_draft: bool) -> Result<(), Failure> {
        let mutation = if is_draft { "convertPullRequestToDraft" } else { "markPullRequestReadyForReview" };
        let query = format!(
            "mutation($id: ID!) {{ {mutation}(input: {{pullRequestId: $id}}) {{ pullRequest {{ isDraft }} }} }}"
        );
        let request = json!({"query": query, "variables": {"id": self.pull(number).await?.node_id}});
        let api = &self.0.connection.api;
        let reply = api.graphql(self.0.token().await?).send(Method::POST, request).await?;
        let refusal = reply.refusal();
        let answer: Value = reply.json()?;
        match answer["errors"][0]["type"].as_str() {
            _ if answer["data"][mutation]["pullRequest"]["isDraft"] == is_draft => Ok(()),
            Some("RATE_LIMITED" | "RATE_LIMIT") => Err(api.pause(Duration::from_secs(60))),
            _ => Err(refusal),
        }
    }

    async fn rules(&self, base: &str) -> Result<Vec<Rule>, Failure> {
        // An old Enterprise Server has no rulesets, and neither has a private repository on the free plan.
        let rules = |page: Reply| match page.status {
            StatusCode::FORBIDDEN if page.reason().contains("Upgrade to") => Ok(vec![]),
            _ => page.found().map(Option::unwrap_or_default),
        };
        self.0.at(&["rules", "branches", base]).await?.all(rules).await
    }

    async fn enqueue(&self, number: u64, head: Sha) -> Result<Merged, Failure> {
        let request = json!({"sha": head, "merge_action": "merge_queue"});
        let reply = self.at(number, Some("merge-async")).await?.send(Method::PUT, request).await?;
        // A conflict here is our own earlier request, which is still pending.
        let pending = || Failure::new(Code::Unavailable, "github has not yet queued the merge");
        let mut result: Value =
            if reply.status == StatusCode::CONFLICT { Err(pending()) } else { reply.json() }?;
        for _ in 0..60 {
            let (details, number) = (&result["details"], number.to_string());
            let text = |name: &str| details[name].as_str().unwrap_or_default();
            match result["status"].as_str() {
                Some("merged") => return Ok(Merged::Done(text("sha").parse().ok())),
                Some("enqueued") => return Ok(Merged::Queued),
                Some("pending") => tokio::time::sleep(Duration::from_secs(1)).await,
                _ => return Err(Failure::new(Code::ForgeRefused, text("message"))),
            }
            result =
                self.0.at(&["pulls", &number, "merge-async", text("uuid")]).await?.get().await?.json()?;
        }
        Err(pending())
    }
}
