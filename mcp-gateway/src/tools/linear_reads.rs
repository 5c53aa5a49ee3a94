//! Tools that search and read Linear.

use commands::linear::{self, IssueQuery, ProjectQuery, StateType};

use super::prelude::*;

pub fn register(registry: &mut Registry) {
    registry.add::<ListTeams>();
    registry.add::<ListProjects>();
    registry.add::<ListIssues>();
    registry.add::<GetIssue>();
}

/// Lists Linear's teams, with their keys and workflow states.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListTeams {
    /// The `nextCursor` of the page before.
    cursor: Option<String>,
}

impl Tool for ListTeams {
    const NAME: &'static str = "rivets_linear_list_teams";
    const SCOPE: Option<Scope> = Some(Scope::LinearRead);
    const EFFECT: Effect = Effect::Read;
    const OPEN_WORLD: bool = true;
    type Reply = linear::TeamList;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        linear::list_teams(caller, self.cursor.as_deref()).await
    }
}

/// Finds Linear projects by name.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListProjects {
    /// Words that must all be in the name.
    query: Option<String>,
    /// Only this team's, such as `ENG`.
    team_key: Option<String>,
    /// Completed and cancelled ones too. The default is false.
    include_completed: Option<bool>,
    /// From 1 to 100. The default is 25.
    limit: Option<u64>,
    /// The `nextCursor` of the page before.
    cursor: Option<String>,
}

impl Tool for ListProjects {
    const NAME: &'static str = "rivets_linear_list_projects";
    const SCOPE: Option<Scope> = Some(Scope::LinearRead);
    const EFFECT: Effect = Effect::Read;
    const OPEN_WORLD: bool = true;
    type Reply = linear::ProjectList;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let Self { query, team_key, include_completed, limit, cursor } = self;
        let include_completed = include_completed.unwrap_or_default();
        linear::list_projects(caller, ProjectQuery { query, team_key, include_completed, limit, cursor })
            .await
    }
}

/// Searches Linear's issues, newest first. It finds only open ones, unless you give `state` or `stateType`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ListIssues {
    /// Words that must all be in the title or the description, or an identifier such as `ENG-123`.
    query: Option<String>,
    /// Only this team's, such as `ENG`.
    team_key: Option<String>,
    /// A project's whole name, or its id.
    project: Option<String>,
    /// A workflow state's name, such as `In Review`, or its id.
    state: Option<String>,
    /// Any state of this type.
    state_type: Option<StateType>,
    /// `me` for your linked Linear account, `none`, or someone's email address, name or id.
    assignee: Option<String>,
    /// A label's name or id.
    label: Option<String>,
    /// 0 none, 1 urgent, 2 high, 3 medium, 4 low.
    priority: Option<u64>,
    /// Archived ones too. The default is false.
    include_archived: Option<bool>,
    /// From 1 to 100. The default is 25.
    limit: Option<u64>,
    /// The `nextCursor` of the page before.
    cursor: Option<String>,
}

impl Tool for ListIssues {
    const NAME: &'static str = "rivets_linear_list_issues";
    const SCOPE: Option<Scope> = Some(Scope::LinearRead);
    const EFFECT: Effect = Effect::Read;
    const OPEN_WORLD: bool = true;
    type Reply = linear::IssueList;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        let query = IssueQuery {
            query: self.query,
            team_key: self.team_key,
            project: self.project,
            state: self.state,
            state_type: self.state_type,
            assignee: self.assignee,
            label: self.label,
            priority: self.priority,
            include_archived: self.include_archived.unwrap_or_default(),
            limit: self.limit,
            cursor: self.cursor,
        };
        linear::list_issues(caller, query).await
    }
}

/// Reads one Linear issue, with its description, comments, attachments, parent and sub-issues, and the ids of
/// its labels, project and assignee.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct GetIssue {
    /// Such as `ENG-123`, or the issue's UUID.
    id: String,
}

impl Tool for GetIssue {
    const NAME: &'static str = "rivets_linear_get_issue";
    const SCOPE: Option<Scope> = Some(Scope::LinearRead);
    const EFFECT: Effect = Effect::Read;
    const OPEN_WORLD: bool = true;
    type Reply = linear::FullIssue;

    async fn call(self, caller: &Caller) -> Result<Self::Reply> {
        linear::get_issue(caller, &self.id).await
    }
}
