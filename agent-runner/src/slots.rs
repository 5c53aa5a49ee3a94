//! The queue for `max_runs`: the run with the oldest message goes first.

use std::{collections::BTreeSet, sync::Arc};

use domain::MessageId;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Slots(Arc<watch::Sender<State>>);

#[derive(Default)]
struct State {
    max: usize,
    held: usize,
    pauses: usize,
    tickets: u64,
    waiting: BTreeSet<Place>,
}

type Place = (Option<MessageId>, u64);

/// One run's claim on a slot. Dropping it gives up the slot, or the place in the queue.
pub struct Slot {
    slots: Slots,
    place: Place,
    held: bool,
}

/// While one exists, nobody leaves the queue.
pub struct Pause(Slots);

impl Slots {
    pub fn new(max: usize) -> Self {
        Self(Arc::new(watch::Sender::new(State { max, ..State::default() })))
    }

    pub fn queue(&self, oldest: Option<MessageId>) -> Slot {
        let mut place = (oldest, 0);
        self.0.send_modify(|state| {
            state.tickets += 1;
            place.1 = state.tickets;
            state.waiting.insert(place);
        });
        Slot { slots: self.clone(), place, held: false }
    }

    pub fn pause(&self) -> Pause {
        self.0.send_modify(|state| state.pauses += 1);
        Pause(self.clone())
    }

    /// The runs that hold a slot or wait for one.
    pub fn demand(&self) -> usize {
        let state = self.0.borrow();
        state.held + state.waiting.len()
    }
}

impl Slot {
    pub async fn granted(&mut self) {
        let mut changes = self.slots.0.subscribe();
        while !self.held {
            self.held = self.slots.0.send_if_modified(|state| {
                let first = state.waiting.first() == Some(&self.place);
                let free = first && state.pauses == 0 && state.held < state.max;
                state.held += usize::from(free);
                free && state.waiting.remove(&self.place)
            });
            if !self.held {
                _ = changes.changed().await;
            }
        }
    }

    /// Leaves the queue, with a slot or without. An agent that is already at work cannot wait for one, so this may
    /// go beyond the limit, and then the queue waits the longer.
    pub fn set(&mut self, held: bool) {
        let before = std::mem::replace(&mut self.held, held);
        self.slots.0.send_if_modified(|state| {
            state.held = state.held + usize::from(held) - usize::from(before);
            state.waiting.remove(&self.place) || held != before
        });
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.set(false);
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| state.pauses -= 1);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn the_oldest_message_goes_first_and_agents_at_work_count() {
        let granted = |slot: &mut Slot| slot.granted().now_or_never().is_some();
        let slots = Slots::new(1);
        let pause = slots.pause();
        let [mut late, mut early, mut resumed] =
            ["msg_2", "msg_1", "msg_3"].map(|id| slots.queue(id.parse().ok()));
        assert!(!granted(&mut early));
        resumed.set(true);
        drop(pause);
        assert_eq!((granted(&mut early), slots.demand()), (false, 3));
        resumed.set(false);
        assert_eq!((granted(&mut late), granted(&mut early), granted(&mut late)), (false, true, false));
        drop(early);
        assert!(granted(&mut late));
    }
}
