//! The one thread that appends. It commits whatever is waiting as a group, and only then replies.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prometheus::{Histogram, register_histogram};

use crate::appends::{Append, Lanes};
use crate::db::{Conn, Mode, guarded};
use crate::draft::{Draft, organizations};
use crate::recent::Recent;
use crate::{Dialect, Error, Result, Shared, erase, log};

const MANY_OUTPUTS: usize = 8;
const MAX_PAUSE: Duration = Duration::from_micros(100);

/// The size and the duration of each commit, for `/metrics`.
static BATCHES: LazyLock<[Histogram; 2]> = LazyLock::new(|| {
    let (sizes, times) =
        (vec![1.0, 4.0, 16.0, 64.0, 256.0, 1024.0], vec![0.0005, 0.002, 0.01, 0.05, 0.25, 1.0]);
    [
        register_histogram!("rivetd_append_batch_events", "Events in each commit.", sizes),
        register_histogram!("rivetd_append_batch_seconds", "How long each commit took.", times),
    ]
    .map(|histogram| histogram.expect("it is registered once"))
});

pub(crate) fn run(shared: &Shared) {
    let mut writer = Writer { shared, conn: None, headed: HashSet::new(), recent: Recent::default() };
    while let Some((batch, outputs)) = shared.appends.next(Duration::MAX, Lanes::take) {
        let began = Instant::now();
        writer.settle(batch);
        // Writers of output that were just answered are about to append again. Without a moment's wait,
        // they split into two groups that take turns, and each group pays for a commit.
        if outputs >= MANY_OUTPUTS {
            std::thread::sleep((began.elapsed() / 8).min(MAX_PAUSE));
        }
    }
}

struct Writer<'a> {
    shared: &'a Shared,
    conn: Option<Box<dyn Conn>>,
    /// The organisations known to have a head.
    headed: HashSet<String>,
    recent: Recent,
}

impl Writer<'_> {
    fn settle(&mut self, mut batch: Vec<Append>) {
        let started = Instant::now();
        let committed = match self.commit_at_once(&batch) {
            Ok(Some(draft)) => Ok(draft),
            Ok(None) => self.commit(&batch),
            Err(error @ Error::Unavailable(_)) => Err(error),
            // Nothing was committed, and the cause may be a row that is out of date. If not, it comes again.
            Err(_) => {
                self.recent = Recent::default();
                self.commit(&batch)
            }
        };
        if committed.is_err() {
            (self.headed, self.recent) = Default::default();
        }
        match committed {
            Ok(draft) => {
                self.recent.keep(&draft);
                let [events, seconds] = &*BATCHES;
                events.observe(draft.records.len() as f64);
                seconds.observe(started.elapsed().as_secs_f64());
                self.shared.feed.committed(&draft.tips, draft.records);
                batch
                    .into_iter()
                    .zip(draft.results)
                    .for_each(|(append, result)| drop(append.reply.send(result)));
            }
            Err(error) if batch.len() == 1 || matches!(error, Error::Unavailable(_) | Error::TooNew(_)) => {
                batch.into_iter().for_each(|append| drop(append.reply.send(Err(error.clone()))));
            }
            // Some append is at fault. Halving finds it, and lets its neighbours through.
            Err(_) => {
                let rest = batch.split_off(batch.len() / 2);
                self.settle(batch);
                self.settle(rest);
            }
        }
    }

    /// A transaction takes five round trips to PostgreSQL. While no other process appends, one will do: the batch is
    /// drafted at the heads as this writer left them, and written on the condition that they are still there.
    fn commit_at_once(&mut self, batch: &[Append]) -> Result<Option<Draft>> {
        if self.shared.db.dialect() != Dialect::Postgres || batch.iter().any(|append| append.erases) {
            return Ok(None);
        }
        let Some(standing) = self.recent.undisturbed(&organizations(batch)) else { return Ok(None) };
        let conn = self.shared.db.kept(&mut self.conn)?;
        let mut rows = self.recent.over(conn, standing.generation, &standing.tips);
        let draft = guarded(|| Draft::new(self.shared, &mut rows, standing.tips.clone(), batch))?;
        if conn.write_if(&standing, &draft.bulks())? {
            return Ok(Some(draft));
        }
        self.recent = Recent::default();
        Ok(None)
    }

    fn commit(&mut self, batch: &[Append]) -> Result<Draft> {
        let (shared, conn, orgs) = (self.shared, self.shared.db.kept(&mut self.conn)?, organizations(batch));
        for &org in &orgs {
            if !self.headed.contains(org) {
                log::make_head(conn, org)?;
                self.headed.insert(org.into());
            }
        }
        conn.transaction(Mode::Write, |conn| {
            let generation = shared.fitness.check_for_writing(shared, conn)?;
            let tips = log::lock_heads(conn, &orgs)?;
            let draft = Draft::new(shared, &mut self.recent.over(conn, generation, &tips), tips, batch)?;
            conn.write(&draft.bulks())?;
            draft.events().try_for_each(|(org, record)| erase::carry_out(conn, org, &record.event))?;
            Ok(draft)
        })
    }
}
