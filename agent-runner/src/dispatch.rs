//! Bringing each task to the state that its orders describe.
//!
//! A task has one minder while anything is going on in it. The minder alone fetches its orders, and it does so anew
//! after each run, so a run never starts from orders that its predecessor has made stale.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use domain::{
    ChatId, Code, Failure, TaskId,
    bus::{GetAgenda, GetOrders, Orders},
};
use futures::FutureExt;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Worker,
    chat::Chat,
    repository::Repository,
    run::{self, Seen},
    slots::{Pause, Slot},
    worktree::Worktree,
};

const RESYNC: Duration = Duration::from_secs(30);
const TIDY: Duration = Duration::from_secs(3600);
/// The wait after a fault, so that one which lasts does not make a busy loop.
const BREATHER: Duration = Duration::from_secs(1);

impl Worker {
    pub(crate) async fn dispatch(&self, stop: &CancellationToken) {
        let (mut bells, mut minders) = (HashMap::<TaskId, mpsc::Sender<()>>::new(), JoinSet::new());
        // The queue opens when the runs that outlived the last process have their slots back.
        let (start, mut starting) = mpsc::channel(1);
        let mut pause = Some(Arc::new(self.slots.pause()));
        let ring = async {
            loop {
                let caught_up = tokio::select! {
                    () = self.bell.notified() => false,
                    Some(()) = starting.recv(), if pause.is_some() => true,
                    Some(_) = minders.join_next() => {
                        bells.retain(|_, bell| !bell.is_closed());
                        continue;
                    }
                };
                for task in std::mem::take(&mut *self.woken.lock()) {
                    let rung = bells.get(&task).map(|bell| bell.try_send(()));
                    if matches!(rung, None | Some(Err(mpsc::error::TrySendError::Closed(())))) {
                        let (bell, rings) = mpsc::channel(1);
                        bells.insert(task, bell);
                        minders.spawn(Minder::new(self, task, stop).mind(rings, pause.clone()));
                    }
                }
                pause.take_if(|_| caught_up);
            }
        };
        let resync = async {
            loop {
                let agenda = self.link.call(GetAgenda {}).await;
                let pause = if agenda.is_ok() { RESYNC } else { BREATHER };
                // An agent whose run was abandoned is on no agenda.
                let active = Chat::active(&self.config.dir).into_iter().map(|(task, _)| task);
                active.chain(agenda.into_iter().flatten()).for_each(|task| self.wake(task));
                _ = start.try_send(());
                _ = timeout(pause, self.resync.notified()).await;
            }
        };
        let tidy = async {
            loop {
                sleep(TIDY).await;
                for repository in Repository::all(&self.config.dir) {
                    _ = repository
                        .tidy()
                        .await
                        .inspect_err(|failure| tracing::warn!(%failure, "a clone is untidy"));
                }
            }
        };
        stop.run_until_cancelled(async { tokio::join!(ring, resync, tidy) }).await;
        while minders.join_next().await.is_some() {}
    }

    pub(crate) async fn stop_agents(&self) {
        let dir = &self.config.dir;
        let chats = Chat::active(dir).into_iter().map(|(task, chat)| Chat::at(dir, task, chat));
        futures::future::join_all(chats.map(async |chat| chat.stop().await)).await;
    }
}

struct Minder {
    worker: Worker,
    task: TaskId,
    stop: CancellationToken,
    /// At most one for each conversation. It hands back its slot if the agent is already at the next turn.
    jobs: JoinSet<(ChatId, Option<Slot>)>,
    busy: HashMap<ChatId, watch::Sender<Seen>>,
    handed_on: HashMap<ChatId, Slot>,
}

impl Minder {
    fn new(worker: &Worker, task: TaskId, stop: &CancellationToken) -> Self {
        let (worker, stop) = (worker.clone(), stop.clone());
        Self { worker, task, stop, jobs: JoinSet::new(), busy: HashMap::new(), handed_on: HashMap::new() }
    }

