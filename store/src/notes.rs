//! What lives outside the log, and is never rebuilt or exported: notes and leases.

use std::time::Duration;

use crate::db::Cell;
use crate::value::fit;
use crate::{Result, Store};

impl Store {
    pub async fn note(&self, key: &str) -> Result<Option<String>> {
        let key = fit(key).into_owned();
        let sql =
            format!("SELECT value FROM store_notes WHERE key = ? AND expires > {}", self.dialect().now());
        self.brief(move |conn| Ok(conn.all(&sql, &[Cell::Text(&key)], |row| Ok(value(row[0])))?.pop())).await
    }

    /// The notes whose keys start with `prefix`, in the order of the keys.
    pub async fn notes(&self, prefix: &str) -> Result<Vec<(String, String)>> {
        let from = fit(prefix).into_owned();
        let to = format!("{from}{}", char::MAX);
        let now = self.dialect().now();
        let sql = format!(
            "SELECT key, value FROM store_notes WHERE key BETWEEN ? AND ? AND expires > {now} ORDER BY key"
        );
        let decode = |row: &[Cell]| Ok((row[0].text().to_owned(), value(row[1])));
        self.pooled(move |conn| conn.all(&sql, &[Cell::Text(&from), Cell::Text(&to)], decode)).await
    }

    pub async fn put_note(&self, key: &str, value: &str, ttl: Option<Duration>) -> Result<()> {
        let (key, value, now) = (fit(key).into_owned(), value.to_owned(), self.dialect().now());
        self.pooled(move |conn| {
            // Notes that expire are swept by those that come after them.
            if ttl.is_some() && rand::random_ratio(1, 64) {
                conn.execute(&format!("DELETE FROM store_notes WHERE expires <= {now}"), &[])?;
            }
            let sql = format!(
                "INSERT INTO store_notes (key, value, expires) VALUES (?, ?, {now} + ?)
                 ON CONFLICT (key) DO UPDATE SET value = excluded.value, expires = excluded.expires"
            );
            conn.execute(
                &sql,
                &[Cell::Text(&key), Cell::Blob(value.as_bytes()), millis(ttl.unwrap_or(Duration::MAX))],
            )
        })
        .await
    }

    pub async fn remove_note(&self, key: &str) -> Result<()> {
        self.take_note(key).await.map(drop)
    }

    /// Removes a note and gives its value, to only one of any callers that race for it.
    pub async fn take_note(&self, key: &str) -> Result<Option<String>> {
        let key = fit(key).into_owned();
        let sql = format!(
            "DELETE FROM store_notes WHERE key = ? RETURNING value, expires > {}",
            self.dialect().now()
        );
        let live = |row: &[Cell]| Ok((row[1].int() == 1).then(|| value(row[0])));
        self.pooled(move |conn| Ok(conn.all(&sql, &[Cell::Text(&key)], live)?.pop().flatten())).await
    }

    /// Takes or renews a lease, and says whether `holder` now has it. The database's clock decides.
    /// One with more than twice `ttl` to run dates from before that clock was set back, and counts as over.
    pub async fn lease(&self, name: &str, holder: &str, ttl: Duration) -> Result<bool> {
        let (name, holder, now) = (fit(name).into_owned(), fit(holder).into_owned(), self.dialect().now());
        let sql = format!(
            "INSERT INTO store_leases (name, holder, expires) VALUES (?, ?, {now} + ?)
             ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires = excluded.expires
             WHERE store_leases.holder = excluded.holder OR store_leases.expires <= {now}
                OR store_leases.expires - excluded.expires > ? RETURNING 1"
        );
        self.pooled(move |conn| {
            // Leases that are never released, such as one for each wrong password, are swept by later ones.
            if rand::random_ratio(1, 64) {
                conn.execute(&format!("DELETE FROM store_leases WHERE expires <= {now}"), &[])?;
            }
            Ok(conn.number(&sql, &[Cell::Text(&name), Cell::Text(&holder), millis(ttl), millis(ttl)])? == 1)
        })
        .await
    }

    pub async fn release(&self, name: &str, holder: &str) -> Result<()> {
        let (name, holder) = (fit(name).into_owned(), fit(holder).into_owned());
        let sql = "DELETE FROM store_leases WHERE name = ? AND holder = ?";
        self.pooled(move |conn| conn.execute(sql, &[Cell::Text(&name), Cell::Text(&holder)])).await
    }
}

fn value(cell: Cell) -> String {
    String::from_utf8_lossy(cell.blob()).into_owned()
}

/// Capped, so that adding the present cannot overflow.
fn millis(ttl: Duration) -> Cell<'static> {
    Cell::Int(ttl.as_millis().min(1 << 62) as i64)
}
