//! Tools that write to Linear.

use commands::linear::{self, IssueFields};

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<CreateIssue>();
    registry.add::<UpdateIssue>();
    registry.add::<CreateComment>();
}

/// Files a Linear issue. The very same call within ten minutes counts as a retry, and returns the first issue.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CreateIssue {
    /// Such as `ENG`, from `rivets_linear_list_teams`.
    team_key: String,
    /// One line.
    title: String,
    /// Markdown.
    description: Option<String>,
    /// From `rivets_linear_list_projects`.
    project_id: Option<String>,
    /// 0 none, 1 urgent, 2 high, 3 medium, 4 low.
    priority: Option<u64>,
    /// `rivets_linear_get_issue` shows the ids of an issue's labels.
    label_ids: Option<Vec<String>>,
    /// A Linear user's id or email address, or `me`.
    assignee_id: Option<String>,
    /// Makes it a sub-issue of this one, such as `ENG-123`.
    parent_id: Option<String>,
    /// With one, a call is a retry if it has the same id, however late it comes, and otherwise never.
    client_request_id: Option<String>,
}

impl Tool for CreateIssue {
    const NAME: &'static str = "rivets_linear_create_issue";
    const SCOPE: Option<Scope> = Some(Scope::LinearWrite);
    const EFFECT: Effect = Effect::Write;
    const OPEN_WORLD: bool = true;
    type Reply = linear::IssueWritten;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let fields = IssueFields {
            title: Some(self.title),
            description: self.description,
            project_id: self.project_id,
            priority: self.priority,
            label_ids: self.label_ids,
            assignee_id: self.assignee_id,
            parent_id: self.parent_id,
            ..IssueFields::default()
        };
        linear::create_issue(caller, self.client_request_id.as_deref(), &self.team_key, fields).await
    }
}

/// Changes a Linear issue. What you leave out stays as it is.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct UpdateIssue {
    /// Such as `ENG-123`, or the issue's UUID.
    id: String,
    /// One line.
    title: Option<String>,
    /// Markdown. It replaces the whole description.
    description: Option<String>,
    /// A workflow state of the issue's team, such as `In Review`.
    state_name: Option<String>,
    /// In place of `stateName`, from `rivets_linear_list_teams`.
    state_id: Option<String>,
    /// A Linear user's id or email address, `me`, or `none` to unassign it.
    assignee_id: Option<String>,
    /// 0 none, 1 urgent, 2 high, 3 medium, 4 low.
    priority: Option<u64>,
    /// From `rivets_linear_list_projects`, or `none` to take it out of its project.
    project_id: Option<String>,
    /// They replace all its labels. `rivets_linear_get_issue` shows the ids of those it has.
    label_ids: Option<Vec<String>>,
}

impl Tool for UpdateIssue {
    const NAME: &'static str = "rivets_linear_update_issue";
    const SCOPE: Option<Scope> = Some(Scope::LinearWrite);
    const EFFECT: Effect = Effect::IdempotentWrite;
    const OPEN_WORLD: bool = true;
    type Reply = linear::IssueWritten;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let fields = IssueFields {
            title: self.title,
            description: self.description,
            state_name: self.state_name,
            state_id: self.state_id,
            assignee_id: self.assignee_id,
            priority: self.priority,
            project_id: self.project_id,
            label_ids: self.label_ids,
            parent_id: None,
        };
        linear::update_issue(caller, &self.id, fields).await
    }
}

/// Comments on a Linear issue, as the app or account that rivetd is connected as. The very same call within ten
/// minutes counts as a retry, and returns the first comment.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct CreateComment {
    /// Such as `ENG-123`, or the issue's UUID.
    issue_id: String,
    /// Markdown.
    body: String,
    /// With one, a call is a retry if it has the same id, however late it comes, and otherwise never.
    client_request_id: Option<String>,
}

impl Tool for CreateComment {
    const NAME: &'static str = "rivets_linear_create_comment";
    const SCOPE: Option<Scope> = Some(Scope::LinearWrite);
    const EFFECT: Effect = Effect::Write;
    const OPEN_WORLD: bool = true;
    type Reply = linear::CommentWritten;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        linear::create_comment(caller, self.client_request_id.as_deref(), &self.issue_id, self.body).await
    }
}
