//! From what a caller names to Linear's ids and filters. The caller's text only ever goes into variables.

use domain::Failure;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;
use uuid::Uuid;

#[derive(Debug, Default)]
pub struct IssueFilter {
    pub query: Option<String>,
    pub team: Option<Uuid>,
    pub project: Option<String>,
    /// Any of these. Each team has its own, even where their names are alike.
    pub states: Option<Vec<Uuid>>,
    pub state_type: Option<StateType>,
    pub assignee: Option<String>,
    pub label: Option<String>,
    pub priority: Option<u8>,
    pub include_archived: bool,
}

#[derive(Debug, Default)]
pub struct ProjectFilter {
    pub query: Option<String>,
    pub team: Option<Uuid>,
    pub include_completed: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StateType {
    Triage,
    Backlog,
    Unstarted,
    Started,
    Completed,
    #[serde(alias = "cancelled")]
    Canceled,
    Duplicate,
}

impl IssueFilter {
    pub(super) fn json(&self) -> Value {
        use StateType::*;

        let named = self.states.is_some() || self.state_type.is_some();
        let parts = [
            self.query.as_deref().map(matching),
            self.team.map(|id| json!({ "team": { "id": { "eq": id } } })),
            self.project.as_deref().map(|project| json!({ "project": called(project, &["name"]) })),
            self.states.as_ref().map(|ids| json!({ "state": { "id": { "in": ids } } })),
            self.state_type.map(|kind| json!({ "state": { "type": { "eq": kind } } })),
            (!named).then(|| json!({ "state": { "type": { "nin": [Completed, Canceled, Duplicate] } } })),
            self.assignee.as_deref().map(|who| match who.to_lowercase().as_str() {
                "none" | "unassigned" => json!({ "assignee": { "null": true } }),
                _ => json!({ "assignee": person(who) }),
            }),
            self.label.as_deref().map(|label| json!({ "labels": { "some": called(label, &["name"]) } })),
            self.priority.map(|priority| json!({ "priority": { "eq": priority } })),
        ];
        all(parts.into_iter().flatten())
    }
}

impl ProjectFilter {
    pub(super) fn json(&self) -> Value {
        let words = self.query.iter().flat_map(|query| query.split_whitespace());
        let parts = [
            self.team.map(|id| json!({ "accessibleTeams": { "some": { "id": { "eq": id } } } })),
            (!self.include_completed)
                .then(|| json!({ "status": { "type": { "nin": ["completed", "canceled"] } } })),
        ];
        let words = words.map(|word| json!({ "name": { "containsIgnoreCaseAndAccent": word } }));
        all(words.chain(parts.into_iter().flatten()))
    }
}

/// Every word is in the title or the description, or the query names the issue. `searchIssues` would rank
/// them, but Linear allows only 30 of those a minute.
fn matching(query: &str) -> Value {
    let words = all(query.split_whitespace().map(|word| {
        let has = json!({ "containsIgnoreCaseAndAccent": word });
        json!({ "or": [{ "title": has }, { "description": has }] })
    }));
    let Some((key, number)) = identifier(query) else { return words };
    let named = [json!({ "team": { "key": { "eq": key } } }), json!({ "number": { "eq": number } })];
    json!({ "or": [all(named), words] })
}

pub(super) fn person(who: &str) -> Value {
    called(who, &["email", "name", "displayName"])
}

/// By its id, or else by any of these fields.
fn called(text: &str, fields: &[&str]) -> Value {
    match Uuid::try_parse(text) {
        Ok(id) => json!({ "id": { "eq": id } }),
        Err(_) => {
            json!({ "or": Vec::from_iter(fields.iter().map(|&field| json!({ field: { "eqIgnoreCase": text } }))) })
        }
    }
}

fn all(parts: impl IntoIterator<Item = Value>) -> Value {
    let parts = Vec::from_iter(parts);
    if parts.is_empty() { json!({}) } else { json!({ "and": parts }) }
}

/// An issue's UUID, identifier or web address, as Linear takes it.
pub fn issue_key(argument: &str, text: &str) -> Result<String, Failure> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let key = Uuid::try_parse(text).ok().map(|id| id.to_string());
    key.or_else(|| identifier(text).map(|(key, number)| format!("{key}-{number}"))).ok_or_else(|| {
        let shown = &text[..text.floor_char_boundary(80)];
        Failure::invalid(format!("{argument} must be an identifier such as ENG-123 or a UUID, not {shown:?}"))
    })
}

fn identifier(text: &str) -> Option<(String, u32)> {
    let text =
        text.split_once("/issue/").map_or(Some(text), |(_, rest)| rest.split(['/', '?', '#']).next())?;
    let (key, number) = text.split_once('-')?;
    let plain = (1..=16).contains(&key.len()) && key.chars().all(char::is_alphanumeric);
    Some((key.to_uppercase(), number.parse().ok().filter(|_| plain)?))
}

/// Whether a person would take two names for the same.
pub(super) fn same(one: &str, other: &str) -> bool {
    let plain = |name: &str| {
        Vec::from_iter(name.split_whitespace()).join(" ").nfc().collect::<String>().to_lowercase()
    };
    plain(one) == plain(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_issue_is_named_as_people_paste_it() {
        for typed in
            ["eng-12", "\u{feff} Eng-012\r\n", "https://linear.app/acme/issue/ENG-12/fix-it#comment-1"]
        {
            assert_eq!(issue_key("id", typed).unwrap(), "ENG-12");
        }
        assert_eq!(
            issue_key("id", &Uuid::max().to_string().to_uppercase()).unwrap(),
            Uuid::max().to_string()
        );
        for bad in ["", "ENG", "ENG-", "-1", "ENG-1-2", "E G-1", "ENG-99999999999"] {
            assert!(issue_key("parentId", bad).unwrap_err().message.starts_with("parentId must"), "{bad}");
        }
    }

    #[test]
    fn names_match_whatever_their_case_spacing_and_composition() {
        assert!(same(" \u{c9}tude  finie", "e\u{301}tude Finie"));
        assert!(!same("Done", "Done 2"));
    }
}
