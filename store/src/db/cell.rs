//! Borrowed values on their way to and from a database.

use crate::{Kind, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell<'a> {
    Null,
    Int(i64),
    Real(f64),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// A cell of the wrong type reads as empty, so that verification can name the event that it spoils.
impl<'a> Cell<'a> {
    pub fn int(self) -> i64 {
        if let Cell::Int(int) = self { int } else { 0 }
    }

    pub fn count(self) -> u64 {
        self.int().try_into().unwrap_or(0)
    }

    pub fn text(self) -> &'a str {
        if let Cell::Text(text) = self { text } else { "" }
    }

    pub fn blob(self) -> &'a [u8] {
        if let Cell::Blob(blob) = self { blob } else { &[] }
    }

    pub fn array<const N: usize>(self) -> [u8; N] {
        self.blob().try_into().unwrap_or([0; N])
    }

    pub fn present(self) -> Option<Self> {
        (self != Cell::Null).then_some(self)
    }
}

impl From<u64> for Cell<'_> {
    fn from(count: u64) -> Self {
        Cell::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl<'a> From<&'a Value> for Cell<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Cell::Null,
            Value::Int(int) => Cell::Int(*int),
            Value::Real(real) => Cell::Real(*real),
            Value::Text(text) => Cell::Text(text),
        }
    }
}

impl From<&Cell<'_>> for Value {
    fn from(cell: &Cell) -> Self {
        match *cell {
            Cell::Null => Value::Null,
            Cell::Int(int) => Value::Int(int),
            Cell::Real(real) => Value::Real(real),
            Cell::Text(text) => text.into(),
            Cell::Blob(blob) => hex::encode(blob).into(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Type {
    Int,
    Text,
    Blob,
}

impl From<Kind> for Type {
    fn from(kind: Kind) -> Type {
        match kind {
            Kind::Int => Type::Int,
            Kind::Text => Type::Text,
        }
    }
}

/// Many rows for one statement.
pub(crate) struct Bulk<'a> {
    pub table: &'a str,
    pub columns: Vec<(&'static str, Type)>,
    action: Action,
    /// Row after row.
    pub cells: Vec<Cell<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Insert,
    /// Where the first `keys` columns match a row, replaces the `set` columns that follow them.
    Upsert {
        keys: usize,
        set: usize,
    },
    Delete,
}

impl<'a> Bulk<'a> {
    pub fn new(table: &'a str, columns: &[(&'static str, Type)], action: Action) -> Self {
        Bulk { table, columns: columns.to_vec(), action, cells: Vec::new() }
    }

    /// The statement, given the dialect's way to turn parameters into rows.
    pub fn sql(&self, rows: &str) -> String {
        let table = self.table;
        let names: Vec<String> = self.columns.iter().map(|(name, _)| format!("\"{name}\"")).collect();
        let all = names.join(",");
        match self.action {
            Action::Insert => format!("INSERT INTO \"{table}\" ({all}) {rows}"),
            Action::Upsert { keys, set } => {
                let set: Vec<_> =
                    names[keys..][..set].iter().map(|name| format!("{name}=excluded.{name}")).collect();
                let (keys, set) = (names[..keys].join(","), set.join(","));
                format!("INSERT INTO \"{table}\" ({all}) {rows} ON CONFLICT ({keys}) DO UPDATE SET {set}")
            }
            Action::Delete => format!("DELETE FROM \"{table}\" WHERE ({all}) IN ({rows})"),
        }
    }
}
