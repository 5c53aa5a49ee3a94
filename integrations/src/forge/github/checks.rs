//! What has reported on a commit, what is still to, and what a branch requires.

use domain::{
    Failure,
    pull_request::{Check, CheckState},
};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::Github;
use crate::forge::{
    http::Reply,
    wire::{self, CombinedStatus},
};

/// A check run, or a suite of them.
#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    id: u64,
    #[serde(default)]
    name: String,
    status: Option<String>,
    conclusion: Option<String>,
    html_url: Option<String>,
    app: Option<Value>,
}

#[derive(Deserialize)]
struct Page {
    #[serde(alias = "check_suites")]
    check_runs: Vec<Item>,
}

impl Item {
    fn state(&self) -> &str {
        match self.status.as_deref() {
            Some("completed") => self.conclusion.as_deref().unwrap_or_default(),
            _ => "pending",
        }
    }
}

impl Github {
    pub(super) async fn reported(&self, head: &str) -> Result<Vec<Check>, Failure> {
        let statuses = self.0.at(&["commits", head, "status"]).await?;
        let (mut checks, runs, suites) = tokio::try_join!(
            statuses.all(|page| page.json().map(CombinedStatus::checks)),
            self.items(head, "check-runs"),
            self.items(head, "check-suites"),
        )?;
        checks.extend(runs.iter().map(|run| wire::check(&run.name, run.state(), run.html_url.clone())));
        let is_news = |workflows: &Check| !checks.iter().any(|check| check.state <= workflows.state);
        let unseen = workflows(suites).filter(is_news);
        checks.extend(unseen);
        Ok(checks)
    }

    async fn items(&self, head: &str, list: &str) -> Result<Vec<Item>, Failure> {
        let items = |page: Reply| match page.status {
            StatusCode::FORBIDDEN => Err(page
                .refusal()
                .hint("Reading checks needs an App with that permission, or a classic token.")),
            _ => page.json().map(|page: Page| page.check_runs),
        };
        self.0.at(&["commits", head, list]).await?.all(items).await
    }

    /// The checks that classic branch protection or a ruleset asks for.
    pub(super) async fn required(&self, base: &str) -> Result<Vec<String>, Failure> {
        let branch = self.0.at(&["branches", base]).await?;
        let (branch, rules) = tokio::try_join!(branch.get(), self.rules(base))?;
        let branch: Value = branch.found()?.unwrap_or_default();
        let classic = &branch["protection"]["required_status_checks"];
        let classic = Some(classic).filter(|classic| classic["enforcement_level"] != "off");
        let lists = classic.into_iter().flat_map(|classic| [&classic["contexts"], &classic["checks"]]);
        let lists = lists.chain(rules.iter().map(|rule| &rule.parameters["required_status_checks"]));
        let items = lists.filter_map(Value::as_array).flatten();
        Ok(items.filter_map(|item| item.get("context").unwrap_or(item).as_str()).map(Into::into).collect())
    }
}

/// The worst of the workflows, unless all have passed. One that waits, or could not start, has a suite and no run.
/// Other apps' suites say nothing: those stay queued for ever when the app has nothing to check.
fn workflows(mut suites: Vec<Item>) -> Option<Check> {
    suites.retain(|suite| suite.app.as_ref().is_some_and(|app| app["slug"] == "github-actions"));
    let newest = suites.iter().map(|suite| suite.id).max()?;
    // A later run in its concurrency group cancels one that waits.
    suites.retain(|suite| suite.state() != "cancelled" || suite.id == newest);
    let checks = suites.iter().map(|suite| wire::check("GitHub Actions", suite.state(), None));
    checks.min_by_key(|check| check.state).filter(|worst| worst.state != CheckState::Success)
}
