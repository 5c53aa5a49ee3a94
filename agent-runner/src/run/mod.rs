//! One run: from its place in the queue, through one turn of the agent, to the report of its end.
//!
//! A run may be dropped at any point, as by `kill -9`. Its successor starts from the server's orders, the session's
//! journal and the conversation's marker, and every step can be done twice.

mod converse;
mod entries;
mod prepare;
mod reporter;

use std::sync::Arc;

use agent::{process::Family, session::Attachment};
use domain::{
    Failure, Id, RunId,
    bus::{ChatOrders, Claim, End, Fence, Orders},
    task::{Ending, Outcome, Usage},
    transcript::Kind,
};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

pub(crate) use self::prepare::READY;
use self::reporter::Reporter;
use crate::{
    Worker,
    chat::{Activity, Chat},
    slots::Slot,
    worktree::Worktree,
};

/// A conversation's orders, and when they were asked for.
#[derive(Clone)]
pub struct Seen {
    pub asked: Instant,
    pub orders: Arc<Orders>,
    pub number: usize,
}

impl Seen {
    pub fn chat(&self) -> &ChatOrders {
        &self.orders.chats[self.number]
    }
}

struct Run {
    worker: Worker,
    fence: Fence,
    orders: watch::Receiver<Seen>,
    slot: Slot,
    worktree: Worktree,
    chat: Chat,
    activity: Activity,
    reporter: Reporter,
    attachment: Option<Attachment>,
    /// The setup command's processes.
    family: Arc<Family>,
}

/// Why a run cannot go on as planned.
enum Upset {
    /// The turn fails for this reason.
    Failed(Failure),
    /// The server refused something, so the run must start again from fresh orders.
    Stale(Failure),
    Cancelled,
}

impl From<Failure> for Upset {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// Returns the slot if the agent has already begun the next turn.
pub async fn drive(
    worker: Worker,
    orders: watch::Receiver<Seen>,
    mut slot: Slot,
    stop: CancellationToken,
) -> Result<Option<Slot>, Failure> {
    let claimed = stop.run_until_cancelled(claim(&worker, orders.clone(), &mut slot)).await;
    let Some(fence) = claimed.transpose()?.flatten() else { return Ok(None) };
    let (seen, dir) = (orders.borrow().clone(), &worker.config.dir);
    let chat = Chat::at(dir, fence.task, fence.chat);
    let mut run = Run {
        worktree: Worktree::at(dir, seen.orders.repo.id, fence.task, &seen.orders.branch),
        reporter: Reporter::new(worker.clone(), fence, seen.chat().progress),
        activity: chat.activity(),
        worker: worker.clone(),
        orders: orders.clone(),
        attachment: None,
        family: Arc::default(),
        fence,
        slot,
        chat,
    };
    let carries_on = tokio::select! {
        biased;
        carries_on = run.live() => carries_on,
        () = fenced(orders, fence) => Ok(false),
        () = stop.cancelled() => Ok(false),
    };
    run.family.end_all().await;
    Ok(carries_on?.then_some(run.slot))
}

/// `None` if the run is no longer wanted.
async fn claim(
    worker: &Worker,
    mut orders: watch::Receiver<Seen>,
    slot: &mut Slot,
) -> Result<Option<Fence>, Failure> {
    let seen = orders.borrow().clone();
    let (task, chat) = (seen.orders.task, seen.chat().chat);
    if let Some(run) = seen.chat().run {
        return Ok(Some(Fence { task, chat, run }));
    }
    tokio::select! {
        biased;
        _ = orders.wait_for(|now| !now.chat().due) => return Ok(None),
        () = slot.granted() => {}
    }
    let fence = Fence { task, chat, run: RunId::from_uuid(uuid::Uuid::now_v7()) };
    worker.link.call(Claim(fence)).await?;
    // The orders in hand may list messages that were cancelled while the claim was on its way.
    let claimed = Instant::now();
    worker.wake(task);
    let fresh = orders.wait_for(|now| now.asked >= claimed || now.chat().run == Some(fence.run)).await;
    Ok(fresh.is_ok_and(|now| now.chat().run == Some(fence.run)).then_some(fence))
}

/// Resolves when the server no longer counts this as the conversation's run.
async fn fenced(mut orders: watch::Receiver<Seen>, fence: Fence) {
    _ = orders.wait_for(|now| now.chat().run != Some(fence.run)).await;
}

impl Run {
    /// Says whether the agent has already begun the next turn.
    async fn live(&mut self) -> Result<bool, Failure> {
        let mut end = match self.work().await {
            Ok(end) => end,
            Err(Upset::Stale(failure)) => return Err(failure),
            Err(Upset::Cancelled) => self.halt(blank_end(Outcome::Cancelled, None)).await?,
            Err(Upset::Failed(failure)) => {
                let hint = failure.hint.map(|hint| format!(". {hint}")).unwrap_or_default();
                let reason = format!("{}{hint}", failure.message.trim_end_matches('.'));
                self.halt(blank_end(Outcome::Failed, Some(reason))).await?
            }
        };
        let carries_on =
            self.chat.is_active() && self.activity.sent.is_some_and(|sent| Some(sent) != end.consumed);
        if !carries_on {
            self.chat.mark_idle()?;
        }
        if self.activity.sent.is_some() || end.consumed.is_some() {
            // A large checkpoint must not hold back the agent's last words.
            let (flushed, (checkpoint, notes)) = tokio::join!(
                self.reporter.flush(),
                prepare::wrap_up(&self.worker, &self.worktree, &self.chat)
            );
            flushed?;
            notes.into_iter().for_each(|note| self.reporter.output(Kind::Info, &note));
            match checkpoint {
                Ok(commit) => end.checkpoint = Some(commit),
                Err(failure) => {
                    self.reporter.output(Kind::Error, &format!("No checkpoint was taken: {failure}"))
                }
            }
        }
        self.reporter.end(end).await?;
        Ok(carries_on)
    }

    async fn work(&mut self) -> Result<End, Upset> {
        let seen = self.seen();
        self.reporter.set_origin(self.chat.origin(seen.chat().progress.line)?);
        let wanted = self.activity.sent.is_some_and(|sent| seen.chat().messages.contains(&sent));
        if self.chat.is_active() && (!wanted || self.activity.setup.is_some()) {
            // A turn that was abandoned, or a setup command that was cut off, may still be running.
            self.chat.stop().await?;
            self.activity = Activity::default();
        }
        if !wanted || !self.chat.session().is_running().await {
            let mut orders = self.orders.clone();
            let cancelled = async move { _ = orders.wait_for(|now| now.chat().cancel).await };
            tokio::select! {
                biased;
                () = cancelled => return Err(Upset::Cancelled),
                prepared = self.prepare() => prepared?,
            }
        }
        self.converse().await
    }

    fn seen(&self) -> Seen {
        self.orders.borrow().clone()
    }
}

fn blank_end(outcome: Outcome, reason: Option<String>) -> End {
    End {
        outcome,
        consumed: None,
        usage: Usage::default(),
        checkpoint: None,
        text: Ending { reason, model: None },
    }
}
