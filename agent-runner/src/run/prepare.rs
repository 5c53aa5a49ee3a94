//! The checkout before a turn and after it.

use domain::{
    Failure, Sha,
    bus::{GetRemote, Prepared, Remote},
    checkout::Checkout,
    transcript::Kind,
};

use super::{Run, Upset};
use crate::{
    Worker,
    chat::Chat,
    disk,
    git::{Tip, failed},
    script::{Script, Step},
    text::condense,
    worktree::Worktree,
};

/// In the task's folder: where its branch began, and that its checkout has all that an agent needs.
const BASE: &str = "base.json";
pub(crate) const READY: &str = "ready";
/// Beyond this, only the end of the setup command's output is kept.
const SETUP_OUTPUT: usize = 256 << 10;
const SETUP_TAIL: usize = 4000;

impl Run {
    pub(super) async fn prepare(&mut self) -> Result<(), Upset> {
        let (seen, worktree, worker) = (self.seen(), self.worktree.clone(), self.worker.clone());
        let (orders, home) = (&seen.orders, &worktree.home);
        let _lock = worktree.lock().await?;
        if let Some(origin) = orders.origin {
            worker.fork_checkout(&worktree, origin).await?;
        }
        let reported =
            orders.base.zip(orders.base_branch.clone()).map(|(commit, branch)| Tip { branch, commit });
        let saved = disk::load::<Tip>(&home.join(BASE))?;
        if let Some(base) = saved.as_ref().filter(|_| home.join(READY).exists() && !worktree.is_lost()) {
            self.report_base(base).await?;
            let notes = mend(&worker, &worktree, base.commit, &self.chat).await?;
            notes.iter().for_each(|note| self.reporter.output(Kind::Info, note));
            if worktree.wants_extras() {
                let remote = worker.link.call(GetRemote { task: orders.task }).await?;
                self.fetch_extras(&remote, base, false).await?;
            }
            return Ok(());
        }

        let remote = worker.link.call(GetRemote { task: orders.task }).await?;
        let (base, fresh) = match saved.or(reported) {
            Some(base) => {
                if worktree.is_lost() {
                    if !worktree.repository.exists() {
                        worktree.repository.base(&remote, Some(&base.branch)).await?;
                    }
                    let note = recover(&worker, &worktree, base.commit).await?;
                    self.reporter.output(Kind::Info, note);
                }
                disk::save(&home.join(BASE), &base)?;
                (base, false)
            }
            None => {
                let create = async {
                    let base = worktree.repository.base(&remote, orders.base_branch.as_deref()).await?;
                    disk::save(&home.join(BASE), &base)?;
                    worktree.create(base.commit, None).await.map(|()| base)
                };
                // A session does not enter the checkout before its first message, so it can start meanwhile.
                let (base, started) = tokio::join!(create, self.start_session());
                (base.and_then(|base| started.map(|()| base))?, true)
            }
        };
        self.report_base(&base).await?;
        self.fetch_extras(&remote, &base, fresh).await?;
        worktree.include_from(remote.source.as_ref()).await?;
        if let Some(setup) = &orders.repo.setup {
            self.set_up(setup, orders.repo.network).await?;
        }
        Ok(disk::write(&home.join(READY), "")?)
    }

    async fn report_base(&mut self, base: &Tip) -> Result<(), Upset> {
        if self.seen().orders.base.is_none() {
            let prepared =
                Prepared { fence: self.fence, base: base.commit, base_branch: base.branch.clone() };
            self.worker.link.call(prepared).await.map_err(Upset::Stale)?;
        }
        Ok(())
    }

    async fn fetch_extras(&mut self, remote: &Remote, base: &Tip, fresh: bool) -> Result<(), Failure> {
        let (repo, branch) = (self.seen().orders.repo.id, self.worktree.branch.clone());
        let checkout = Checkout {
            task: self.fence.task,
            repo,
            branch,
            base_branch: base.branch.clone(),
            base: base.commit,
        };
        let notes = self.worktree.fetch_extras(remote, (!fresh).then_some(&checkout)).await?;
        notes.iter().for_each(|note| self.reporter.output(Kind::Info, note));
        Ok(())
    }

