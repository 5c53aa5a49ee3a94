//! The one thread that appends. It commits whatever is waiting as a group, and only then replies.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use prometheus::{Histogram, register_histogram};
use tokio::sync::oneshot;

use crate::chain::Record;
use crate::changes::Edits;
use crate::db::{Conn, Mode};
use crate::event::validate_name;
use crate::log::{self, Tip};
use crate::queue::Queue;
use crate::recent::Recent;
use crate::{
    Changes, Error, Expected, NewEvent, Priority, Result, Shared, Store, TEXT_ERASED, TEXT_OMITTED, Write,
    erase,
};

/// An append weighs its bytes, and this much for each event and for itself.
const OVERHEAD: usize = 1024;
const QUEUE_WEIGHT: usize = 64 << 20;
const COMMANDS_WEIGHT: usize = 2 << 20;
/// Small, because a command may have to wait for one batch of output.
const OUTPUT_WEIGHT: usize = 768 << 10;

const MANY_OUTPUTS: usize = 8;
const MAX_PAUSE: Duration = Duration::from_micros(250);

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

pub(crate) type Appends = Queue<Lanes>;

#[derive(Default)]
pub(crate) struct Lanes {
    commands: Lane,
    output: Lane,
}

#[derive(Default)]
struct Lane {
    appends: VecDeque<Append>,
    weight: usize,
}

struct Append {
    org: String,
    writes: Vec<Write>,
    weight: usize,
    reply: oneshot::Sender<Result<u64>>,
}

impl Store {
    /// Appends to any number of streams, all or nothing, and gives the position of the last event.
    /// The first append creates the organisation's log. Once queued, it goes ahead even if this future is dropped.
    /// One that erases also waits for [`Store::scrub`], so many erasures are best made in one append.
    pub async fn append(&self, org: &str, writes: Vec<Write>, priority: Priority) -> Result<u64> {
        validate_name("an organisation's id", org)?;
        writes.iter().try_for_each(|write| validate_name("a stream's name", &write.stream))?;
        let events = || writes.iter().flat_map(|write| &write.events);
        events().try_for_each(NewEvent::validate)?;
        if events().any(|event| event.kind == TEXT_OMITTED) {
            return Err(Error::Invalid(format!("only an import may append {TEXT_OMITTED}")));
        }
        let erases = events().any(|event| event.kind == TEXT_ERASED);
        let weight = OVERHEAD + events().map(|event| OVERHEAD + event.bytes()).sum::<usize>();

        let (reply, answer) = oneshot::channel();
        let append = Append { org: org.into(), writes, weight, reply };
        self.shared.appends.add(|lanes| match priority {
            Priority::Command => lanes.commands.push(append),
            Priority::Output => lanes.output.push(append),
        })?;
        if !erases {
            return answer.await.map_err(|_| Error::closed())?;
        }
        let store = self.clone();
        let scrubbed = tokio::spawn(async move {
            let position = answer.await.map_err(|_| Error::closed())??;
            erase::warn_if_failed(store.scrub().await);
            Ok(position)
        });
        scrubbed.await.map_err(|_| Error::closed())?
    }
}

impl Lane {
    fn push(&mut self, append: Append) -> Result<()> {
        if self.weight >= QUEUE_WEIGHT {
            return Err(Error::Unavailable("too many writes are waiting".into()));
        }
        self.weight += append.weight;
        self.appends.push_back(append);
        Ok(())
    }

    fn take(&mut self, most: usize, batch: &mut Vec<Append>) {
        let before = self.weight;
        while before - self.weight < most
            && let Some(append) = self.appends.pop_front()
        {
            self.weight -= append.weight;
            batch.push(append);
        }
    }
}

