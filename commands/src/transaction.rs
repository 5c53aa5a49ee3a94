//! The one loop that loads, decides, appends, and does it again after a conflict.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use domain::{
    Aggregate, Code, Encoded, Failure, Metadata, TaskId, Time, Via,
    erasure::Erasure,
    split_stream,
    task::{Refusal, Task},
};
use parking_lot::Mutex;
use projections::{Cause, Projected, State};
use store::{Expected, NewEvent, Priority, Write};

use crate::{Actor, OrFail, Result, actor::missing};

const GIVE_UP_AFTER: Duration = Duration::from_secs(20);

impl Actor {
    /// Runs `decide` and appends what it emitted, provided that no stream it loaded has changed meanwhile.
    /// Otherwise `decide` runs again, so it must be quick, have no effects and start no other transaction.
    pub async fn transact<T, F: Future<Output = Result<T>>>(&self, decide: impl Fn(Tx) -> F) -> Result<T> {
        self.transact_at(Priority::Command, decide).await
    }

    pub async fn transact_at<T, F>(&self, priority: Priority, decide: impl Fn(Tx) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let started = Instant::now();
        let mut turn = None;
        loop {
            let tx =
                Tx(Arc::new(Pending { actor: self.clone(), now: crate::now(), writes: Mutex::default() }));
            let mut decided = decide(tx.clone()).await;
            if decided.is_ok()
                && let Err(failure) = tx.refuse_text_after_erasure().await
            {
                decided = Err(failure);
            }
            let writes = std::mem::take(&mut *tx.0.writes.lock());
            let conflict = if decided.is_ok() && writes.iter().any(|write| !write.events.is_empty()) {
                self.append(writes, priority).await?
            } else {
                self.torn(writes).await?
            };
            let Some(stream) = conflict else { return decided };
            if started.elapsed() > GIVE_UP_AFTER {
                return Err(Failure::new(Code::Unavailable, "too many others are changing this")
                    .hint("Try again shortly."));
            }
            if turn.is_none() {
                turn = Some(self.app.turnstiles.of(&stream).lock().await);
            }
        }
    }

    /// The common case: one decision about one stream that exists. Returns the state after it.
    pub async fn decide<A: Projected, I>(&self, id: A::Id, decide: impl Fn(&A) -> Result<I>) -> Result<A>
    where
        I: IntoIterator<Item = A::Event>,
    {
        let decide = &decide;
        self.transact(|tx| async move {
            let mut stream = tx.load::<A>(id).await?;
            stream.emit(decide(stream.get()?)?);
            stream.into_state()
        })
        .await
    }

    /// The stream that was in the way, if any.
    async fn append(&self, writes: Vec<Write>, priority: Priority) -> Result<Option<String>> {
        match self.app.store.append(self.org.as_str(), writes, priority).await {
            Err(store::Error::Conflict { stream, .. }) => Ok(Some(stream)),
            appended => {
                appended.or_fail()?;
                self.recorded.store(true, Ordering::Relaxed);
                Ok(None)
            }
        }
    }

    /// Streams are loaded one after another, so a refusal can rest on states that never held together: no
    /// receipt yet, but a quota used up by that very request. Finds a stream that changed after it was loaded.
    async fn torn(&self, mut loaded: Vec<Write>) -> Result<Option<String>> {
        loaded.pop();
        for Write { stream, expected, .. } in loaded {
            if let Expected::Exactly(revision) = expected
                && self.app.store.revision(self.org.as_str(), &stream).await.or_fail()? != revision
            {
                return Ok(Some(stream));
            }
        }
        Ok(None)
    }
}

/// One attempt at a decision.
#[derive(Clone)]
pub struct Tx(Arc<Pending>);

struct Pending {
    actor: Actor,
    now: Time,
    writes: Mutex<Vec<Write>>,
}

impl Tx {
    pub fn now(&self) -> Time {
        self.0.now
    }

    /// The append succeeds only if the stream is still as it is now. Load each stream once.
    pub async fn load<A: Projected>(&self, id: A::Id) -> Result<Stream<A>> {
        let Some(mut row) = self.0.actor.view::<State<A>>(&id.to_string()).await? else {
            return Ok(self.create(id));
        };
        let causes = std::mem::take(&mut row.causes);
        Ok(Stream { causes, ..self.track(id, row.revision, row.into_state()?) })
    }

