//! Linking a task to an issue.

use domain::{
    TaskId,
    linear::source::{Event, Heading, Source},
};
use integrations::linear::issue_key;
use schemars::JsonSchema;
use serde::Serialize;
use uuid::Uuid;

use super::connected;
use crate::{Actor, Result, Tx};

/// The issue that a new task is to belong to.
#[derive(Clone)]
pub(crate) struct Link {
    pub issue: Uuid,
    pub heading: Heading,
    /// Whoever can label an issue need not be a member, so such a task waits for approval.
    pub from_linear: bool,
}

/// The Linear issue that the task belongs to, as it was when the task was made.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceView {
    /// Always `linear`.
    pub kind: &'static str,
    pub id: Uuid,
    #[serde(flatten)]
    pub heading: Heading,
    /// The issue started the task.
    pub from_linear: bool,
}

impl Link {
    pub async fn find(actor: &Actor, issue: &str) -> Result<Self> {
        let issue = connected(actor).await?.issue(&issue_key("linearIssue.id", issue)?).await?;
        Ok(Self { issue: issue.id, heading: issue.into(), from_linear: false })
    }

    pub fn record(&self, tx: &Tx, task: TaskId) {
        let Self { issue, heading: text, from_linear } = self.clone();
        tx.create::<Source>(task).emit([Event::IssueLinked { issue, from_linear, text }]);
    }
}

impl From<Source> for SourceView {
    fn from(Source { issue, heading, from_linear, .. }: Source) -> Self {
        Self { kind: "linear", id: issue, heading, from_linear }
    }
}
