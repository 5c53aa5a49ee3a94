//! Who did what: one task's timeline, or the organisation's audit log.

use std::collections::{HashMap, hash_map::Entry};

use domain::{
    Aggregate, ChatId, Failure, Metadata, Name, TaskId, Time, TokenId, UserId, Via, WorkerId,
    calls::{self, Calls},
    draft::Draft,
    member::Member,
    pull_request::PullRequest,
    split_stream,
    task::Task,
    token::Token,
    transcript::Transcript,
    worker::Worker,
};
use projections::{
    EVENT_TYPES,
    audit::{self, Facet, OUTPUT, Scan, Source},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{Caller, OrFail, Result, input};

const BATCH: usize = 128;
/// A page ends after so many events have been looked at, however few of them matched.
const MAX_EXAMINED: usize = 4096;
const MAX_TEXT: usize = 200;
/// A token is not shown the words of any other stream, such as the team's discussion.
const OPEN_TO_TOKENS: [&str; 4] =
    [Task::CATEGORY, Transcript::CATEGORY, Draft::CATEGORY, PullRequest::CATEGORY];

/// An event must meet every condition that is given.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Without one, only an owner may ask.
    pub task: Option<TaskId>,
    pub user: Option<UserId>,
    pub token: Option<TokenId>,
    /// Any of these types, in any letter case.
    pub kinds: Vec<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Up to this position.
    pub through: Option<u64>,
    /// Only traces of calls that were refused.
    pub refused: bool,
    /// Agents' output too, which is otherwise left out unless `kinds` names it.
    pub output: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Page {
    pub newest_first: bool,
    /// Go on beyond this position.
    pub cursor: Option<u64>,
    pub limit: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Timeline {
    pub events: Vec<EventView>,
    /// Present when there may be more, even after a short page: pass it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventView {
    pub position: u64,
    pub id: Uuid,
    pub at: Time,
    #[serde(rename = "type")]
    pub kind: String,
    pub stream: String,
    pub via: Via,
    /// The member's email address, or else the worker's id, or else `via`.
    pub actor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<UserId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_id: Option<TokenId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_id: Option<WorkerId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Name>,
    /// Shared by one call's events and those that followed from them.
    pub correlation: Uuid,
    /// The `id` of the event that this one answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Uuid>,
    /// As the event's schema has it. `CallsTraced` lists reads, and refusals with their `code`.
    pub data: Map<String, Value>,
    /// The start of its free text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

pub async fn timeline(caller: &Caller, filter: &Filter, page: Page) -> Result<Timeline> {
    let chats: Vec<ChatId> = match filter.task {
        Some(id) => caller.task(id).await?.chats.iter().map(|chat| chat.id).collect(),
        None => caller.require_owner().map(|()| vec![])?,
    };
    let limit = input::limit(page.limit, 50, 500)?;
    filter.kinds.iter().try_for_each(|kind| require_type(kind.trim()))?;
    let mut scan = filter.scan(caller, &chats, page).await?;
    let (mut events, mut names, mut examined) = (vec![], Names::default(), 0);
    let mut reached = None;
    while !scan.window.is_empty() {
        if examined >= MAX_EXAMINED {
            return Ok(Timeline { events, next_cursor: reached });
        }
        for event in scan.next(&caller.app.store, BATCH).await.or_fail()? {
            if let Some(mut view) = filter.view(caller, &chats, &event) {
                if events.len() == limit {
                    return Ok(Timeline { events, next_cursor: reached });
                }
                names.fill(caller, &mut view).await;
                events.push(view);
            }
            reached = Some(event.position);
        }
        examined += BATCH;
    }
    Ok(Timeline { events, next_cursor: None })
}

/// A mistyped type would match nothing, which in an audit reads as "it never happened".
fn require_type(wanted: &str) -> Result<()> {
    if EVENT_TYPES.iter().any(|known| known.eq_ignore_ascii_case(wanted)) {
        return Ok(());
    }
    let start: String = wanted.to_lowercase().chars().take(4).collect();
    let mut alike = Vec::from_iter(EVENT_TYPES.iter().filter(|known| known.to_lowercase().contains(&start)));
    if alike.is_empty() {
        alike.extend(&*EVENT_TYPES);
    }
    let failure = Failure::invalid(format!("no event has the type {wanted:.60}"));
    Err(failure.hint(format!("There are: {}.", Vec::from_iter(alike.into_iter().cloned()).join(", "))))
}

impl Filter {
    fn has_kind(&self, kind: &str) -> bool {
        self.kinds.iter().any(|wanted| wanted.trim().eq_ignore_ascii_case(kind))
    }

    /// Reads by the condition that is likely to leave the fewest events.
    async fn scan(&self, caller: &Caller, chats: &[ChatId], page: Page) -> Result<Scan> {
        let output = self.output || OUTPUT.iter().any(|kind| self.has_kind(kind));
        let facets = |facets: Vec<Facet>| facets.into_iter().map(Source::Facet).collect::<Vec<_>>();
        let sources = match *self {
            Self { task: Some(task), .. } => {
                let mut streams = projections::history::streams_of(task);
                streams.retain(|stream| output || *stream != Transcript::stream(task));
                let ids = chats.iter().map(ChatId::to_string).chain([task.to_string()]);
                let marked = facets(ids.map(Facet::Named).chain([Facet::Task(task)]).collect());
                streams.into_iter().map(Source::Stream).chain(marked).collect()
            }
            Self { refused: true, .. } => facets(vec![Facet::Refused]),
            _ if output => vec![Source::Log],
            _ if !self.kinds.is_empty() && !self.has_kind("CallsTraced") => self.by_kind(),
            Self { token: Some(token), .. } => facets(vec![Facet::Token(token)]),
            Self { user: Some(user), .. } => facets(vec![Facet::User(user)]),
            _ if !self.kinds.is_empty() => self.by_kind(),
            _ => facets(vec![Facet::Any]),
        };

        let (mut first, mut last) = (1, super::head(caller).await?.min(self.through.unwrap_or(u64::MAX)));
        if !output && self.since.or(self.until).is_some() {
            let period =
                audit::during(&caller.app.store, caller.org, self.since, self.until).await.or_fail()?;
            (first, last) = (first.max(*period.start()), last.min(*period.end()));
        }
        match page.cursor {
            Some(cursor) if page.newest_first => last = last.min(cursor.saturating_sub(1)),
            Some(cursor) => first = first.max(cursor.saturating_add(1)),
            None => {}
        }
        Ok(Scan { org: caller.org, sources, window: first..=last, newest_first: page.newest_first })
    }

    fn by_kind(&self) -> Vec<Source> {
        self.kinds.iter().map(|kind| Source::Facet(Facet::Kind(kind.trim().into()))).collect()
    }

    /// `None` if the event does not match.
    fn view(&self, caller: &Caller, chats: &[ChatId], event: &store::Event) -> Option<EventView> {
        let metadata = serde_json::from_str(&event.metadata).unwrap_or(Metadata::new(Via::Server, event.id));
        let Metadata { via, user, token, worker, tool, correlation, causation } = metadata;
        let (category, id) = split_stream(&event.stream);
        let is_trace = category == Calls::CATEGORY;
        let matches = (self.kinds.is_empty() || self.has_kind(&event.kind))
            && (self.user.is_none() || self.user == user)
            && (self.token.is_none() || self.token == token)
            && self.since.is_none_or(|since| event.time >= since)
            && self.until.is_none_or(|until| event.time <= until)
            && (is_trace || !self.refused);
        if !matches {
            return None;
        }

        let mut data: Map<_, _> = serde_json::from_str(&event.data).unwrap_or_default();
        if is_trace && (self.refused || self.task.is_some()) {
            // One trace covers all that a token called in a second, other tasks included.
            let calls::Event::CallsTraced { mut calls } = projections::decode(event).ok()?;
            calls.retain(|each| !self.refused || each.call.code.is_some());
            if self.task.is_some() {
                calls.retain(|each| {
                    each.call.task == self.task || each.call.chat.is_some_and(|chat| chats.contains(&chat))
                });
            }
            data.insert("calls".into(), json!((!calls.is_empty()).then_some(calls)?));
        }
        // The text of other streams holds tokens' hashes and repositories' addresses.
        let shown =
            id.parse::<TaskId>().is_ok() && (caller.token.is_none() || OPEN_TO_TOKENS.contains(&category));
        Some(EventView {
            position: event.position,
            id: event.id,
            at: event.time,
            kind: event.kind.clone(),
            stream: event.stream.clone(),
            via,
            actor: (user.map(|id| id.to_string()).or(worker.map(|id| id.to_string())))
                .unwrap_or_else(|| via.to_string()),
            user_id: user,
            token_id: token,
            token_name: None,
            worker_id: worker,
            tool,
            correlation,
            cause: causation,
            data,
            text: event.text.as_deref().filter(|_| shown).and_then(gist),
        })
    }
}

/// The strings in an event's text, on one short line.
fn gist(json: &str) -> Option<String> {
    fn strings(value: &Value) -> Vec<&str> {
        match value {
            Value::String(text) if !text.is_empty() => vec![text],
            Value::Array(values) => values.iter().flat_map(strings).collect(),
            Value::Object(values) => values.values().flat_map(strings).collect(),
            _ => vec![],
        }
    }

    let text = strings(&serde_json::from_str(json).ok()?).join(" | ");
    (!text.is_empty()).then(|| store::excerpt(&text, "", MAX_TEXT))
}

/// What members and tokens are called now. One that cannot be read is shown by its id.
#[derive(Default)]
struct Names {
    members: HashMap<UserId, String>,
    tokens: HashMap<TokenId, Option<String>>,
    workers: HashMap<WorkerId, String>,
}

impl Names {
    async fn fill(&mut self, caller: &Caller, view: &mut EventView) {
        if let Some(id) = view.user_id {
            if let Entry::Vacant(unknown) = self.members.entry(id) {
                unknown.insert(caller.get::<Member>(id).await.map_or(id.to_string(), |member| member.email));
            }
            view.actor.clone_from(&self.members[&id]);
        } else if let Some(id) = view.worker_id {
            if let Entry::Vacant(unknown) = self.workers.entry(id) {
                unknown.insert(caller.get::<Worker>(id).await.map_or(id.to_string(), |worker| worker.name));
            }
            view.actor = format!("worker {}", self.workers[&id]);
        }
        if let Some(id) = view.token_id {
            if let Entry::Vacant(unknown) = self.tokens.entry(id) {
                unknown.insert(caller.get::<Token>(id).await.ok().map(|token| token.name));
            }
            view.token_name.clone_from(&self.tokens[&id]);
        }
    }
}
