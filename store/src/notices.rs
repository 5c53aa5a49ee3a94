//! Word of commits, once each and in each organisation's order, whichever process made them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};

use crate::chain::Record;
use crate::db::{Cell, Conn};
use crate::log::{self, Tip};
use crate::queue::Queue;
use crate::{Notice, Result, Shared, Store};

const PERIOD: Duration = Duration::from_millis(50);

pub(crate) struct Feed {
    sender: broadcast::Sender<Arc<[Notice]>>,
    /// For each organisation, the epoch and position up to which word has gone out.
    told: Mutex<HashMap<String, (u64, u64)>>,
    poked: Queue<bool>,
    polling: AtomicBool,
    closed: watch::Sender<bool>,
}

impl Store {
    /// Every later commit: this process's at once, other processes' within about 50 ms.
    /// A receiver that lags has lost only the word, and reads the log to catch up.
    pub fn notices(&self) -> broadcast::Receiver<Arc<[Notice]>> {
        let feed = &self.shared.feed;
        let receiver = feed.sender.subscribe();
        if !feed.polling.swap(true, Ordering::Relaxed)
            && let Err(error) = self.spawn("store-poll", run)
        {
            tracing::error!(%error, "cannot watch for other processes' commits");
            feed.polling.store(false, Ordering::Relaxed);
        }
        receiver
    }

    /// Looks for other processes' commits now.
    pub fn poke(&self) {
        self.shared.feed.poke();
    }
}

impl Default for Feed {
    fn default() -> Feed {
        let sender = broadcast::Sender::new(1024);
        Feed {
            sender,
            told: Mutex::default(),
            poked: Queue::default(),
            polling: AtomicBool::new(false),
            closed: watch::Sender::new(false),
        }
    }
}

impl Feed {
    pub fn start_from(&self, tips: Vec<Tip>) {
        self.told.lock().extend(tips.into_iter().map(|tip| (tip.org, (tip.epoch, tip.position))));
    }

    /// Tells of this process's own batch.
    pub fn committed(&self, tips: &[Tip], records: Vec<(usize, Record)>) {
        if self.sender.receiver_count() == 0 {
            return self.start_from(tips.to_vec());
        }
        self.tell(records.into_iter().map(|(index, Record { event, .. })| {
            let tip = &tips[index];
            let org = tip.org.clone();
            (tip.epoch, Notice { org, position: event.position, stream: event.stream, kind: event.kind })
        }));
    }

    /// Sends those that are next in their organisation's order, and leaves any after a gap to the poll.
    fn tell(&self, notices: impl Iterator<Item = (u64, Notice)>) {
        let mut told = self.told.lock();
        let (mut next, mut gap) = (Vec::new(), false);
        for (epoch, notice) in notices {
            let last = match told.get_mut(&notice.org) {
                Some(last) => last,
                None => told.entry(notice.org.clone()).or_insert((epoch, 0)),
            };
            if *last == (epoch, notice.position - 1) {
                last.1 += 1;
                next.push(notice);
            } else {
                gap |= *last < (epoch, notice.position);
            }
        }
        if !next.is_empty() {
            let _ = self.sender.send(next.into());
        }
        if gap {
            self.poke();
        }
    }

    fn poke(&self) {
        let _ = self.poked.add(|poked| {
            *poked = true;
            Ok(())
        });
    }

    pub fn close(&self) {
        self.poked.close();
        self.closed.send_replace(true);
    }

    pub async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|closed| *closed).await;
    }

    fn poll(&self, conn: &mut dyn Conn) -> Result<()> {
        for tip in log::heads(conn)? {
            let after = {
                let mut told = self.told.lock();
                let last = told.entry(tip.org.clone()).or_insert((0, 0));
                if last.0 != tip.epoch {
                    // After a restore or an import, only the last event is news.
                    *last = (tip.epoch, if tip.epoch == 1 { 0 } else { tip.position - 1 });
                }
                last.1
            };
            if after >= tip.position {
                continue;
            }
            let sql = "SELECT position, stream, type FROM events WHERE org = ? AND position > ?
                       ORDER BY position LIMIT 2048";
            let notices = conn.all(sql, &[Cell::Text(&tip.org), after.into()], |row| {
                let (stream, kind) = (row[1].text().into(), row[2].text().into());
                Ok(Notice { org: tip.org.clone(), position: row[0].count(), stream, kind })
            })?;
            let Some(reached) = notices.last().map(|notice| notice.position) else { continue };
            // Whatever is in the table is sent, so that a hole left by tampering does not end all word.
            let mut told = self.told.lock();
            let last = told.entry(tip.org).or_default();
            let news: Arc<[Notice]> = notices.into_iter().filter(|notice| notice.position > last.1).collect();
            last.1 = last.1.max(reached);
            if !news.is_empty() {
                let _ = self.sender.send(news);
            }
            if reached < tip.position {
                self.poke();
            }
        }
        Ok(())
    }
}

fn run(shared: &Shared) {
    let (mut slot, mut failing) = (None, false);
    let mut due = Instant::now();
    let ready = |due| move |poked: &mut bool| (std::mem::take(poked) || Instant::now() >= due).then_some(());
    while shared.feed.poked.next(PERIOD, ready(due)).is_some() {
        let result = shared.db.kept(&mut slot).and_then(|conn| {
            shared.fitness.review(shared, conn)?;
            shared.feed.poll(conn)
        });
        if let Err(error) = &result
            && !failing
        {
            tracing::warn!(%error, "cannot see other processes' commits");
        }
        failing = result.is_err();
        due = Instant::now() + PERIOD;
    }
}
