//! How an organisation is connected to Linear.

use std::collections::BTreeMap;

use domain::{Code, Failure};
use serde::Serialize;

use super::connected;
use crate::{Caller, Result};

/// The organisation's name or id follows it.
pub const WEBHOOK_PATH: &str = "/webhooks/linear/";

/// It holds no secret.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConnectionView {
    /// Linear has just accepted the credentials.
    pub connected: bool,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// `api_key` or `oauth_app`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// Whom issues and comments come from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub acts_as: Option<String>,
    /// What to enter in Linear. Absent without a webhook secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_url: Option<String>,
    /// The label that starts a task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The assignee that starts a task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignee: Option<String>,
    /// Each team's repository. Only owners see it, since some may be restricted.
    pub repos: BTreeMap<String, String>,
}

/// Asks Linear, with one request. That there is no connection, or a broken one, is an answer and no error.
pub async fn connection(caller: &Caller) -> Result<ConnectionView> {
    caller.require_person()?;
    let linear = match connected(caller).await {
        Err(failure) if failure.code == Code::LinearNotConnected => {
            return Ok(ConnectionView { error: Some(failure), ..ConnectionView::default() });
        }
        linear => linear?,
    };
    let (viewer, intake) = (linear.viewer().await, linear.intake.clone());
    let webhook_url = format!("{}{WEBHOOK_PATH}{}", caller.app.address().await?, caller.org);
    let error = viewer.as_ref().err().cloned();
    let (workspace, acts_as) = viewer.ok().map(|viewer| (viewer.organization.name, viewer.name)).unzip();
    Ok(ConnectionView {
        connected: error.is_none(),
        error,
        url: Some(linear.url().to_string()),
        login: Some(if linear.is_app() { "oauth_app" } else { "api_key" }),
        workspace,
        acts_as,
        webhook_url: linear.takes_webhooks().then_some(webhook_url),
        label: intake.label,
        assignee: intake.assignee,
        repos: if caller.is_owner() { intake.repos } else { BTreeMap::new() },
    })
}
