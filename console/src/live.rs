//! The event stream that tells open pages what has changed. They then fetch their own address again.

use std::{convert::Infallible, time::Duration};

use axum::response::{
    IntoResponse, Response,
    sse::{Event, Sse},
};
use commands::{
    Caller, Result,
    admin::sign_in,
    tasks::{self, Changed, Feed, TaskQuery, TaskSummary},
};
use domain::task::Status;
use futures::StreamExt;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::visit::Visit;

/// Changes are gathered for this long, so that a flood of output costs a page a few fetches a second.
const GATHER: Duration = Duration::from_millis(150);
/// A quiet stream still says something, which keeps proxies from closing it and notices an ended session.
const QUIET: Duration = Duration::from_secs(20);

/// The tasks that need a person.
pub async fn waiting(caller: &Caller) -> Result<Vec<TaskSummary>> {
    let mut waiting = vec![];
    for status in [Status::AwaitingInput, Status::AwaitingApproval] {
        let query = TaskQuery { status: Some(status), limit: Some(50), ..TaskQuery::default() };
        waiting.extend(tasks::list_tasks(caller, query).await?.tasks);
    }
    Ok(waiting)
}

pub async fn stream(visit: Visit) -> Result<Response> {
    let (feed, stopping) = (Feed::new(visit.caller()), visit.app.stopping.clone());
    // Whatever happened between the page and this connection is unknown.
    let first = message(visit.caller(), Changed { all: true, listed: true, ..Changed::default() }).await?;
    let rest = futures::stream::unfold((visit, feed), |(visit, mut feed)| async move {
        Some((next(&visit, &mut feed).await.ok()?, (visit, feed)))
    });
    let events = futures::stream::iter([first]).chain(rest).take_until(stopping.cancelled_owned());
    Ok(([("x-accel-buffering", "no")], Sse::new(events.map(Ok::<_, Infallible>))).into_response())
}

async fn next(visit: &Visit, feed: &mut Feed) -> Result<Event> {
    let mut deadline = Instant::now() + QUIET;
    while Instant::now() < deadline && timeout_at(deadline, feed.gather()).await.is_ok() {
        if !feed.is_empty() {
            deadline = deadline.min(Instant::now() + GATHER);
        }
    }
    let caller = sign_in::session(&visit.app, &visit.secret).await?.caller;
    match feed.take(&caller).await {
        nothing if nothing == Changed::default() => Ok(Event::default().comment("")),
        changed => message(&caller, changed).await,
    }
}

async fn message(caller: &Caller, changed: Changed) -> Result<Event> {
    let mut message = json!(changed);
    if changed.listed {
        message["waiting"] = json!(waiting(caller).await?);
    }
    Ok(Event::default().data(message.to_string()))
}
