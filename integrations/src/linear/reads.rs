//! Queries. Each is one request, except where it says otherwise.

use domain::{Code, Failure};
use serde_json::json;
use uuid::Uuid;

use super::{
    Comment, FullIssue, Issue, IssueFilter, Linear, Page, Project, ProjectFilter, Team, Viewer,
    model::{COMMENT, FULL_ISSUE, ISSUE, PROJECT, TEAM},
};

impl Linear {
    /// The most comments that are read from one issue.
    pub const MOST_COMMENTS: usize = 5000;

    pub async fn viewer(&self) -> Result<Viewer, Failure> {
        self.ask(&["query Viewer { viewer { name organization { name } } }"], json!({}), "/viewer").await
    }

    pub async fn teams(&self, cursor: Option<&str>) -> Result<Page<Team>, Failure> {
        let query = "query Teams($after: String) { teams(first: 50, after: $after) { \
            edges { cursor node { ...Team } } pageInfo { hasNextPage } } }";
        self.ask(&[query, TEAM], json!({ "after": cursor }), "/teams").await
    }

    pub async fn projects(
        &self,
        filter: &ProjectFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<Project>, Failure> {
        let query = "query Projects($filter: ProjectFilter, $first: Int, $after: String) { \
            projects(filter: $filter, first: $first, after: $after) { \
            edges { cursor node { ...Project } } pageInfo { hasNextPage } } }";
        self.ask(
            &[query, PROJECT],
            json!({ "filter": filter.json(), "first": limit, "after": cursor }),
            "/projects",
        )
        .await
    }

    /// Newest first: an order by the last change would shift under a caller who edits while paging.
    pub async fn issues(
        &self,
        filter: &IssueFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<Issue>, Failure> {
        let query = "query Issues($filter: IssueFilter, $first: Int, $after: String, $archived: Boolean) { \
            issues(filter: $filter, first: $first, after: $after, includeArchived: $archived, orderBy: createdAt) { \
            edges { cursor node { ...Issue } } pageInfo { hasNextPage } } }";
        let variables = json!({ "filter": filter.json(), "first": limit, "after": cursor, "archived": filter.include_archived });
        self.ask(&[query, ISSUE], variables, "/issues").await
    }

    pub async fn issue(&self, key: &str) -> Result<Issue, Failure> {
        let query = "query Issue($id: String!) { issue(id: $id) { ...Issue } }";
        self.ask(&[query, ISSUE], json!({ "id": key }), "/issue").await.map_err(about(key))
    }

    pub async fn full_issue(&self, key: &str) -> Result<FullIssue, Failure> {
        let query = "query FullIssue($id: String!) { issue(id: $id) { ...FullIssue } }";
        self.ask(&[query, FULL_ISSUE, ISSUE, COMMENT], json!({ "id": key }), "/issue")
            .await
            .map_err(about(key))
    }

    /// An issue's comments, 250 to a request, and whether those are all.
    pub async fn comments(&self, issue: Uuid) -> Result<(Vec<Comment>, bool), Failure> {
        let query = "query Comments($id: String!, $after: String) { issue(id: $id) { \
            comments(first: 250, after: $after, includeArchived: true) { \
            edges { cursor node { ...Comment } } pageInfo { hasNextPage } } } }";
        let (mut comments, mut cursor) = (vec![], None);
        loop {
            let variables = json!({ "id": issue, "after": cursor });
            let page: Page<Comment> = self.ask(&[query, COMMENT], variables, "/issue/comments").await?;
            let more;
            (more, cursor) = page.take_while(|_| true);
            comments.extend(more);
            if cursor.is_none() || comments.len() >= Self::MOST_COMMENTS {
                return Ok((comments, cursor.is_none()));
            }
        }
    }
}

/// Linear does not say which issue it could not find.
pub(super) fn about(issue: &str) -> impl FnOnce(Failure) -> Failure {
    move |failure| match failure.code {
        Code::NotFound => Failure::not_found(format_args!("the Linear issue {issue}")),
        _ => failure,
    }
}
