//! Views: tables of JSON documents that projectors derive from events, and how they are read.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::db::Cell;
use crate::value::fit;
use crate::{Changes, Dialect, Error, Event, Kind, Result, Rows, Searchable, Store, Value};

/// A table with the columns `org`, `key` and `doc`, and these for filtering and sorting.
#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    /// A text over 512 bytes, or with NUL, is stored as its start and its digest; `doc` has all of it.
    pub columns: &'static [(&'static str, Kind)],
    /// Each index is on `org` and then these columns, which may include `key`.
    pub indexes: &'static [&'static [&'static str]],
}

/// A row of a table. It must always serialise to the same text, so it holds no `HashMap`.
pub trait View: Serialize + DeserializeOwned + Send + 'static {
    const TABLE: &'static Table;

    /// One value for each of the table's own columns.
    fn columns(&self) -> Vec<Value> {
        vec![]
    }
}

/// Derives rows from events, and from nothing else. On [`crate::TEXT_ERASED`] it leaves its rows as they
/// would be had the erased events come without text, which is how a rebuild will see them.
pub trait Projector: Send + Sync {
    fn name(&self) -> &'static str;

    /// Raising it rebuilds the tables, and from then on a binary with a lower one refuses the store.
    fn version(&self) -> u32;

    fn tables(&self) -> Vec<&'static Table>;

    fn project(&self, event: &Event, changes: &mut Changes);

    /// SQL views over the tables, as name and `SELECT`. They are made again whenever the version rises.
    fn sql_views(&self, _dialect: Dialect) -> Vec<(&'static str, String)> {
        vec![]
    }

    /// Above 0 if this projector feeds the search index. Raising it builds the index again.
    fn search_version(&self) -> u32 {
        0
    }

    /// What the name of every stream that has something to be found starts with.
    fn searchable_streams(&self) -> &'static str {
        ""
    }

    /// What [`Store::search`] should find an event by. Only events that have text are offered.
    fn searchable(&self, _event: &Event, _rows: &mut Rows) -> Option<Searchable> {
        None
    }

    /// Why an event cannot be read, for [`Store::verify`] to report.
    fn unreadable(&self, _event: &Event) -> Option<String> {
        None
    }
}

impl Store {
    pub async fn get<V: View>(&self, org: &str, key: &str) -> Result<Option<V>> {
        Ok(self.look_up(Some(&fit(org)), &fit(key)).await?.map(|(_, row)| row))
    }

    /// The row with this key in any organisation, and that organisation.
    pub async fn find<V: View>(&self, key: &str) -> Result<Option<(String, V)>> {
        self.look_up(None, &fit(key)).await
    }

    /// `rest` follows `WHERE org = ?`, as in `AND repo = ? ORDER BY key DESC LIMIT ?`.
    pub async fn select<V: View>(&self, org: &str, rest: &str, params: Vec<Value>) -> Result<Vec<V>> {
        let sql = format!("SELECT doc FROM \"{}\" WHERE org = ? {rest}", V::TABLE.name);
        let params = std::iter::once(org.into()).chain(params).collect();
        self.read(sql, params, |row| parse(row[0].text())).await
    }

    /// A raw read, with `?` or `?1` placeholders on both databases.
    pub async fn query(&self, sql: &str, params: Vec<Value>) -> Result<Vec<Vec<Value>>> {
        self.read(sql.into(), params, |row| Ok(row.iter().map(Value::from).collect())).await
    }

    async fn read<T: Send + 'static>(
        &self,
        sql: String,
        params: Vec<Value>,
        decode: fn(&[Cell]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let params: Vec<Value> = params.into_iter().map(Value::fitted).collect();
        self.pooled(move |conn| conn.all(&sql, &params.iter().map(Cell::from).collect::<Vec<_>>(), decode))
            .await
    }
}

pub(crate) fn parse<V: View>(doc: &str) -> Result<V> {
    serde_json::from_str(doc).map_err(|error| {
        let (table, column) = (V::TABLE.name, error.column());
        // Serde's own message may quote the document, which can hold erasable text.
        Error::Corrupt(format!(
            "a row of {table} is unreadable at byte {column}; `rivetd replay` rebuilds it"
        ))
    })
}