    /// A stream whose id was just minted.
    pub fn create<A: Projected>(&self, id: A::Id) -> Stream<A> {
        self.track(id, 0, None)
    }

    /// Appends events that depend on nothing in their own stream.
    pub fn append<A: Aggregate>(&self, id: A::Id, events: impl IntoIterator<Item = A::Event>) {
        let events = events.into_iter().map(|event| self.encode(&event, None)).collect();
        self.write(A::stream(id), Expected::Any, events);
    }

    /// A call that began before a task was erased must not put text back. One that loaded the task has seen to that.
    async fn refuse_text_after_erasure(&self) -> Result<()> {
        let unchecked: BTreeSet<TaskId> = {
            let writes = self.0.writes.lock();
            let worded = writes.iter().filter(|write| write.events.iter().any(|event| event.text.is_some()));
            let loaded = |id| writes.iter().any(|write| split_stream(&write.stream) == (Task::CATEGORY, id));
            let ids = worded.map(|write| split_stream(&write.stream).1);
            ids.filter(|&id| !loaded(id)).filter_map(|id| id.parse().ok()).collect()
        };
        for id in unchecked {
            if self.load::<Erasure>(id).await?.state.is_some() {
                return Err(Refusal::Erased.into());
            }
        }
        Ok(())
    }

    fn track<A: Projected>(&self, id: A::Id, revision: u64, state: Option<A>) -> Stream<A> {
        self.write(A::stream(id), Expected::Exactly(revision), vec![]);
        Stream { tx: self.clone(), id, revision, state, causes: vec![] }
    }

    fn write(&self, stream: String, expected: Expected, events: Vec<NewEvent>) {
        let mut writes = self.0.writes.lock();
        match writes.iter_mut().find(|write| write.stream == stream) {
            Some(write) => write.events.extend(events),
            None => writes.push(Write { stream, expected, events }),
        }
    }

    fn encode(&self, event: &impl serde::Serialize, cause: Option<&Cause>) -> NewEvent {
        let Encoded { kind, version, data, text } = Encoded::new(event);
        let metadata = match (self.0.actor.metadata, cause) {
            // Workers and the server do nothing unasked.
            (own @ Metadata { via: Via::Worker | Via::Server, causation: None, .. }, Some(cause)) => {
                Metadata { correlation: cause.correlation, causation: Some(cause.event), ..own }
            }
            (own, _) => own,
        };
        let metadata = serde_json::to_string(&metadata).expect("metadata is plain data");
        NewEvent { id: crate::minting::next_uuid(), kind, version, time: self.0.now, metadata, data, text }
    }
}

/// A stream within a transaction. Its revision and state include what has been emitted.
pub struct Stream<A: Projected> {
    tx: Tx,
    pub id: A::Id,
    pub revision: u64,
    pub state: Option<A>,
    causes: Vec<Cause>,
}

impl<A: Projected> Stream<A> {
    pub fn get(&self) -> Result<&A> {
        self.state.as_ref().ok_or_else(|| missing::<A>(self.id))
    }

    pub fn into_state(self) -> Result<A> {
        self.state.ok_or_else(|| missing::<A>(self.id))
    }

    /// Returns whether there was anything to emit.
    pub fn emit(&mut self, events: impl IntoIterator<Item = A::Event>) -> bool {
        let before = self.revision;
        let applied = events.into_iter().map(|event| {
            A::evolve(&mut self.state, &event, self.tx.now());
            self.revision += 1;
            let chat = A::conversation(&event);
            let concerns = |cause: &&Cause| chat.zip(cause.chat).is_none_or(|(one, other)| one == other);
            self.tx.encode(&event, self.causes.iter().rfind(concerns))
        });
        self.tx.write(A::stream(self.id), Expected::Any, applied.collect());
        self.revision > before
    }
}

/// Those who lost a race for a stream retry one at a time, so that N of them take N attempts and not N².
pub(crate) struct Turnstiles {
    hasher: RandomState,
    locks: [tokio::sync::Mutex<()>; 64],
}

impl Default for Turnstiles {
    fn default() -> Self {
        Self { hasher: RandomState::new(), locks: std::array::from_fn(|_| Default::default()) }
    }
}

impl Turnstiles {
    fn of(&self, stream: &str) -> &tokio::sync::Mutex<()> {
        &self.locks[self.hasher.hash_one(stream) as usize % self.locks.len()]
    }
}
