//! The forge for a repository that has none. The pull request is our log, and its worker does the git.

use async_trait::async_trait;
use domain::{
    Code, Digest, Failure,
    bus::RepoOrders,
    publication::Publication,
    publish::{Land, Locate, Located, RunChecks, Signature, no_branch},
    pull_request::{
        Check, CheckState, Description, Merging, Method, PullRequest, Refusal, Review, Snapshot, State,
        numbers::{Event::PullRequestNumbered, Numbers},
    },
};
use integrations::forge::{Forge, Merged};

use super::{reactors, site::Site};
use crate::Result;

pub(super) struct Plain<'a>(pub &'a Site);

#[async_trait]
impl Forge for Plain<'_> {
    /// None can exist that the log does not have.
    async fn find(&self, _: &str, _: &str) -> Result<Option<Snapshot>> {
        Ok(self.0.pull_request().await?.as_ref().map(Snapshot::from))
    }

    async fn open(&self, _: &str, text: &Description, is_draft: bool) -> Result<Snapshot> {
        let Site { actor, id, task, .. } = self.0;
        let head = actor.get::<Publication>(*id).await?.pushed.ok_or(Refusal::Unpushed(1))?;
        self.require_news(head, &text.base_branch).await?;
        let number = actor
            .transact(|tx| async move {
                let mut numbers = tx.load::<Numbers>(task.repo).await?;
                let number = numbers.state.unwrap_or_default().last + 1;
                numbers.emit([PullRequestNumbered { task: *id, number }]);
                Ok(number)
            })
            .await?;
        Ok(Snapshot {
            number,
            url: format!("{}/tasks/{id}", actor.app.address().await?),
            state: State::Open,
            head,
            is_draft,
            description: text.clone(),
            merge_commit: None,
        })
    }

    /// It is merged once its head is in the base branch, and closed while its branch is deleted.
    async fn read(&self, _: u64) -> Result<Option<Snapshot>> {
        let known = Snapshot::from(&self.known().await?);
        let located = self.0.git(&known.description.base_branch, Locate { head: known.head }).await?;
        Ok(Some(match (located.landed, located.head) {
            (Some((head, merge_commit)), _) => Snapshot { state: State::Merged, head, merge_commit, ..known },
            (None, Some(head)) => Snapshot { state: State::Open, head, ..known },
            (None, None) => Snapshot { state: State::Closed, ..known },
        }))
    }

    async fn update(&self, current: &Snapshot, text: &Description, is_draft: bool) -> Result<Snapshot> {
        if text.base_branch != current.description.base_branch {
            self.require_news(current.head, &text.base_branch).await?;
        }
        Ok(Snapshot { description: text.clone(), is_draft, ..current.clone() })
    }

    /// Each of the repository's commands, pending until it has been run on this very head.
    async fn checks(&self, pull: &Snapshot) -> Result<Vec<Check>> {
        let known = self.known().await?;
        let result = |command| known.checks.get(command).filter(|_| known.head == pull.head).cloned();
        let check = |command| result(command).unwrap_or_else(|| Check::new(command, CheckState::Pending));
        Ok(self.0.repo.settings.checks.iter().map(check).collect())
    }

    async fn reviews(&self, _: u64) -> Result<Vec<Review>> {
        Ok(vec![])
    }

    async fn merge(&self, pull: &Snapshot, merge: &Merging) -> Result<Merged> {
        let (number, Description { title, body, base_branch }) = (pull.number, &pull.description);
        let message = match merge.method {
            Method::Squash => format!("{title} (#{number})\n\n{body}"),
            _ => format!("Merge pull request #{number}: {title}\n\n{body}"),
        };
        let author = Signature { email: merge.email.clone(), at: merge.at };
        let land = Land { head: merge.head, method: merge.method, message, author };
        Ok(Merged::Done(Some(self.0.git(base_branch, land).await?)))
    }
}

impl Plain<'_> {
    async fn known(&self) -> Result<PullRequest> {
        Ok(self.0.pull_request().await?.ok_or(Refusal::NotOpened)?)
    }

    async fn require_news(&self, head: domain::Sha, base_branch: &str) -> Result<()> {
        match self.0.git(base_branch, Locate { head }).await? {
            Located { has_base: false, .. } => Err(no_branch(base_branch)),
            Located { landed: Some(_), .. } => {
                Err(Failure::new(Code::ForgeRefused, format!("{base_branch} has all of this task's commits")))
            }
            _ => Ok(()),
        }
    }
}

/// The reactor's part. It gives way as soon as there is a merge to do or another head to check.
pub(super) async fn run_checks(site: &Site, pull: &PullRequest) -> Result<()> {
    let (head, settings) = (pull.head, &site.repo.settings);
    let pending = Vec::from_iter(pull.checks.values().filter(|check| check.state == CheckState::Pending));
    let is_pending = |command: &&String| pending.iter().any(|check| check.name == **command);
    // In the operator's order, and only what the operator still asks for.
    let commands = Vec::from_iter(settings.checks.iter().filter(is_pending).cloned());
    let mut results = vec![];
    if pull.forge == site.repo.policy.forge && !commands.is_empty() {
        let repo = RepoOrders {
            id: site.task.repo,
            setup: settings.setup.clone(),
            network: site.repo.policy.network,
        };
        let job = Digest::of_json(&(site.id, head, &commands));
        let run = site.job(
            job,
            &pull.description.base_branch,
            RunChecks { head, commands: commands.clone(), repo },
        );
        let overtaken =
            |now: &PullRequest| now.head != head || now.merging.is_some() || now.state != State::Open;
        results = match reactors::unless(site, overtaken, run).await? {
            None => return Ok(()),
            Some(Ok(results)) => results,
            // A worker that has been revoked is offline for good.
            Some(Err(failure))
                if reactors::is_passing(&failure) && !site.actor.is_revoked(site.task.worker).await? =>
            {
                return Err(failure);
            }
            Some(Err(failure)) => commands.iter().map(|command| not_run(command, &failure.message)).collect(),
        };
    }
    let dropped = pending.iter().filter(|check| !results.iter().any(|result| result.name == check.name));
    let dropped =
        Vec::from_iter(dropped.map(|check| not_run(&check.name, "the repository no longer has it")));
    results.extend(dropped);
    site.actor.decide(site.id, |now: &PullRequest| Ok(now.report(head, results.clone()))).await.map(drop)
}

fn not_run(command: &str, reason: &str) -> Check {
    Check {
        output: Some(format!("It could not be run: {reason}")),
        ..Check::new(command, CheckState::Failure)
    }
}
