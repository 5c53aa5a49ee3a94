//! Finding words in prompts and transcripts.

use domain::{ChatId, RepoId, TaskId, Time, split_stream, transcript::Kind};
use schemars::JsonSchema;
use serde::Serialize;
use store::Search;

use crate::{
    Caller, OrFail, Result,
    fit::{BUDGET, Room},
    input,
    tasks::Entry,
};

const EXCERPT: usize = 240;

#[derive(Clone, Debug, Default)]
pub struct SearchQuery {
    pub text: String,
    pub repo: Option<RepoId>,
    pub task: Option<TaskId>,
    pub limit: Option<u64>,
    pub cursor: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hits {
    /// Newest first.
    pub hits: Vec<Hit>,
    /// Present when there are older ones: pass it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hit {
    pub worktree_id: TaskId,
    pub repo_id: RepoId,
    /// Of the task.
    pub title: String,
    pub chat_id: ChatId,
    /// The entry's number in the task's transcript.
    pub seq: u64,
    pub kind: Kind,
    pub excerpt: String,
    pub at: Time,
    pub position: u64,
}

pub async fn search(caller: &Caller, query: SearchQuery) -> Result<Hits> {
    let repos = caller.visible_repos(query.repo).await?;
    let mut tags = Vec::from_iter(repos.map(|repos| repos.iter().map(RepoId::to_string).collect()));
    if let Some(task) = query.task {
        caller.task(task).await?;
        tags.push(vec![task.to_string()]);
    }
    let limit = input::limit(query.limit, 20, 100)?;

    let mut search = Search { text: query.text, tags, before: query.cursor, limit: limit + 1 };
    let events = loop {
        match caller.app.store.search(caller.org.as_str(), search.clone()).await {
            // Of more words than the index takes, such as a whole pasted log, the first will do.
            Err(store::Error::Invalid(_)) if search.text.len() > 1 => {
                let half = &search.text[..search.text.floor_char_boundary(search.text.len() / 2)];
                search.text.truncate(half.rfind(|c: char| !c.is_alphanumeric()).unwrap_or(half.len()));
            }
            events => break events.or_fail()?,
        }
    };

    let mut hits = vec![];
    for event in events.iter().take(limit) {
        let id = split_stream(&event.stream).1.parse()?;
        let (task, Entry { seq, chat_id, kind, text, at }) = (caller.task(id).await?, Entry::new(event)?);
        let (excerpt, position) = (store::excerpt(&text, &search.text, EXCERPT), event.position);
        let (repo_id, title) = (task.repo, task.title);
        hits.push(Hit { worktree_id: id, repo_id, title, chat_id, seq, kind, excerpt, at, position });
    }
    let more = Room(BUDGET).keep(&mut hits) || events.len() > limit;
    Ok(Hits { next_cursor: hits.last().filter(|_| more).map(|hit| hit.position), hits })
}
