//! Searching and reading Linear, with results that fit a model's client.

use domain::token::Scope;
use integrations::linear::{
    FullIssue, Issue, IssueFilter, Page, Project, ProjectFilter, StateType, Team, issue_key,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::{account, connected, priority};
use crate::{
    Caller, Result,
    fit::{BUDGET, Room, json_len},
    input::{self, optional_line},
};

#[derive(Debug, Default)]
pub struct ProjectQuery {
    pub query: Option<String>,
    pub team_key: Option<String>,
    pub include_completed: bool,
    pub limit: Option<u64>,
    pub cursor: Option<String>,
}

#[derive(Debug, Default)]
pub struct IssueQuery {
    pub query: Option<String>,
    pub team_key: Option<String>,
    pub project: Option<String>,
    pub state: Option<String>,
    pub state_type: Option<StateType>,
    pub assignee: Option<String>,
    pub label: Option<String>,
    pub priority: Option<u64>,
    pub include_archived: bool,
    pub limit: Option<u64>,
    pub cursor: Option<String>,
}

macro_rules! list {
    ($list:ident, $field:ident, $item:ty) => {
        #[derive(Debug, Serialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $list {
            pub $field: Vec<$item>,
            /// Present when there are more: pass it as `cursor`, with the same other arguments.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub next_cursor: Option<String>,
        }

        impl From<Page<$item>> for $list {
            fn from(page: Page<$item>) -> Self {
                let mut room = Room(BUDGET);
                let ($field, next_cursor) = page.take_while(|item| room.take(item));
                Self { $field, next_cursor }
            }
        }
    };
}

list!(TeamList, teams, Team);
list!(ProjectList, projects, Project);
list!(IssueList, issues, Issue);

pub async fn list_teams(caller: &Caller, cursor: Option<&str>) -> Result<TeamList> {
    caller.require_scope(Scope::LinearRead)?;
    let linear = connected(caller).await?;
    Ok(linear.teams(tidy(cursor)).await?.into())
}

pub async fn list_projects(caller: &Caller, query: ProjectQuery) -> Result<ProjectList> {
    caller.require_scope(Scope::LinearRead)?;
    let linear = connected(caller).await?;
    let (limit, cursor) = (input::limit(query.limit, 25, 100)?, tidy(query.cursor.as_deref()));
    let mut filter = ProjectFilter {
        query: optional_line("query", query.query.as_deref())?,
        team: None,
        include_completed: query.include_completed,
    };
    if let Some(key) = optional_line("teamKey", query.team_key.as_deref())? {
        filter.team = Some(linear.team(&key).await?);
    }
    Ok(linear.projects(&filter, limit, cursor).await?.into())
}

pub async fn list_issues(caller: &Caller, query: IssueQuery) -> Result<IssueList> {
    caller.require_scope(Scope::LinearRead)?;
    let linear = connected(caller).await?;
    let (limit, cursor) = (input::limit(query.limit, 25, 100)?, tidy(query.cursor.as_deref()));
    let assignee = optional_line("assignee", query.assignee.as_deref())?;
    let mut filter = IssueFilter {
        query: optional_line("query", query.query.as_deref())?,
        project: optional_line("project", query.project.as_deref())?,
        state_type: query.state_type,
        assignee: assignee.map(|who| account(caller, &who).map(Into::into)).transpose()?,
        label: optional_line("label", query.label.as_deref())?,
        priority: priority(query.priority)?,
        include_archived: query.include_archived,
        ..IssueFilter::default()
    };
    if let Some(key) = optional_line("teamKey", query.team_key.as_deref())? {
        filter.team = Some(linear.team(&key).await?);
    }
    if let Some(state) = optional_line("state", query.state.as_deref())? {
        filter.states = Some(linear.states(filter.team, &state).await?);
    }
    Ok(linear.issues(&filter, limit, cursor).await?.into())
}

pub async fn get_issue(caller: &Caller, id: &str) -> Result<FullIssue> {
    caller.require_scope(Scope::LinearRead)?;
    let linear = connected(caller).await?;
    Ok(fit(linear.full_issue(&issue_key("id", id)?).await?))
}

fn tidy(cursor: Option<&str>) -> Option<&str> {
    input::present(cursor).map(str::trim)
}

/// The description may take what the rest leaves, and at least half. Of the comments, the newest are kept.
fn fit(mut issue: FullIssue) -> FullIssue {
    fn shorten(items: &mut Vec<impl Serialize>, room: usize) -> bool {
        let many = items.len() > FullIssue::MOST;
        items.truncate(FullIssue::MOST);
        Room(room).keep(items) || many
    }

    let sub_issues = shorten(&mut issue.sub_issues, BUDGET / 3);
    let attachments = shorten(&mut issue.attachments, BUDGET / 6);
    let (mut comments, mut text) = (std::mem::take(&mut issue.comments), issue.description.take());
    let left = BUDGET.saturating_sub(json_len(&issue));
    let share = left.saturating_sub(json_len(&comments)).max(left / 2);
    let description = text.as_mut().is_some_and(|text| Room(share).cut(text));
    let left = left.saturating_sub(json_len(&text));

    comments.sort_by_key(|comment| std::cmp::Reverse(comment.created_at));
    let mut long = false;
    if json_len(&comments) > left {
        // One pasted log must not push out all that was said before it.
        comments.iter_mut().for_each(|comment| long |= Room(left / 4).cut(&mut comment.body));
    }
    let dropped = shorten(&mut comments, left);
    comments.reverse();

    let cut = [
        ("description", description),
        ("comments", long || dropped),
        ("subIssues", sub_issues),
        ("attachments", attachments),
    ];
    let truncated = cut.into_iter().filter(|(_, cut)| *cut).map(|(name, _)| name.into()).collect();
    FullIssue { description: text, comments, truncated, ..issue }
}
