//! A queue that a thread drains in batches.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result};

/// Holds pending work of any shape `T`.
#[derive(Default)]
pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    wake: Condvar,
}

#[derive(Default)]
struct State<T> {
    work: T,
    closed: bool,
}

impl<T> Queue<T> {
    pub fn add(&self, add: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Error::closed());
        }
        add(&mut state.work)?;
        drop(state);
        self.wake.notify_one();
        Ok(())
    }

    /// Waits until `take` finds something, asking again at least every `period`.
    /// `None` once the queue is closed and `take` finds nothing.
    pub fn next<B>(&self, period: Duration, mut take: impl FnMut(&mut T) -> Option<B>) -> Option<B> {
        let mut state = self.state.lock();
        loop {
            match take(&mut state.work) {
                None if !state.closed => drop(self.wake.wait_for(&mut state, period)),
                batch => return batch,
            }
        }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.wake.notify_all();
    }
}