pub(crate) fn run(shared: &Shared) {
    let mut writer = Writer { shared, conn: None, headed: HashSet::new(), recent: Recent::default() };
    let take = |lanes: &mut Lanes| {
        let mut batch = Vec::new();
        lanes.commands.take(COMMANDS_WEIGHT, &mut batch);
        let commands = batch.len();
        lanes.output.take(OUTPUT_WEIGHT, &mut batch);
        (!batch.is_empty()).then_some((batch.len() - commands, batch))
    };
    while let Some((outputs, batch)) = shared.appends.next(Duration::MAX, take) {
        let began = Instant::now();
        writer.settle(batch);
        // Writers of output that were just answered are about to append again. Without a moment's wait,
        // they split into two groups that take turns, and each group pays for a transaction.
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
        let committed = self.commit(&batch);
        if committed.is_err() {
            (self.headed, self.recent) = Default::default();
        }
        match committed {
            Ok(written) => {
                self.recent.holds_at(&written.tips);
                let [events, seconds] = &*BATCHES;
                events.observe(written.records.len() as f64);
                seconds.observe(started.elapsed().as_secs_f64());
                self.shared.feed.committed(&written.tips, written.records);
                batch
                    .into_iter()
                    .zip(written.results)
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

    fn commit(&mut self, batch: &[Append]) -> Result<Written> {
        let conn = self.shared.db.kept(&mut self.conn)?;
        for Append { org, .. } in batch {
            if !self.headed.contains(org) {
                log::make_head(conn, org)?;
                self.headed.insert(org.clone());
            }
        }
        conn.transaction(Mode::Write, |conn| write(self.shared, conn, &mut self.recent, batch))
    }
}

struct Written {
    tips: Vec<Tip>,
    /// Each with the index of its organisation's tip.
    records: Vec<(usize, Record)>,
    results: Vec<Result<u64>>,
}

type Revisions<'a> = HashMap<(&'a str, &'a str), u64>;

fn write(shared: &Shared, conn: &mut dyn Conn, recent: &mut Recent, batch: &[Append]) -> Result<Written> {
    let generation = shared.fitness.check_for_writing(shared, conn)?;
    let orgs = distinct(batch.iter().map(|append| &*append.org));
    let mut tips = log::lock_heads(conn, &orgs)?;
    let conn = &mut recent.over(conn, generation, &tips);
    let streams = distinct(batch.iter().flat_map(|a| a.writes.iter().map(|write| (&*a.org, &*write.stream))));
    let mut revisions: Revisions = streams.iter().copied().zip(conn.revisions(&streams)?).collect();

    let (mut records, mut results, mut changes) = (Vec::new(), Vec::new(), Changes::default());
    for append in batch {
        let org = &*append.org;
        let index = orgs.partition_point(|other| *other < org);
        let tip = &mut tips[index];
        results.push(admit(append, &mut revisions).map(|starts| {
            for (write, start) in append.writes.iter().zip(starts) {
                for (event, revision) in write.events.iter().zip(start + 1..) {
                    let record = Record::seal(
                        org,
                        &tip.hash,
                        event.clone().at(tip.position + 1, &write.stream, revision),
                    );
                    (tip.position, tip.hash) = (record.event.position, record.hash);
                    changes.project(&shared.projectors, org, &record.event);
                    records.push((index, record));
                }
            }
            tip.position
        }));
    }

    if !records.is_empty() {
        let edits = changes.resolve(conn, "")?;
        let rows = || records.iter().map(|(index, record)| (orgs[*index], record));
        let mut bulks = vec![log::event_rows(rows()), log::head_rows(&tips)];
        bulks.extend(edits.iter().flat_map(Edits::bulks));
        conn.write(&bulks)?;
        rows().try_for_each(|(org, record)| erase::carry_out(conn, org, &record.event))?;
    }
    Ok(Written { tips, records, results })
}

/// Checks an append's expectations. If they hold, advances its streams and gives the revision before each write.
fn admit<'a>(append: &'a Append, revisions: &mut Revisions<'a>) -> Result<Vec<u64>> {
    let key = |write: &'a Write| (&*append.org, &*write.stream);
    let mut starts = Vec::with_capacity(append.writes.len());
    for write in &append.writes {
        let current = revisions[&key(write)];
        if write.expected != Expected::Any && write.expected != Expected::Exactly(current) {
            revisions.extend(append.writes.iter().map(key).zip(starts).rev());
            return Err(Error::Conflict { stream: write.stream.clone(), current: revisions[&key(write)] });
        }
        starts.push(current);
        revisions.insert(key(write), current + write.events.len() as u64);
    }
    Ok(starts)
}

fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}
