//! For the deciders' tests.

use uuid::Uuid;

use crate::{Aggregate, Id, Time};

pub const START: Time = Time::from_timestamp_nanos(1_800_000_000_000_000_000);

pub fn id<I: Id>(number: u128) -> I {
    I::from_uuid(Uuid::from_u128(number))
}

/// The state after these events.
pub fn given<A: Aggregate>(events: impl IntoIterator<Item = A::Event>) -> A {
    let mut state = None;
    events.into_iter().for_each(|event| A::evolve(&mut state, &event, START));
    state.expect("the first event starts the stream")
}
