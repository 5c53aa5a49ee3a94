//! Linear's objects as they are read, which is also how a model gets to see them, with the fragments that ask
//! for them.
//!
//! Linear refuses a query that could cost over 10,000 points, and nested page sizes multiply. So keep them small.

use domain::{Time, discussion, linear::source::Heading};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

/// Items in order, each with the cursor that continues after it, so that a page can be cut short anywhere.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    edges: Vec<Edge<T>>,
    page_info: PageInfo,
}

#[derive(Debug, Deserialize)]
struct Edge<T> {
    cursor: String,
    node: T,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageInfo {
    has_next_page: bool,
}

impl<T> Page<T> {
    /// The leading items that `fit`, and the cursor for the rest if there is any.
    pub fn take_while(self, mut fit: impl FnMut(&T) -> bool) -> (Vec<T>, Option<String>) {
        let (mut items, mut cursor) = (vec![], None);
        for edge in self.edges {
            if !fit(&edge.node) && !items.is_empty() {
                return (items, cursor);
            }
            items.push(edge.node);
            cursor = Some(edge.cursor);
        }
        (items, cursor.filter(|_| self.page_info.has_next_page))
    }
}

pub(super) const TEAM: &str =
    " fragment Team on Team { id key name states(first: 50) { nodes { id name type position } } }";

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Team {
    pub id: Uuid,
    pub key: String,
    pub name: String,
    /// Its workflow states, from triage to cancelled.
    #[serde(deserialize_with = "workflow")]
    pub states: Vec<State>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct State {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default, skip_serializing)]
    position: f64,
}

pub(super) const PROJECT: &str = " fragment Project on Project { id name url description targetDate \
    status { name type } lead { name } teams(first: 20) { nodes { key } } }";

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Project {
    pub id: Uuid,
    pub name: String,
    pub url: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    pub status: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lead: Option<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_date: Option<String>,
    #[serde(deserialize_with = "nodes")]
    pub teams: Vec<TeamKey>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct TeamKey {
    pub key: String,
}

/// A person, project or label. Lists leave out the id.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Named {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    pub name: String,
}

pub(super) const ISSUE: &str = " fragment Issue on Issue { id identifier title url priority updatedAt archivedAt \
    state { name type } assignee { name } project { name } labels(first: 30) { nodes { name } } }";

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Issue {
    pub id: Uuid,
    /// Such as `ENG-123`.
    pub identifier: String,
    pub title: String,
    pub url: String,
    pub state: State,
    /// 0 none, 1 urgent, 2 high, 3 medium, 4 low.
    #[serde(deserialize_with = "whole")]
    pub priority: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub assignee: Option<Named>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<Named>,
    #[serde(deserialize_with = "nodes", skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<Named>,
    pub updated_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archived_at: Option<Time>,
}

/// One more than [`FullIssue::MOST`] of each list is asked for, to learn whether there are more.
pub(super) const FULL_ISSUE: &str = " fragment FullIssue on Issue { ...Issue description createdAt dueDate estimate \
    team { key } state { id } assignee { id } project { id } labels(first: 30) { nodes { id } } creator { id name } \
    parent { ...Relative } children(first: 101) { nodes { ...Relative } } \
    attachments(first: 101) { nodes { title url } } \
    comments(first: 101, includeArchived: true) { nodes { ...Comment } } } \
    fragment Relative on Issue { id identifier title state { name type } }";

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FullIssue {
    #[serde(flatten)]
    pub issue: Issue,
    pub team: TeamKey,
    /// Markdown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creator: Option<Named>,
    pub created_at: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due_date: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Relative>,
    #[serde(alias = "children", deserialize_with = "nodes")]
    pub sub_issues: Vec<Relative>,
    #[serde(deserialize_with = "nodes")]
    pub attachments: Vec<Attachment>,
    /// Oldest first.
    #[serde(deserialize_with = "nodes")]
    pub comments: Vec<Comment>,
    /// Which of `description`, `comments`, `subIssues` and `attachments` were too long to be given whole.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub truncated: Vec<String>,
}

impl FullIssue {
    /// The most comments, sub-issues or attachments that are known to be all of them.
    pub const MOST: usize = 100;
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Relative {
    pub id: Uuid,
    pub identifier: String,
    pub title: String,
    pub state: State,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Attachment {
    pub title: String,
    pub url: String,
}

pub(super) const COMMENT: &str = " fragment Comment on Comment { id body createdAt updatedAt parentId \
    user { name } externalUser { name } botActor { name } }";

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Comment {
    pub id: Uuid,
    #[serde(flatten)]
    author: Author,
    /// Markdown.
    pub body: String,
    pub created_at: Time,
    #[serde(skip_serializing)]
    updated_at: Time,
    /// The comment that it replies to.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<Uuid>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(from = "Authors")]
struct Author {
    author: String,
}

/// One of these is set. A webhook has `botActor` as a string, so they are read loosely.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Authors {
    user: serde_json::Value,
    external_user: serde_json::Value,
    bot_actor: serde_json::Value,
}

impl From<Authors> for Author {
    fn from(Authors { user, external_user, bot_actor }: Authors) -> Self {
        let name = [&user, &external_user, &bot_actor].into_iter().find_map(|actor| actor["name"].as_str());
        Self { author: name.unwrap_or("Linear").into() }
    }
}

/// Whom the connection acts as, and where.
#[derive(Debug, Deserialize)]
pub struct Viewer {
    pub name: String,
    pub organization: Named,
}

impl From<Issue> for Heading {
    fn from(Issue { identifier, title, url, .. }: Issue) -> Self {
        Self { identifier, title, url }
    }
}

impl From<Comment> for discussion::Event {
    fn from(Comment { id, author: Author { author }, body, created_at, updated_at, .. }: Comment) -> Self {
        let text = discussion::Remark { author, body };
        Self::CommentReceived { comment: id, written_at: created_at, changed_at: updated_at, text }
    }
}

fn nodes<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    struct Nodes<T> {
        nodes: Vec<T>,
    }
    Nodes::deserialize(from).map(|connection| connection.nodes)
}

fn workflow<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<State>, D::Error> {
    let kinds = ["triage", "backlog", "unstarted", "started", "completed", "canceled"];
    let rank = |state: &State| kinds.iter().position(|kind| *kind == state.kind).unwrap_or(kinds.len());
    let mut states: Vec<State> = nodes(from)?;
    states.sort_by(|one, other| rank(one).cmp(&rank(other)).then(one.position.total_cmp(&other.position)));
    Ok(states)
}

/// Linear's numbers are all floats.
fn whole<'de, D: Deserializer<'de>>(from: D) -> Result<u8, D::Error> {
    f64::deserialize(from).map(|number| number as u8)
}
