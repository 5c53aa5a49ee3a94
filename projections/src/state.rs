//! Each stream's folded state, kept as one row.
//!
//! Decisions and reads both load it, so neither costs more as history grows, and there is no cache to go stale.

use domain::{Aggregate, ChatId, Code, Failure, Metadata, Via};
use serde::{Deserialize, Serialize};
use store::{Changes, Event, Store, Table, Value, View};
use uuid::Uuid;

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
    pub(crate) state: Option<A>,
    /// Why one of its events could not be read. The state is then unknown, so it is never used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fault: Option<String>,
    /// While it is unfinished, the latest request about each conversation, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
}

/// An event that the server or a worker has yet to answer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cause {
    pub chat: Option<ChatId>,
    pub event: Uuid,
    pub correlation: Uuid,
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
        // Intents are found by a column, so the busiest streams, which have none, are spared this.
        let request = event.as_ref().ok().filter(|_| !A::TABLE.columns.is_empty()).and_then(|event| {
            let Metadata { via, correlation, .. } = serde_json::from_str(&stored.metadata).ok()?;
            Some((via, Cause { chat: A::conversation(event), event: stored.id, correlation }))
        });
        changes.update(id.to_owned(), move |row: &mut Option<Self>| {
            let row = row.get_or_insert(Self { id: key, revision, state: None, fault: None, causes: vec![] });
            row.revision = revision;
            match event {
                _ if row.fault.is_some() => {}
                Ok(event) => A::evolve(&mut row.state, &event, time),
                Err(error) => (row.state, row.fault) = (None, Some(format!("revision {revision}: {error}"))),
            }
            match request {
                _ if !row.state.as_ref().is_some_and(A::unfinished) => row.causes.clear(),
                Some((via, cause)) if row.causes.is_empty() || !matches!(via, Via::Worker | Via::Server) => {
                    row.causes.retain(|earlier| earlier.chat != cause.chat);
                    row.causes.push(cause);
                }
                _ => {}
            }
        });
    }

    pub(crate) fn erase(id: &str, changes: &mut Changes) {
        let Ok(task) = id.parse() else { return };
        changes.update(id.to_owned(), move |row: &mut Option<Self>| {
            if let Some(row) = row {
                row.state = row.state.take().and_then(|state| state.erased(task));
                row.causes.clear();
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
