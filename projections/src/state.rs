//! Each stream's folded state, kept as one row.
//!
//! Decisions and reads both load it, so neither costs more as history grows, and there is no cache to go stale.

use domain::{Aggregate, Code, Failure};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Store, Table, Value, View};

/// An aggregate with a table for its states.
pub trait Projected: Aggregate {
    const TABLE: &'static Table;

    /// A value for each of the table's columns.
    fn columns(&self) -> Vec<Value> {
        vec![]
    }

    /// Writes the other rows that follow from an event of this stream.
    fn project_more(_id: &str, _event: &Self::Event, _stored: &Event, _changes: &mut Changes) {}
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct State<A: Projected> {
    pub id: String,
    pub revision: u64,
    state: Option<A>,
    /// Why one of its events could not be read. The state is then unknown, so it is never used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fault: Option<String>,
}

impl<A: Projected> View for State<A> {
    const TABLE: &'static Table = A::TABLE;

    fn columns(&self) -> Vec<Value> {
        self.state.as_ref().map_or_else(|| vec![Value::Null; A::TABLE.columns.len()], A::columns)
    }
}

impl<A: Projected> State<A> {
    pub(crate) fn project(id: &str, stored: &Event, changes: &mut Changes) {
        let event = crate::decode::<A::Event>(stored);
        if let Ok(event) = &event {
            A::project_more(id, event, stored, changes);
        }
        let (key, revision, time) = (id.to_owned(), stored.revision, stored.time);
        changes.update(id.to_owned(), move |row: &mut Option<Self>| {
            let row = row.get_or_insert(Self { id: key, revision, state: None, fault: None });
            row.revision = revision;
            match event {
                _ if row.fault.is_some() => {}
                Ok(event) => A::evolve(&mut row.state, &event, time),
                Err(error) => (row.state, row.fault) = (None, Some(format!("revision {revision}: {error}"))),
            }
        });
    }

    pub fn into_state(self) -> Result<Option<A>, Failure> {
        match self.fault {
            None => Ok(self.state),
            Some(fault) => {
                Err(Failure::new(Code::Internal, format!("the history of {} is damaged at {fault}", self.id))
                    .hint("An operator can run `rivetd audit verify`."))
            }
        }
    }

    /// The rows that match, with their ids. A damaged stream is left out, so that it spoils no list.
    pub async fn select(
        store: &Store,
        org: &str,
        rest: &str,
        params: Vec<Value>,
    ) -> store::Result<Vec<(A::Id, A)>>
    where
        A::Id: std::str::FromStr,
    {
        let rows = store.select::<Self>(org, rest, params).await?;
        Ok(rows.into_iter().filter_map(|row| Some((row.id.parse().ok()?, row.state?))).collect())
    }
}

/// Gives an aggregate a table. With `unfinished`, those whose intents lack an outcome can be selected by
/// `AND unfinished = 1`. A function after that writes further rows.
macro_rules! projected {
    ($aggregate:ty, $name:literal) => {
        impl $crate::Projected for $aggregate {
            const TABLE: &'static store::Table = &store::Table { name: $name, columns: &[], indexes: &[] };
        }
    };
    ($aggregate:ty, $name:literal, unfinished $(, $more:path)?) => {
        impl $crate::Projected for $aggregate {
            const TABLE: &'static store::Table = &store::Table {
                name: $name,
                columns: &[("unfinished", store::Kind::Int)],
                indexes: &[&["unfinished"]],
            };

            fn columns(&self) -> Vec<store::Value> {
                vec![domain::Aggregate::unfinished(self).into()]
            }

            $(fn project_more(id: &str, event: &Self::Event, stored: &store::Event, changes: &mut store::Changes) {
                $more(id, event, stored, changes);
            })?
        }
    };
}
pub(crate) use projected;
