//! Steps run apart from the request that starts them, so that a slow one outlives it and no answer is ever late.

use std::{collections::HashMap, time::Duration};

use domain::{
    Digest, Failure, TaskId,
    publish::{Progress, Publish, Step},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::Publisher;
use crate::{Worker, worker::internal, worktree::Worktree};

/// Short enough for the server to tell a slow step from a worker that is gone.
const WAIT: Duration = Duration::from_millis(750);
/// A job that nobody has asked about for this long is not wanted.
const FORGOTTEN: Duration = Duration::from_secs(120);

type Outcome = Option<Result<Value, Failure>>;

pub(crate) struct Jobs {
    all: Mutex<HashMap<Digest, Job>>,
    /// For checks and candidates, which are as heavy as a run.
    pub(super) heavy: Semaphore,
}

struct Job {
    outcome: watch::Receiver<Outcome>,
    asked: Instant,
    checks_of: Option<TaskId>,
    unwanted: CancellationToken,
}

impl Jobs {
    pub fn new(max_heavy: usize) -> Self {
        Self { all: Mutex::default(), heavy: Semaphore::new(max_heavy) }
    }
}

impl Worker {
    pub(crate) async fn publish(&self, request: Publish) -> Result<Progress, Failure> {
        let key = request.job;
        let mut outcome = self.join(request)?;
        let result = match timeout(WAIT, outcome.wait_for(Option::is_some)).await {
            Err(_) => return Ok(Progress::Running),
            Ok(ended) => ended.ok().and_then(|outcome| outcome.clone()),
        };
        self.jobs.all.lock().remove(&key);
        result.unwrap_or_else(|| Err(internal("a git step crashed"))).map(Progress::Done)
    }

    fn join(
        &self,
        Publish { job: key, checkout, step }: Publish,
    ) -> Result<watch::Receiver<Outcome>, Failure> {
        let mut all = self.jobs.all.lock();
        if let Some(job) = all.get_mut(&key).filter(|job| !job.unwanted.is_cancelled()) {
            job.asked = Instant::now();
            return Ok(job.outcome.clone());
        }
        let dir = &self.config.dir;
        let worktree = match step {
            // These need only the clone.
            Step::Locate(_) | Step::Land(_) | Step::RunChecks(_) => {
                Worktree::at(dir, checkout.repo, checkout.task, &checkout.branch)
            }
            _ => Worktree::open(dir, &checkout)?,
        };
        // The checks of a new head take the place of the last one's.
        let checks_of = matches!(step, Step::RunChecks(_)).then_some(checkout.task);
        all.values()
            .filter(|job| checks_of.is_some() && job.checks_of == checks_of)
            .for_each(|job| job.unwanted.cancel());

        let ((done, outcome), unwanted) = (watch::channel(None), CancellationToken::new());
        let publisher = Publisher { worker: self.clone(), checkout, worktree, unwanted: unwanted.clone() };
        tokio::spawn(async move { done.send_replace(Some(publisher.run(step).await)) });
        tokio::spawn(self.clone().forget_when_unasked(key));
        all.insert(key, Job { outcome: outcome.clone(), asked: Instant::now(), checks_of, unwanted });
        Ok(outcome)
    }

    async fn forget_when_unasked(self, key: Digest) {
        loop {
            sleep(FORGOTTEN / 10).await;
            let mut all = self.jobs.all.lock();
            let Some(job) = all.get(&key) else { return };
            if job.asked.elapsed() > FORGOTTEN {
                job.unwanted.cancel();
                all.remove(&key);
            }
        }
    }
}
