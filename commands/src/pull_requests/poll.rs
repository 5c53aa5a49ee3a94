//! Noticing what happens on the forge: at once through webhooks, and in any case by polling.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use chrono::TimeDelta;
use domain::{
    Code, Failure, TaskId, Time, Via,
    repo::{Forge, Repo},
};
use integrations::forge::Subject;
use projections::pull_requests::{Wanted, tasks};
use serde::{Deserialize, Serialize};
use store::Notice;

use super::{connect, observe::Depth, site::Site};
use crate::{Actor, App, OrFail, Result, admin::organizations, reactor::Reactor};

/// A round looks at this many of those that changed lately, and at this many of the others in turn. So its cost
/// does not grow with the number of pull requests that were left open.
const LIVELY: usize = 20;
const OTHERS: usize = 10;
const LATELY: TimeDelta = TimeDelta::hours(1);

/// Takes a webhook delivery for the organisation with this name or id. The looks that it prompts come later.
pub async fn deliver(app: &App, org: &str, signature: &str, body: &[u8]) -> Result<()> {
    // Whoever cannot sign does not learn which organisations there are.
    let org = organizations::resolve(app, Some(org)).await.map_err(|failure| match failure.code {
        Code::Unavailable => failure,
        _ => Failure::new(Code::Unauthenticated, "the signature is missing or wrong"),
    })?;
    let actor = app.actor(org, Via::Webhook);
    let Some(notice) = connect::ask(&actor, |all, org| all.notice(org, signature, body)).await? else {
        return Ok(());
    };
    for (id, repo) in actor.all::<Repo>().await? {
        let hosted = connect::hosted(&actor, repo.policy.forge, &repo.settings.source).await;
        if hosted.is_ok_and(|hosted| hosted.is_named(&notice.repository)) {
            let wanted = match notice.subject {
                Subject::PullRequest(number) => Wanted::Numbered(id, number),
                Subject::Commit(head) => Wanted::WithHead(id, head),
            };
            for task in tasks(&app.store, org, wanted, LIVELY).await.or_fail()? {
                app.prompt(Arc::new(Delivered), org, task.to_string());
            }
        }
    }
    Ok(())
}

/// As a reactor, so that a burst of deliveries about one pull request makes only a few looks.
struct Delivered;

#[async_trait]
impl Reactor for Delivered {
    fn name(&self) -> &'static str {
        "delivered"
    }

    fn subject(&self, _: &Notice) -> Option<String> {
        None
    }

    async fn pending(&self, _: &Actor) -> Result<Vec<String>> {
        Ok(vec![])
    }

    /// No sweep would find a delivery that came during another gateway's look.
    fn is_exclusive(&self) -> bool {
        false
    }

    async fn react(&self, actor: &Actor, subject: &str) -> Result<()> {
        look(&actor.app.actor(actor.org, Via::Webhook), subject.parse()?).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    }
}

pub(crate) struct Poll;

/// A note beside the log, which all gateways share.
#[derive(Default, Serialize, Deserialize)]
struct Round {
    at: Time,
    last_in_turn: Option<TaskId>,
}

impl Round {
    fn key(actor: &Actor) -> String {
        format!("pull-request-poll:{}", actor.org)
    }

    /// The last round, if the next is due.
    async fn due(actor: &Actor) -> Result<Option<Self>> {
        let note = actor.app.store.note(&Self::key(actor)).await.or_fail()?;
        let last: Self = note.and_then(|note| serde_json::from_str(&note).ok()).unwrap_or_default();
        let since = (crate::now() - last.at).abs().to_std().unwrap_or_default();
        Ok((since >= actor.app.settings.pull_requests.poll_every).then_some(last))
    }
}

#[async_trait]
impl Reactor for Poll {
    fn name(&self) -> &'static str {
        "poll"
    }

    fn subject(&self, _: &Notice) -> Option<String> {
        None
    }

    async fn pending(&self, actor: &Actor) -> Result<Vec<String>> {
        let any = tasks(&actor.app.store, actor.org, Wanted::OpenAfter(None), 1).await.or_fail()?;
        Ok(if !any.is_empty() && Round::due(actor).await?.is_some() { vec!["open".into()] } else { vec![] })
    }

    async fn react(&self, actor: &Actor, _: &str) -> Result<()> {
        let Some(last) = Round::due(actor).await? else { return Ok(()) };
        let (store, org, at) = (&actor.app.store, actor.org, crate::now());
        let mut ids = tasks(store, org, Wanted::OpenAfter(last.last_in_turn), OTHERS).await.or_fail()?;
        let round = Round { at, last_in_turn: ids.get(OTHERS - 1).copied() };
        store.put_note(&Round::key(actor), &serde_json::json!(round).to_string(), None).await.or_fail()?;
        // The first pull request was looked at as it was opened, so this round only starts the clock.
        if last.at == Time::default() {
            return Ok(());
        }
        ids.extend(tasks(store, org, Wanted::ChangedSince(at - LATELY), LIVELY).await.or_fail()?);
        ids.sort();
        ids.dedup();
        for id in ids {
            look(&actor.app.actor(org, Via::Server), id).await;
        }
        Ok(())
    }
}

/// A failure is not retried, since the next round comes anyway.
async fn look(actor: &Actor, id: TaskId) {
    let looked = async {
        let site = Site::load(actor, id).await?;
        let worthwhile = match site.repo.policy.forge {
            _ if site.repo.removed => false,
            Forge::Plain => !site.task.archived,
            _ if actor.metadata.via == Via::Webhook => true,
            forge => connect::hosted(actor, forge, &site.repo.settings.source).await?.has_requests_to_spare(),
        };
        if worthwhile { site.refresh(Depth::Full).await.map(drop) } else { Ok(()) }
    };
    if let Err(failure) = super::Deadline::look(looked).await {
        tracing::info!(task = %id, %failure, "could not look at a pull request");
    }
}
