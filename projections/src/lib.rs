//! Read models and their queries.
//!
//! Everything here is a function of the log and has no side effect. The store runs it in the transaction that
//! appends the events, and again for a rebuild. Raise a projector's version whenever its rows would change:
//! the next start then rebuilds them.

mod aggregates;
pub mod audit;
pub mod discussion;
pub mod history;
pub mod linear;
pub mod lookups;
pub mod past;
pub mod pull_requests;
mod state;
pub mod stats;
pub mod tasks;
pub mod transcript;

use std::sync::Arc;

pub use aggregates::{EVENT_TYPES, EachAggregate, each_aggregate};
use domain::{Encoded, Unreadable, split_stream};
use serde::de::DeserializeOwned;
pub use state::{Cause, Projected, State};
use store::{Changes, Event, Projector, Table};

pub fn projectors() -> Vec<Arc<dyn Projector>> {
    vec![Arc::new(Current), Arc::new(history::History)]
}

pub fn decode<E: DeserializeOwned>(event: &Event) -> Result<E, Unreadable> {
    let (kind, data, text) = (event.kind.as_str(), event.data.as_str(), event.text.as_deref());
    Encoded { kind, version: event.version, data, text }.decode()
}

/// The state of every stream, and the lookups that lead to them.
struct Current;

impl Projector for Current {
    fn name(&self) -> &'static str {
        "current"
    }

    fn version(&self) -> u32 {
        3
    }

    fn tables(&self) -> Vec<&'static Table> {
        struct Tables(Vec<&'static Table>);
        impl EachAggregate for Tables {
            fn visit<A: Projected>(&mut self) {
                self.0.push(A::TABLE);
            }
        }

        let mut tables =
            Tables([lookups::TABLES, transcript::TABLES, discussion::TABLES, linear::TABLES].concat());
        each_aggregate(&mut tables);
        tables.0
    }

    fn unreadable(&self, event: &Event) -> Option<String> {
        struct Read<'a>(&'a str, &'a Event, Option<String>);
        impl EachAggregate for Read<'_> {
            fn visit<A: Projected>(&mut self) {
                if self.0 == A::CATEGORY {
                    self.2 = decode::<A::Event>(self.1).err().map(|error| error.to_string());
                }
            }
        }

        let mut read = Read(split_stream(&event.stream).0, event, None);
        each_aggregate(&mut read);
        read.2
    }

    fn project(&self, event: &Event, changes: &mut Changes) {
        struct Fold<'a>(&'a str, &'a str, &'a Event, &'a mut Changes);
        impl EachAggregate for Fold<'_> {
            fn visit<A: Projected>(&mut self) {
                if self.0 == A::CATEGORY {
                    State::<A>::project(self.1, self.2, self.3);
                } else if self.2.kind == store::TEXT_ERASED
                    && self.2.erases().contains(&format!("{}-{}", A::CATEGORY, self.1))
                {
                    State::<A>::erase(self.1, self.3);
                }
            }
        }

        let (category, id) = split_stream(&event.stream);
        each_aggregate(&mut Fold(category, id, event, changes));
        lookups::note_token_use(event, changes);
        linear::note_milestone(event, changes);
    }
}
