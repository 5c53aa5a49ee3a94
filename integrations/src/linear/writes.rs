//! Mutations. Each may be sent any number of times and takes effect once.
//!
//! A failure with the code `unavailable` leaves open whether the change was made.

use domain::{
    Code, Failure,
    linear::write::{Change, Fields},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Issue, Linear, model::ISSUE};

const POSTED: &str = " fragment Posted on Comment { id url createdAt issue { id identifier } }";

#[derive(Debug)]
pub enum Written {
    Issue(Box<Issue>),
    Comment(Posted),
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Posted {
    pub id: Uuid,
    pub url: String,
    pub created_at: domain::Time,
    pub issue: IssueName,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct IssueName {
    pub id: Uuid,
    pub identifier: String,
}

impl Written {
    pub fn issue(&self) -> Uuid {
        match self {
            Self::Issue(issue) => issue.id,
            Self::Comment(comment) => comment.issue.id,
        }
    }
}

/// Whether the same request may fare better later.
pub fn is_passing(failure: &Failure) -> bool {
    matches!(failure.code, Code::Unavailable | Code::UpstreamRateLimited | Code::LinearNotConnected)
}

impl Linear {
    /// Makes a change. What it creates gets `id`. It takes a second request only if the first failed.
    pub async fn write(&self, id: Uuid, change: &Change) -> Result<Written, Failure> {
        let failure = match self.send_change(id, change).await {
            Err(failure) => failure,
            written => return written,
        };
        let second = match (change, failure.code) {
            (Change::UpdateIssue { .. }, Code::Unavailable) => self.send_change(id, change).await,
            (Change::UpdateIssue { .. }, _) | (_, Code::UpstreamRateLimited | Code::LinearNotConnected) => {
                return Err(failure);
            }
            // The reply was lost, or the refusal is of an id that an earlier attempt has taken.
            _ => self.written(id, change).await,
        };
        second.map_err(|second| match is_passing(&second) {
            true => Failure { code: Code::Unavailable, ..second },
            false => failure,
        })
    }

    /// What a change that was made under `id` looks like now.
    pub async fn written(&self, id: Uuid, change: &Change) -> Result<Written, Failure> {
        Ok(match change {
            Change::CreateIssue { .. } => Written::Issue(self.issue(&id.to_string()).await?.into()),
            Change::UpdateIssue { issue, .. } => Written::Issue(self.issue(issue).await?.into()),
            Change::CreateComment { .. } => {
                let query = "query Comment($id: String) { comment(id: $id) { ...Posted } }";
                Written::Comment(self.ask(&[query, POSTED], json!({ "id": id }), "/comment").await?)
            }
        })
    }

    /// Gives an issue a link. Linear keeps one for each address.
    pub async fn attach(&self, issue: Uuid, title: &str, url: &str) -> Result<(), Failure> {
        let mutation =
            "mutation Attach($input: AttachmentCreateInput!) { attachmentCreate(input: $input) { success } }";
        let variables = json!({ "input": { "issueId": issue, "title": title, "url": url } });
        let attached: bool = self.ask(&[mutation], variables, "/attachmentCreate/success").await?;
        attached.then_some(()).ok_or_else(declined)
    }

    async fn send_change(&self, id: Uuid, change: &Change) -> Result<Written, Failure> {
        let issue = |issue: Option<Box<Issue>>| issue.map(Written::Issue);
        let written = match change {
            Change::CreateIssue { team, fields } => {
                let mutation = "mutation CreateIssue($input: IssueCreateInput!) { \
                    issueCreate(input: $input) { issue { ...Issue } } }";
                let mut input = input(fields);
                (input["id"], input["teamId"]) = (json!(id), json!(team));
                issue(self.ask(&[mutation, ISSUE], json!({ "input": input }), "/issueCreate/issue").await?)
            }
            Change::UpdateIssue { issue: key, fields } => {
                let mutation = "mutation UpdateIssue($id: String!, $input: IssueUpdateInput!) { \
                    issueUpdate(id: $id, input: $input) { issue { ...Issue } } }";
                let variables = json!({ "id": key, "input": input(fields) });
                issue(self.ask(&[mutation, ISSUE], variables, "/issueUpdate/issue").await?)
            }
            Change::CreateComment { issue, body } => {
                let mutation = "mutation CreateComment($input: CommentCreateInput!) { \
                    commentCreate(input: $input) { comment { ...Posted } } }";
                let variables = json!({ "input": { "id": id, "issueId": issue, "body": body } });
                Some(Written::Comment(
                    self.ask(&[mutation, POSTED], variables, "/commentCreate/comment").await?,
                ))
            }
        };
        written.ok_or_else(declined)
    }
}

fn input(
    Fields { title, description, state, priority, assignee, project, parent, labels }: &Fields,
) -> Value {
    let mut input = json!({
        "title": title, "description": description, "stateId": state, "priority": priority,
        "assigneeId": assignee, "projectId": project, "parentId": parent, "labelIds": labels,
    });
    let fields = input.as_object_mut().expect("it was just written as one");
    // To Linear, null means "take it off".
    fields.retain(|_, value| !value.is_null());
    fields
        .iter_mut()
        .filter(|(name, id)| name.ends_with("Id") && *id == "")
        .for_each(|(_, id)| *id = Value::Null);
    input
}

fn declined() -> Failure {
    Failure::new(Code::LinearRefused, "Linear did not make the change, and gave no reason")
}
