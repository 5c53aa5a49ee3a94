//! Running a repository's check commands on one exact commit, away from the task's checkout.

use std::time::Duration;

use agent::process::Family;
use domain::{
    Code, Failure,
    publish::RunChecks,
    pull_request::{Check, CheckState},
};

use super::Publisher;
use crate::{
    disk::{self, Lock},
    script::{Script, Step},
    worktree::Worktree,
};

const MAX_DURATION: Duration = Duration::from_secs(60 * 60);
/// How much of the end of a failed command's output is kept.
const MAX_OUTPUT: usize = 4000;

impl Publisher {
    pub(super) async fn run_checks(&self, step: &RunChecks) -> Result<Vec<Check>, Failure> {
        let _turn = self.worker.jobs.heavy.acquire().await;
        disk::make_dir(&self.worktree.home)?;
        let _lock = Lock::take(&self.worktree.home.join("checks-lock")).await?;
        let task = self.checkout.task;
        let copy = Worktree {
            repository: self.repository().clone(),
            task: format!("{task}-checks").parse()?,
            branch: format!("rivetd-checks-{task}").replace('_', "-"),
            home: self.worktree.home.join("checks"),
        };
        // A crash may have left one behind.
        remove(&copy).await?;
        let family = Family::new();
        let checks = self.unwanted.run_until_cancelled(self.check_in(&copy, step, &family)).await;
        family.end_all().await;
        remove(&copy).await?;
        checks.unwrap_or_else(|| Err(Failure::new(Code::Unavailable, "the checks were called off")))
    }

    async fn check_in(
        &self,
        copy: &Worktree,
        step: &RunChecks,
        family: &Family,
    ) -> Result<Vec<Check>, Failure> {
        let remote = self.remote().await?;
        disk::make_dir(&copy.home)?;
        copy.create(step.head, None).await?;
        // The worker's credentials must not follow an address that an agent wrote.
        let base = self.worktree.merge_base(step.head, &self.checkout).await?;
        let sources = [".gitmodules".into(), ".lfsconfig".into()];
        if copy.changes_between([base, step.head], &sources, Default::default()).await?.total_files == 0 {
            copy.fetch_extras(&remote, None).await?;
        }
        copy.include_from(remote.source.as_ref()).await?;

        let confinement =
            self.worker.confinement(&copy.repository, &copy.home.join("scratch"), step.repo.network);
        // The end of its output, if it failed.
        let run = async |command: &str| {
            let mut script = Script::start(command, &copy.path(), &confinement, family)?;
            let mut output = String::new();
            let finish = async {
                loop {
                    match script.next(family).await {
                        Ok(Step::Printed(text)) => output.push_str(&text),
                        Ok(Step::Exited(status)) => return (!status.success()).then(|| status.to_string()),
                        Err(silent) => return Some(silent.message),
                    }
                    output.drain(..output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT)));
                }
            };
            let fault = tokio::time::timeout(MAX_DURATION, finish).await;
            family.end_all().await;
            let fault = fault.unwrap_or_else(|_| Some("it ran for more than an hour".into()));
            Ok::<_, Failure>(fault.map(|fault| format!("{output}[{fault}]")))
        };
        let setup_fault = match &step.repo.setup {
            Some(setup) => run(setup).await?.map(|output| format!("The setup command failed:\n{output}")),
            None => None,
        };
        let mut checks = vec![];
        for command in &step.commands {
            let output = if setup_fault.is_some() { setup_fault.clone() } else { run(command).await? };
            let state = if output.is_some() { CheckState::Failure } else { CheckState::Success };
            checks.push(Check { output, ..Check::new(command, state) });
        }
        Ok(checks)
    }
}

async fn remove(copy: &Worktree) -> Result<(), Failure> {
    let folders = [copy.git_dir(), copy.home.clone()];
    disk::blocking(move || folders.iter().try_for_each(|folder| disk::remove(folder))).await?;
    if copy.tip().await?.is_some() {
        copy.repository.git("update-ref").args(["-d", &copy.branch_ref()]).run().await?;
    }
    Ok(())
}
