//! The appends that wait for the writer, in two lanes.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use crate::event::validate_name;
use crate::queue::Queue;
use crate::{Error, NewEvent, Priority, Result, Store, TEXT_ERASED, TEXT_OMITTED, Write, erase};

/// An append weighs its bytes, and this much for each event and for itself.
const OVERHEAD: usize = 1024;
const QUEUE_WEIGHT: usize = 64 << 20;
const COMMANDS_WEIGHT: usize = 2 << 20;
/// Small, because a command may have to wait for one batch of output.
const OUTPUT_WEIGHT: usize = 768 << 10;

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

pub(crate) struct Append {
    pub org: String,
    pub writes: Vec<Write>,
    weight: usize,
    pub erases: bool,
    pub reply: oneshot::Sender<Result<u64>>,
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
        let append = Append { org: org.into(), writes, weight, erases, reply };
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

impl Lanes {
    /// The next batch, commands first, and how many of its appends are output.
    pub fn take(&mut self) -> Option<(Vec<Append>, usize)> {
        let mut batch = Vec::new();
        self.commands.take(COMMANDS_WEIGHT, &mut batch);
        let commands = batch.len();
        self.output.take(OUTPUT_WEIGHT, &mut batch);
        let outputs = batch.len() - commands;
        (!batch.is_empty()).then_some((batch, outputs))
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
