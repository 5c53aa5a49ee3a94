//! A task as it was at a position of the log.

use domain::{Aggregate, OrgId, TaskId, Time, transcript::Transcript};
use serde_json::{Map, Value, json};
use store::{Memory, Result, Store};

use crate::{
    Current, EachAggregate, Projected, State,
    audit::{Scan, Source, last_of},
    each_aggregate,
    history::{is_of_tasks, streams_of},
};

/// What the live projector makes of the task's events up to there, so the two cannot disagree.
pub struct Past {
    task: TaskId,
    memory: Memory,
    /// The number of entries that its transcript had.
    pub last_seq: u64,
    /// Of its last event up to there.
    pub at: Option<Time>,
}

impl Past {
    pub async fn read(store: &Store, org: OrgId, task: TaskId, position: u64) -> Result<Self> {
        let transcript = Transcript::stream(task);
        let entry = last_of(store, org, &transcript, |event| event.position <= position).await?;
        let (last_seq, at) = entry.map(|entry| (entry.revision, entry.time)).unzip();
        let mut past = Self { task, memory: Memory::default(), last_seq: last_seq.unwrap_or(0), at };

        let streams = streams_of(task).into_iter().filter(|stream| *stream != transcript);
        let sources = streams.map(Source::Stream).collect();
        let mut scan = Scan { org, sources, window: 1..=position, newest_first: false };
        while !scan.window.is_empty() {
            let events = scan.next(store, 512).await?;
            past.memory.apply(&[std::sync::Arc::new(Current)], org.as_str(), &events)?;
            past.at = past.at.max(events.last().map(|event| event.time));
        }
        Ok(past)
    }

    /// Any of the task's streams but its transcript.
    pub fn state<A: Projected>(&self) -> std::result::Result<Option<A>, domain::Failure> {
        let row = self.memory.get::<State<A>>(self.task.as_str());
        row.ok().flatten().map_or(Ok(None), State::into_state)
    }

    /// All of them, by category, in the form that decisions use.
    pub fn states(&self) -> Map<String, Value> {
        struct Gather<'a>(&'a Past, Map<String, Value>);
        impl EachAggregate for Gather<'_> {
            fn visit<A: Projected>(&mut self) {
                if is_of_tasks::<A>()
                    && let Ok(Some(state)) = self.0.state::<A>()
                {
                    self.1.insert(A::CATEGORY.into(), json!(state));
                }
            }
        }

        let mut gather = Gather(self, Map::new());
        each_aggregate(&mut gather);
        gather.1
    }
}

/// The position of the task's last event at or before a time, or 0.
pub async fn position_at(store: &Store, org: OrgId, task: TaskId, time: Time) -> Result<u64> {
    let mut position = 0;
    for stream in streams_of(task) {
        let last = last_of(store, org, &stream, |event| event.time <= time).await?;
        position = position.max(last.map_or(0, |event| event.position));
    }
    Ok(position)
}
