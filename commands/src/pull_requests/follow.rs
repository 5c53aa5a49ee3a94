//! Following a pull request for a command, which may have no server to do the polling.

use std::time::Duration;

use domain::{
    Sha, TaskId,
    pull_request::{CheckState, PullRequest, Refusal, State, Verdict},
    repo::Forge,
};
use tokio::time::Instant;

use super::{Deadline, observe::Depth, site::Site, workspace::patiently};
use crate::{Caller, Result};

/// How long a forge may take to show a push, and its CI to announce a check.
const FIRST_REPORT: Duration = Duration::from_secs(120);

/// As the forge has it now. If that cannot be reached, as the log has it.
pub async fn current(caller: &Caller, id: TaskId) -> Result<Option<PullRequest>> {
    refreshed(&Site::to_read(caller, id).await?, Depth::Bare).await
}

async fn refreshed(site: &Site, depth: Depth) -> Result<Option<PullRequest>> {
    match patiently(site.refresh(depth)).await {
        Err(_) => site.pull_request().await,
        seen => seen,
    }
}

/// Waits until the checks of `head` have ended, and gives the pull request with whether they allow a merge.
pub async fn until_checked(caller: &Caller, id: TaskId, head: Sha) -> Result<(PullRequest, Result<()>)> {
    let site = Site::to_read(caller, id).await?;
    let policy = site.repo.policy;
    let grace = Instant::now() + if policy.forge == Forge::Plain { Duration::ZERO } else { FIRST_REPORT };
    let ended = |pull: &PullRequest| {
        let unreported = pull.head != head
            || pull.verdict == Verdict::Missing
            || pull.verdict == Verdict::None && !policy.no_checks;
        let pending = pull.checks.values().any(|check| check.state == CheckState::Pending);
        pull.state != State::Open || !(pending || unreported && Instant::now() < grace)
    };
    loop {
        super::PULL_REQUESTS.prompt(caller, id);
        let next_look = Deadline(Instant::now() + Duration::from_secs(5));
        let pull = next_look.wait(caller, id, || caller.get(id), ended).await?;
        if ended(&pull) {
            let passed = if pull.head == head {
                pull.checks_pass(policy.no_checks)
            } else {
                Err(Refusal::HeadChanged(pull.head))
            };
            return Ok((pull, passed.map_err(Into::into)));
        }
        refreshed(&site, Depth::Full).await?;
    }
}