    async fn mind(mut self, mut rings: mpsc::Receiver<()>, mut pause: Option<Arc<Pause>>) {
        let stop = self.stop.clone();
        let work = async {
            loop {
                let obeyed = self.obey().await;
                pause = None;
                if let Err(failure) = obeyed {
                    tracing::warn!(task = %self.task, %failure, "the task's orders cannot be followed");
                    // With runs to look after, the next resync is too late.
                    if !self.jobs.is_empty() {
                        sleep(BREATHER).await;
                        continue;
                    }
                }
                if self.jobs.is_empty() {
                    return;
                }
                tokio::select! {
                    _ = rings.recv() => {}
                    Some(Ok((chat, slot))) = self.jobs.join_next() => {
                        self.busy.remove(&chat);
                        self.handed_on.extend(slot.map(|slot| (chat, slot)));
                    }
                }
            }
        };
        stop.run_until_cancelled(work).await;
        while self.jobs.join_next().await.is_some() {}
        rings.close();
        if rings.try_recv().is_ok() {
            self.worker.wake(self.task);
        }
    }

    async fn obey(&mut self) -> Result<(), Failure> {
        let (asked, dir) = (Instant::now(), self.worker.config.dir.clone());
        let orders = match self.worker.link.call(GetOrders { task: self.task }).await {
            Err(failure) if failure.code == Code::NotFound => return self.disown().await,
            orders => Arc::new(orders?),
        };
        for (number, chat) in orders.chats.iter().enumerate() {
            let seen = Seen { asked, orders: orders.clone(), number };
            let (files, handed_on) =
                (Chat::at(&dir, self.task, chat.chat), self.handed_on.remove(&chat.chat));
            if let Some(job) = self.busy.get(&chat.chat) {
                job.send_replace(seen);
            } else if chat.due {
                let mut slot =
                    handed_on.unwrap_or_else(|| self.worker.slots.queue(chat.messages.first().copied()));
                if chat.run.is_some() {
                    slot.set(true);
                }
                let (worker, stop) = (self.worker.clone(), self.stop.clone());
                self.start(seen, |orders| run::drive(worker, orders, slot, stop));
            } else if files.is_active() {
                self.start(seen, async move |_| files.stop().await.map(|()| None));
            }
        }
        if orders.archived && self.jobs.is_empty() {
            self.put_away(&orders).await?;
        }
        Ok(())
    }

    fn start<Job>(&mut self, seen: Seen, job: impl FnOnce(watch::Receiver<Seen>) -> Job)
    where
        Job: Future<Output = Result<Option<Slot>, Failure>> + Send + 'static,
    {
        let (task, chat, stop) = (self.task, seen.chat().chat, self.stop.clone());
        let (sender, orders) = watch::channel(seen);
        let job = AssertUnwindSafe(job(orders)).catch_unwind();
        self.busy.insert(chat, sender);
        self.jobs.spawn(async move {
            match job.await {
                Ok(Ok(slot)) => return (chat, slot),
                // The run is over as far as the server is concerned, and fresh orders will say so.
                Ok(Err(failure)) if failure.code == Code::RevisionConflict => return (chat, None),
                Ok(Err(failure)) => tracing::warn!(%task, %chat, %failure, "the run was interrupted"),
                Err(_) => tracing::error!(%task, %chat, "the run panicked"),
            }
            stop.run_until_cancelled(sleep(BREATHER)).await;
            (chat, None)
        });
    }

    /// The task has moved to another worker, or the log was restored to a time before it. Its files stay.
    async fn disown(&mut self) -> Result<(), Failure> {
        self.busy.clear();
        while self.jobs.join_next().await.is_some() {}
        let active = Chat::active(&self.worker.config.dir).into_iter().filter(|&(task, _)| task == self.task);
        for (task, chat) in active {
            Chat::at(&self.worker.config.dir, task, chat).stop().await?;
        }
        Ok(())
    }

    /// People may have edited the checkout since the last turn, so it gets one more checkpoint.
    async fn put_away(&self, orders: &Orders) -> Result<(), Failure> {
        let dir = &self.worker.config.dir;
        for chat in Chat::all(dir, self.task) {
            chat.stop().await?;
        }
        let worktree = Worktree::at(dir, orders.repo.id, self.task, &orders.branch);
        if !worktree.is_lost() {
            let _lock = worktree.lock().await?;
            worktree.checkpoint().await?;
        }
        Ok(())
    }
}
