//! A task's team discussion: people's comments, which its agents never see. It needs no Linear, but if the task
//! belongs to an issue, the two share their comments.

use std::{collections::HashSet, time::Duration};

use domain::{
    Aggregate, Code, Failure, TaskId, Time, UserId,
    discussion::{Delivery, Discussion, Event, Standing},
    linear::source::Source,
    task::{Refusal, Task},
};
use integrations::linear::Linear;
use projections::discussion as rows;
use serde::Serialize;
use uuid::Uuid;

use crate::{Actor, Caller, OrFail, Result, Tx, input, linear};

const PAGE: usize = 100;
/// In bytes.
pub const MAX_COMMENT: usize = 50_000;
/// A reader waits this long for Linear, and then gets what is known.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommentView {
    pub id: Uuid,
    /// A member's email address, a name in Linear, or `rivetd`.
    pub author: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<UserId>,
    pub from_linear: bool,
    pub text: String,
    pub at: Time,
    /// Whether one that was written here has reached the task's issue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiscussionView {
    /// The latest 100, oldest first.
    pub comments: Vec<CommentView>,
    /// Present when there are older ones: pass it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// Why the issue's newest comments may be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Also fetches the issue's comments, at most every ten seconds: not every server can be reached by a webhook.
pub async fn list(caller: &Caller, task: TaskId, cursor: Option<&str>) -> Result<DiscussionView> {
    caller.require_person()?;
    caller.task(task).await?;
    let cursor = input::optional_line("cursor", cursor)?;
    let mut warning = None;
    if cursor.is_none()
        && let Some(source) = caller.find::<Source>(task).await?
    {
        let late = Failure::new(Code::Unavailable, "Linear did not answer in time");
        let outcome = tokio::time::timeout(PATIENCE, catch_up(caller, task, source.issue)).await;
        warning = outcome.unwrap_or(Err(late)).err().map(|failure| failure.message);
    }
    let mut found =
        rows::list(&caller.app.store, caller.org, task, cursor.as_deref(), PAGE + 1).await.or_fail()?;
    let next_cursor = (found.len() > PAGE).then(|| found[PAGE - 1].place.clone());
    found.truncate(PAGE);
    found.reverse();
    Ok(DiscussionView { comments: views(caller, task, found).await?, next_cursor, warning })
}

/// It reaches the issue in the background.
pub async fn post(caller: &Caller, task: TaskId, text: &str) -> Result<CommentView> {
    caller.require_person()?;
    caller.task(task).await?;
    input::text("the comment", text)?;
    if text.len() > MAX_COMMENT {
        return Err(Failure::invalid(format!("the comment is longer than {MAX_COMMENT} bytes")));
    }
    let (comment, text) = (Uuid::new_v4(), &text.replace("\r\n", "\n").trim_end().to_owned());
    let decide = |tx: Tx| async move {
        if tx.load::<Task>(task).await?.get()?.archived {
            return Err(Refusal::Archived.into());
        }
        let (author, for_issue) = (Some(caller.user), caller.find::<Source>(task).await?.is_some());
        tx.append::<Discussion>(
            task,
            [Event::CommentPosted { comment, author, for_issue, text: text.clone() }],
        );
        Ok(())
    };
    caller.transact(decide).await?;
    find(caller, task, comment).await?.ok_or_else(|| Failure::not_found("the comment"))
}

/// A comment from rivetd itself, for the task's issue.
pub(crate) fn announce(tx: &Tx, task: TaskId, text: String) {
    let comment = Uuid::new_v4();
    tx.append::<Discussion>(task, [Event::CommentPosted { comment, author: None, for_issue: true, text }]);
}

/// Records those of these events from Linear that say something new. Each is about another comment.
pub(crate) async fn record_news(actor: &Actor, task: TaskId, events: &[Event]) -> Result<()> {
    let decide = |tx: Tx| async move {
        // Gone if the task has been erased.
        if tx.load::<Source>(task).await?.state.is_none() {
            return Ok(());
        }
        let mut discussion = tx.load::<Discussion>(task).await?;
        for event in events {
            let known = rows::find(&actor.app.store, actor.org, task, event.comment()).await.or_fail()?;
            discussion.emit(event.is_news(known.map(|row| row.standing)).then(|| event.clone()));
        }
        Ok(())
    };
    actor.transact(decide).await
}

pub(crate) async fn find(actor: &Actor, task: TaskId, comment: Uuid) -> Result<Option<CommentView>> {
    let row = rows::find(&actor.app.store, actor.org, task, comment).await.or_fail()?;
    Ok(views(actor, task, Vec::from_iter(row)).await?.pop())
}

async fn catch_up(actor: &Actor, task: TaskId, issue: Uuid) -> Result<()> {
    let linear = linear::connected(actor).await?;
    if !linear.take_turn(task) {
        return Ok(());
    }
    // Read first, so that a comment which a webhook brings meanwhile is not taken for a deleted one.
    let known = rows::list(&actor.app.store, actor.org, task, None, Linear::MOST_COMMENTS).await.or_fail()?;
    let (comments, complete) = linear.comments(issue).await?;
    let mut present = HashSet::new();
    let mut events: Vec<Event> =
        comments.into_iter().filter(|comment| present.insert(comment.id)).map(Into::into).collect();
    let gone = known.iter().filter(|row| complete && !present.contains(&row.id));
    events.extend(gone.map(|row| Event::CommentWithdrawn { comment: row.id }));
    // The server records what it observed. The reader wrote none of it.
    record_news(&actor.app.actor(actor.org, domain::Via::Server), task, &events).await
}

/// Without those whose text has been erased.
async fn views(actor: &Actor, task: TaskId, found: Vec<rows::Comment>) -> Result<Vec<CommentView>> {
    let (stream, revisions) = (Discussion::stream(task), Vec::from_iter(found.iter().map(|row| row.words)));
    let events = actor.app.store.read_revisions(actor.org.as_str(), &stream, &revisions).await.or_fail()?;
    let mut views = vec![];
    for rows::Comment { id, at, words, standing, .. } in found {
        let stored = events.iter().find(|event| event.revision == words && event.text.is_some());
        let event = stored.map(projections::decode::<Event>).transpose();
        let (author, user_id, text) =
            match event.map_err(|error| Failure::new(Code::Internal, error.to_string()))? {
                Some(Event::CommentPosted { author: Some(user), text, .. }) => {
                    (actor.email_of(user).await?, Some(user), text)
                }
                Some(Event::CommentPosted { text, .. }) => ("rivetd".into(), None, text),
                Some(Event::CommentReceived { text, .. }) => (text.author, None, text.body),
                _ => continue,
            };
        let (from_linear, delivery) =
            if let Standing::Ours(delivery) = standing { (false, delivery) } else { (true, None) };
        views.push(CommentView { id, author, user_id, from_linear, text, at, delivery });
    }
    Ok(views)
}
