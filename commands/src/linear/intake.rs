//! Linear's webhook: issues that ask for a task, and comments on issues that have one.
//!
//! A delivery is dealt with in one append and without asking Linear, which waits only five seconds.

use domain::{
    Code, Failure, TaskId, Via,
    linear::{
        intake::{Event, Intake},
        source::Source,
    },
    task::Task,
};
use integrations::linear::{Delivery, Linear, Request};
use serde::Serialize;

use super::{Link, connected, outbox::task_url};
use crate::{
    Actor, App, Result,
    admin::{organizations, repos},
    discussion,
    fit::Room,
    input::MAX_TEXT,
    tasks::{self, NewTask},
};

/// What became of a delivery.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Received {
    Created(TaskId),
    /// The number of tasks whose issue the comment is on.
    Discussions(usize),
    Ignored(String),
}

pub async fn receive(app: &App, org: &str, signature: &str, body: &[u8]) -> Result<Received> {
    let found = async {
        let actor = app.actor(organizations::resolve(app, Some(org)).await?, Via::Webhook);
        Ok((connected(&actor).await?, actor))
    };
    // A stranger learns nothing of which organisations there are.
    let disguise =
        |failure: Failure| if failure.code == Code::Unavailable { failure } else { Delivery::unsigned() };
    let (linear, actor) = found.await.map_err(disguise)?;
    match linear.delivery(signature, body, crate::now())? {
        Delivery::Ignored(reason) => Ok(Received::Ignored(reason)),
        Delivery::Request(request) => take_in(&actor, &linear, &request).await.inspect_err(|failure| {
            tracing::warn!(issue = %request.issue, %failure, "a Linear issue asked for a task, and got none");
        }),
        Delivery::Comment(issue, event) => {
            let tasks = actor.select::<Source>("AND issue = ?", vec![issue.to_string().into()]).await?;
            for (task, _) in &tasks {
                discussion::record_news(&actor, *task, std::slice::from_ref(&event)).await?;
            }
            Ok(Received::Discussions(tasks.len()))
        }
    }
}

async fn take_in(actor: &Actor, linear: &Linear, request: &Request) -> Result<Received> {
    let app = &actor.app;
    let user = organizations::operator(app, actor.org, linear.intake.user.as_deref()).await?.user;
    let caller = &app.person(actor.org, user, Via::Webhook).await?;
    let link = &Link { issue: request.issue, heading: request.heading.clone(), from_linear: true };

    // The prompt is fixed now, so an edit of the issue cannot change what a member has read and approved.
    let mut prompt = request.description.clone();
    if Room(MAX_TEXT - 10_000).cut(&mut prompt) {
        prompt += "\n\n[The description goes on in Linear.]";
    }
    let new = &NewTask {
        repo: repos::resolve(caller, &request.repo).await?,
        prompt,
        provider: None,
        model: None,
        base_branch: None,
        routing: Default::default(),
        linear_issue: None,
    };
    let (changed_at, address) = (request.changed_at, &app.address().await?);
    let decide = |tx: crate::Tx| async move {
        let mut intake = tx.load::<Intake>(request.issue).await?;
        if let Some(last) = intake.state {
            if changed_at <= last.changed_at {
                return Ok(Received::Ignored("this change, or a later one, was delivered before".into()));
            }
            if !tx.load::<Task>(last.task).await?.get()?.status().is_final() {
                intake.emit([Event::IssueTakenIn { changed_at, task: last.task }]);
                return Ok(Received::Ignored(format!("the issue's task {} has not stopped", last.task)));
            }
        }
        let task = tasks::begin(caller, &tx, new, Some(link)).await?.0.id;
        intake.emit([Event::IssueTakenIn { changed_at, task }]);
        let note =
            format!("[A task]({}) for this issue waits for a member's approval.", task_url(address, task));
        discussion::announce(&tx, task, note);
        Ok(Received::Created(task))
    };
    caller.transact(decide).await
}