    async fn set_up(&mut self, command: &str, network: bool) -> Result<(), Upset> {
        let (worktree, family) = (&self.worktree, self.family.clone());
        let confinement =
            self.worker.confinement(&worktree.repository, &worktree.home.join("scratch"), network);
        self.activity.setup = Some(family.mark());
        self.chat.mark_active(&self.activity)?;
        let mut script = Script::start(command, &worktree.path(), &confinement, &family)?;
        self.reporter.stream(Kind::Info, &format!("Setup: {}\n", condense(command, 1000)));
        let (mut printed, mut tail) = (0, String::new());
        let status = loop {
            let step = tokio::select! {
                biased;
                () = self.reporter.due() => {
                    self.reporter.flush().await.map_err(Upset::Stale)?;
                    continue;
                }
                step = script.next(&family) => step?,
            };
            match step {
                Step::Exited(status) => break status,
                Step::Printed(text) => {
                    if printed <= SETUP_OUTPUT {
                        self.reporter.stream(Kind::Info, &text);
                    } else {
                        tail.push_str(&text);
                        tail.drain(..tail.floor_char_boundary(tail.len().saturating_sub(SETUP_TAIL)));
                    }
                    printed += text.len();
                }
            }
        };
        self.activity.setup = None;
        if !tail.is_empty() {
            self.reporter.output(Kind::Info, &format!("[… the end of {printed} bytes of output …]\n{tail}"));
        }
        if status.success() {
            return Ok(());
        }
        let mut hint = String::from("A new message tries it again.");
        if confinement.is_enforced() && !network {
            hint += " It ran without the network, which `rivetd repo set --network` allows.";
        }
        Err(failed(format!("the setup command failed ({status})")).hint(hint).into())
    }
}

/// Takes the turn's checkpoint. Also returns what people should know about the state that the agent left.
pub(super) async fn wrap_up(
    worker: &Worker,
    worktree: &Worktree,
    chat: &Chat,
) -> (Result<Sha, Failure>, Vec<String>) {
    let mut notes = vec![];
    let checkpoint = async {
        let _lock = worktree.lock().await?;
        let base =
            disk::load::<Tip>(&worktree.home.join(BASE))?.ok_or_else(|| failed("there is no checkout"))?;
        if worktree.is_lost() {
            notes.push(recover(worker, worktree, base.commit).await?.into());
        } else if !chat.is_active() {
            let mended = mend(worker, worktree, base.commit, chat).await;
            notes.extend(
                mended.unwrap_or_else(|failure| vec![format!("The checkout is in disorder: {failure}")]),
            );
        }
        if let Some(operation) = worktree.unfinished() {
            notes.push(format!(
                "A git {operation} is unfinished in the checkout. A message can have it finished or aborted."
            ));
        }
        worktree.checkpoint().await
    };
    (checkpoint.await, notes)
}

/// Leaves the checkout alone while another conversation's agent may be using it.
async fn mend(worker: &Worker, worktree: &Worktree, base: Sha, own: &Chat) -> Result<Vec<String>, Failure> {
    let shared =
        Chat::all(&worker.config.dir, worktree.task).iter().any(|chat| chat != own && chat.is_active());
    if shared { Ok(vec![]) } else { worktree.mend(base).await }
}

async fn recover(worker: &Worker, worktree: &Worktree, base: Sha) -> Result<&'static str, Failure> {
    // Their processes are in the folder that is gone.
    for chat in Chat::all(&worker.config.dir, worktree.task) {
        chat.session().stop().await.map_err(crate::worker::internal)?;
    }
    disk::remove(&worktree.home.join(READY))?;
    worktree.recover(base).await?;
    Ok("The checkout was missing. It has been made again from the task's last checkpoint or commit.")
}
