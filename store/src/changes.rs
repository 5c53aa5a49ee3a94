//! The changes that a batch of events makes to the views: gathered first, so that each row is read once
//! and written once.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::db::{Action, Bulk, Cell, Conn, Keys, Type};
use crate::value::{fit, fit_owned};
use crate::view::parse;
use crate::{Error, Event, Kind, Projector, Result, TEXT_OMITTED, Table, Value, View};

#[derive(Default)]
pub struct Changes {
    org: Arc<str>,
    tables: Vec<(TypeId, Box<dyn Pending>)>,
    /// What follows from these changes, and is resolved after them.
    after: Option<Box<Changes>>,
}

/// A row's key and its organisation.
type Key = (String, Arc<str>);
type Change<V> = Box<dyn FnOnce(&mut Option<V>, &mut Changes) + Send>;

enum Slot<V> {
    /// Boxed, since a state can be large and a map moves its values about.
    Known(Box<Option<V>>),
    Waiting(Vec<Change<V>>),
}

impl Changes {
    pub fn put<V: View>(&mut self, key: String, row: V) {
        *self.slot(key) = Slot::Known(Some(row).into());
    }

    pub fn delete<V: View>(&mut self, key: String) {
        *self.slot::<V>(key) = Slot::Known(None.into());
    }

    /// `change` gets the row as the earlier events left it. Leaving `None` deletes it.
    pub fn update<V: View>(&mut self, key: String, change: impl FnOnce(&mut Option<V>) + Send + 'static) {
        match self.slot(key) {
            Slot::Known(row) => change(row),
            Slot::Waiting(changes) => changes.push(Box::new(|row, _| change(row))),
        }
    }

    /// Like [`Self::update`], for a change that leads to others, such as to a sum over many rows. Those must be in
    /// tables that are changed in no other way, and are ordered only among those that follow from one row.
    pub fn update_and<V: View>(
        &mut self,
        key: String,
        change: impl FnOnce(&mut Option<V>, &mut Changes) + Send + 'static,
    ) {
        let mut after = self.after.take().unwrap_or_default();
        after.org = self.org.clone();
        match self.slot(key) {
            Slot::Known(row) => change(row, &mut after),
            Slot::Waiting(changes) => changes.push(Box::new(change)),
        }
        self.after = Some(after);
    }

    /// The organisation of the event being projected.
    pub fn org(&self) -> &str {
        &self.org
    }

    fn slot<V: View>(&mut self, key: String) -> &mut Slot<V> {
        let index = self.tables.iter().position(|(id, _)| *id == TypeId::of::<V>()).unwrap_or_else(|| {
            self.tables.push((TypeId::of::<V>(), Box::new(Slots::<V>::new())));
            self.tables.len() - 1
        });
        let slots: &mut dyn Any = &mut *self.tables[index].1;
        let slots: &mut Slots<V> = slots.downcast_mut().expect("it was found by its type");
        slots.entry((fit_owned(key), self.org.clone())).or_insert(Slot::Waiting(Vec::new()))
    }

    pub(crate) fn project(&mut self, projectors: &[Arc<dyn Projector>], org: &str, event: &Event) {
        if *self.org != *org {
            self.org = org.into();
        }
        for projector in projectors.iter().filter(|_| event.kind != TEXT_OMITTED) {
            projector.project(event, self);
        }
    }

    /// Loads the rows that changes wait for, from the tables whose names have this prefix.
    pub(crate) fn resolve(self, conn: &mut dyn Conn, prefix: &str) -> Result<Vec<Edits>> {
        self.finish(prefix, |name, wanted| {
            let mut docs = vec![None; wanted.len()];
            conn.docs(name, wanted, &mut |index, _, doc| docs[index] = Some(doc.to_owned()))?;
            Ok(docs)
        })
    }

    /// The same, where `load` gives the documents of some keys, in order.
    pub(crate) fn finish(
        mut self,
        prefix: &str,
        mut load: impl FnMut(&str, &Keys) -> Result<Vec<Option<String>>>,
    ) -> Result<Vec<Edits>> {
        let mut edits = vec![];
        while !self.tables.is_empty() {
            let mut after = self.after.take().unwrap_or_default();
            for (_, pending) in self.tables {
                let (table, name) = (pending.table(), format!("{prefix}{}", pending.table().name));
                let docs = load(&name, &pending.wanted())?;
                edits.push(Edits { table, name, rows: pending.finish(docs, &mut after)? });
            }
            self = *after;
        }
        Ok(edits)
    }
}

type Slots<V> = BTreeMap<Key, Slot<V>>;

/// One table's slots, without their type.
trait Pending: Any + Send {
    fn table(&self) -> &'static Table;
    fn wanted(&self) -> Vec<(Option<&str>, &str)>;
    /// `docs` answers `wanted`, in order.
    fn finish(self: Box<Self>, docs: Vec<Option<String>>, after: &mut Changes) -> Result<Vec<(Key, Edit)>>;
}

impl<V: View> Pending for Slots<V> {
    fn table(&self) -> &'static Table {
        V::TABLE
    }

    fn wanted(&self) -> Vec<(Option<&str>, &str)> {
        let waiting = self.iter().filter(|(_, slot)| matches!(slot, Slot::Waiting(_)));
        waiting.map(|((key, org), _)| (Some(&**org), &**key)).collect()
    }

    fn finish(self: Box<Self>, docs: Vec<Option<String>>, after: &mut Changes) -> Result<Vec<(Key, Edit)>> {
        let mut docs = docs.into_iter();
        let mut edits = Vec::with_capacity(self.len());
        for (key, slot) in *self {
            let edit = match slot {
                Slot::Known(row) => Edit::to((*row).as_ref(), None)?,
                Slot::Waiting(changes) => {
                    let before = docs.next().flatten();
                    let mut row = before.as_deref().map(parse::<V>).transpose()?;
                    let columns = row.as_ref().map(V::columns);
                    after.org.clone_from(&key.1);
                    changes.into_iter().for_each(|change| change(&mut row, after));
                    let edit = Edit::to(row.as_ref(), columns)?;
                    if edit.doc == before {
                        continue;
                    }
                    edit
                }
            };
            edits.push((key, edit));
        }
        Ok(edits)
    }
}

struct Edit {
    /// `None` deletes the row.
    doc: Option<String>,
    columns: Vec<Value>,
    /// Leaving unchanged columns alone spares their indexes.
    same_columns: bool,
}

impl Edit {
    fn to<V: View>(row: Option<&V>, columns_before: Option<Vec<Value>>) -> Result<Edit> {
        let Some(row) = row else { return Ok(Edit { doc: None, columns: vec![], same_columns: false }) };
        let invalid =
            |why: &dyn std::fmt::Display| Error::Invalid(format!("a row of {}: {why}", V::TABLE.name));
        let columns = row.columns();
        let fits = |(value, (_, kind)): (&Value, &(&str, Kind))| {
            matches!(
                (value, kind),
                (Value::Null, _) | (Value::Int(_), Kind::Int) | (Value::Text(_), Kind::Text)
            )
        };
        if columns.len() != V::TABLE.columns.len() || !columns.iter().zip(V::TABLE.columns).all(fits) {
            return Err(invalid(&"its values do not match the table's columns"));
        }
        Ok(Edit {
            doc: Some(serde_json::to_string(row).map_err(|error| invalid(&error))?),
            same_columns: columns_before.as_ref() == Some(&columns),
            columns: columns.into_iter().map(Value::fitted).collect(),
        })
    }
}

/// One table's rows, ready to write.
pub(crate) struct Edits {
    table: &'static Table,
    name: String,
    rows: Vec<(Key, Edit)>,
}

impl Edits {
    /// Each row's table, organisation, key and document, which a deleted one lacks.
    pub(crate) fn docs(&self) -> impl Iterator<Item = (&str, &str, &str, Option<&str>)> {
        self.rows.iter().map(|((key, org), edit)| (&*self.name, &**org, &**key, edit.doc.as_deref()))
    }

    pub(crate) fn bulks(&self) -> [Bulk<'_>; 3] {
        let fixed = [("key", Type::Text), ("org", Type::Text), ("doc", Type::Text)];
        let own = self.table.columns.iter().map(|&(name, kind)| (name, kind.into()));
        let columns: Vec<_> = fixed.into_iter().chain(own).collect();
        let mut whole = Bulk::new(&self.name, &columns, Action::Upsert { keys: 2, set: columns.len() - 2 });
        let mut docs = Bulk::new(&self.name, &columns, Action::Upsert { keys: 2, set: 1 });
        let mut gone = Bulk::new(&self.name, &columns[..2], Action::Delete);
        for ((key, org), edit) in &self.rows {
            let key = [Cell::Text(key), Cell::Text(org)];
            let Some(doc) = &edit.doc else {
                gone.cells.extend(key);
                continue;
            };
            let bulk = if edit.same_columns { &mut docs } else { &mut whole };
            bulk.cells
                .extend(key.into_iter().chain([Cell::Text(doc)]).chain(edit.columns.iter().map(Cell::from)));
        }
        [whole, docs, gone]
    }
}

/// Views held in memory: what projectors make of the events given, such as a task's up to some moment.
#[derive(Default)]
pub struct Memory {
    tables: HashMap<&'static str, BTreeMap<String, String>>,
}

impl Memory {
    /// Applies more events of one organisation, which must come in the order of their positions.
    pub fn apply(&mut self, projectors: &[Arc<dyn Projector>], org: &str, events: &[Event]) -> Result<()> {
        let mut changes = Changes::default();
        events.iter().for_each(|event| changes.project(projectors, org, event));
        let edits = changes.finish("", |name, wanted| {
            Ok(wanted.iter().map(|(_, key)| self.tables.get(name)?.get(*key).cloned()).collect())
        })?;
        for Edits { table, rows: edits, .. } in edits {
            let rows = self.tables.entry(table.name).or_default();
            for ((key, _), edit) in edits {
                match edit.doc {
                    Some(doc) => rows.insert(key, doc),
                    None => rows.remove(&key),
                };
            }
        }
        Ok(())
    }

    pub fn get<V: View>(&self, key: &str) -> Result<Option<V>> {
        let doc = self.tables.get(V::TABLE.name).and_then(|rows| rows.get(&*fit(key)));
        doc.map(|doc| parse(doc)).transpose()
    }

    /// Every row of a table, in the order of the keys.
    pub fn all<V: View>(&self) -> Result<Vec<V>> {
        self.tables.get(V::TABLE.name).into_iter().flat_map(BTreeMap::values).map(|doc| parse(doc)).collect()
    }
}
