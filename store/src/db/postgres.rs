//! PostgreSQL, through sqlx. Each connection has a runtime of its own, so that the thread which asks
//! also waits on the socket, and no request's future ever owns a transaction.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::time::Duration;

use futures::TryStreamExt;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgConnection, PgRow};
use sqlx::{Arguments, AssertSqlSafe, Column, ConnectOptions, Connection, Row, ValueRef};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::{Bulk, Cell, Conn, Dialect, Keys, Mode, OnRow, Role, Type};
use crate::log::{Standing, Tip};
use crate::value::distinct;
use crate::{Error, Result};

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Postgres {
    /// Made on first use, and again after it breaks.
    conn: Option<PgConnection>,
    /// Only `None` while being dropped.
    runtime: Option<Runtime>,
    options: PgConnectOptions,
    role: Role,
    in_transaction: bool,
}

pub(super) fn options(url: &str) -> Result<PgConnectOptions> {
    let url = url.trim();
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme)) {
        return Err(Error::Invalid("the database URL must start with postgres://".into()));
    }
    let options: PgConnectOptions =
        url.parse().map_err(|error| Error::Invalid(format!("the database URL is not valid: {error}")))?;
    let name = options.get_application_name().unwrap_or("rivetd").to_owned();
    Ok(options.application_name(&name).statement_cache_capacity(256).disable_statement_logging())
}

impl Role {
    fn patience(self) -> Duration {
        Duration::from_secs(match self {
            Role::Hot => 10,
            Role::Pooled => 60,
            Role::Long => 24 * 3600,
        })
    }

    fn settings(self) -> String {
        let own = match self {
            // A plan is made once, perhaps while the tables are empty, and must stay good as they grow.
            // A process that is paused while it holds a head must not hold up the others.
            Role::Hot => {
                "SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
                 SET default_transaction_isolation = 'read committed';
                 SET enable_sort = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
                 SET idle_in_transaction_session_timeout = '5s'; SET statement_timeout = '9s'"
            }
            Role::Pooled => {
                "SET plan_cache_mode = force_custom_plan; SET idle_in_transaction_session_timeout = '30s';
                 SET statement_timeout = '55s'"
            }
            Role::Long => {
                "SET plan_cache_mode = force_custom_plan; SET idle_in_transaction_session_timeout = '5min';
                 SET statement_timeout = 0"
            }
        };
        format!(
            "SET jit = off; SET client_min_messages = error; {own};
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
        )
    }
}

impl Postgres {
    pub fn new(options: &PgConnectOptions, role: Role) -> Result<Postgres> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Some(runtime.map_err(|error| Error::Unavailable(error.to_string()))?);
        Ok(Postgres { conn: None, runtime, options: options.clone(), role, in_transaction: false })
    }

    /// A connection may have died while idle, as when the server restarts. Outside a transaction, work
    /// that `may_repeat` then gets one more try on a new one.
    fn run(
        &mut self,
        may_repeat: &dyn Fn() -> bool,
        mut work: impl AsyncFnMut(&mut PgConnection) -> sqlx::Result<()>,
    ) -> Result<()> {
        let silent = |_| Error::Unavailable("PostgreSQL does not answer".into());
        let runtime = self.runtime.as_ref().ok_or_else(Error::closed)?;
        runtime.block_on(async {
            loop {
                let reused = self.conn.is_some();
                let mut conn = match self.conn.take() {
                    Some(conn) => conn,
                    None if self.in_transaction => {
                        return Err(Error::Unavailable("the connection broke".into()));
                    }
                    None => timeout(CONNECT_PATIENCE, connect(&self.options, self.role))
                        .await
                        .map_err(silent)??,
                };
                match timeout(self.role.patience(), work(&mut conn)).await.map_err(silent)? {
                    Err(error) if is_broken(&error) => {
                        // Long work may have temporary tables, which went with the connection.
                        if !reused || self.in_transaction || self.role == Role::Long || !may_repeat() {
                            return Err(error.into());
                        }
                    }
                    result => {
                        self.conn = Some(conn);
                        return Ok(result?);
                    }
                }
            }
        })
    }

    fn fetch(&mut self, sql: &str, arguments: impl Fn() -> Result<PgArguments>, on_row: OnRow) -> Result<()> {
        let delivered = std::cell::Cell::new(false);
        let mut outcome = Ok(());
        self.run(&|| !delivered.get(), async |conn| {
            let arguments = arguments().map_err(|error| sqlx::Error::Encode(error.into()))?;
            let mut rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch(conn);
            while let Some(row) = rows.try_next().await? {
                delivered.set(true);
                if outcome.is_ok() {
                    outcome = cells(&row).and_then(|cells| on_row(&cells));
                }
            }
            Ok(())
        })?;
        outcome
    }
}

async fn connect(options: &PgConnectOptions, role: Role) -> sqlx::Result<PgConnection> {
    let mut conn = options.connect().await?;
    sqlx::raw_sql(AssertSqlSafe(role.settings())).execute(&mut conn).await?;
    Ok(conn)
}

impl Conn for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn begin(&mut self, mode: Mode) -> Result<()> {
        self.script(match mode {
            Mode::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ",
            Mode::Write => "BEGIN ISOLATION LEVEL READ COMMITTED; LOCK TABLE heads IN ROW EXCLUSIVE MODE",
            Mode::Exclusive => "BEGIN ISOLATION LEVEL READ COMMITTED; LOCK TABLE heads IN EXCLUSIVE MODE",
            Mode::Migrate => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(125796162499684)"
            }
        })?;
        self.in_transaction = true;
        Ok(())
    }

    fn end(&mut self, sql: &str) -> Result<()> {
        // Even after a failed `begin`: there is no point in connecting only to roll back.
        self.in_transaction = true;
        let result = self.script(sql);
        self.in_transaction = false;
        result
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        self.run(&|| true, async |conn| sqlx::raw_sql(AssertSqlSafe(sql)).execute(conn).await.map(drop))
    }

    fn each(&mut self, sql: &str, params: &[Cell], on_row: OnRow) -> Result<()> {
        let (sql, params) = number_placeholders(sql, params)?;
        let arguments = || {
            let mut arguments = PgArguments::default();
            for param in &params {
                match *param {
                    Cell::Null => Ok(()),
                    Cell::Int(int) => arguments.add(int),
                    Cell::Real(real) => arguments.add(real),
                    Cell::Text(text) => arguments.add(text),
                    Cell::Blob(blob) => arguments.add(blob),
                }
                .map_err(unencodable)?;
            }
            Ok(arguments)
        };
        self.fetch(&sql, arguments, on_row)
    }

    fn write(&mut self, bulks: &[Bulk]) -> Result<()> {
        let steps = steps(bulks, 1, "");
        if steps.is_empty() {
            return Ok(());
        }
        let sql = format!("WITH {} SELECT", steps.join(","));
        self.fetch(&sql, || with_columns(PgArguments::default(), bulks), &mut |_| Ok(()))
    }

    fn write_if(&mut self, Standing { generation, tips }: &Standing, bulks: &[Bulk]) -> Result<bool> {
        // First, so that like every writer it waits for `heads` before it holds any other table.
        let check = "standing AS MATERIALIZED (
            SELECT count(*) = cardinality($1) AND (SELECT generation FROM store_state) = $5 AS holds
            FROM (SELECT org, position, epoch, hash FROM heads WHERE org = ANY($1) ORDER BY org FOR UPDATE) locked
            WHERE position = $2[array_position($1, org)] AND epoch = $3[array_position($1, org)]
                AND hash = $4[array_position($1, org)])";
        let steps = [vec![check.into()], steps(bulks, 6, "WHERE (SELECT holds FROM standing)")].concat();
        let sql = format!("WITH {} SELECT holds FROM standing", steps.join(","));
        let (tries, mut held) = (std::cell::Cell::new(0), false);
        let arguments = || {
            tries.set(tries.get() + 1);
            let mut arguments = PgArguments::default();
            let numbers =
                |of: fn(&Tip) -> u64| Vec::from_iter(tips.iter().map(|tip| Cell::from(of(tip)).int()));
            (arguments.add(Vec::from_iter(tips.iter().map(|tip| &*tip.org))))
                .and_then(|()| arguments.add(numbers(|tip| tip.position)))
                .and_then(|()| arguments.add(numbers(|tip| tip.epoch)))
                .and_then(|()| arguments.add(Vec::from_iter(tips.iter().map(|tip| &tip.hash[..]))))
                .and_then(|()| arguments.add(Cell::from(*generation).int()))
                .map_err(unencodable)?;
            with_columns(arguments, bulks)
        };
        self.fetch(&sql, arguments, &mut |row| {
            held = row[0].int() == 1;
            Ok(())
        })?;
        // It may be the first try that moved the heads.
        if !held && tries.get() > 1 {
            return Err(Error::Unavailable("the connection broke during a commit".into()));
        }
        Ok(held)
    }

    /// One statement for all tables.
    fn docs_of(
        &mut self,
        tables: &[(&str, &Keys)],
        found: &mut dyn FnMut(usize, usize, &str, &str),
    ) -> Result<()> {
        let (mut selects, mut columns, mut askers) = (vec![], vec![], HashMap::<_, Vec<usize>>::new());
        for (number, (table, keys)) in tables.iter().enumerate() {
            let (by_key, by_org) = (2 * number + 1, 2 * number + 2);
            selects.push(format!(
                "SELECT {number}, key, org, doc FROM \"{table}\"
                 WHERE key = ANY(${by_key}) AND (cardinality(${by_org}) = 0 OR org || '' = ANY(${by_org}))"
            ));
            // No organisations at all stands for any.
            let orgs: Vec<&str> = keys.iter().map(|(org, _)| *org).collect::<Option<_>>().unwrap_or_default();
            columns.extend([distinct(keys.iter().map(|(_, key)| *key)), distinct(orgs.into_iter())]);
            keys.iter()
                .enumerate()
                .for_each(|(index, (_, key))| askers.entry((number, *key)).or_default().push(index));
        }
        self.fetch(&selects.join(" UNION ALL "), || arrays(&columns), &mut |row| {
            let (number, key, org, doc) =
                (row[0].count() as usize, row[1].text(), row[2].text(), row[3].text());
            let askers = askers.get(&(number, key)).into_iter().flatten();
            let own = askers.filter(|&&at| tables[number].1[at].0.is_none_or(|own| own == org));
            own.for_each(|&at| found(number, at, org, doc));
            Ok(())
        })
    }

    fn revisions(&mut self, streams: &[(&str, &str)]) -> Result<Vec<u64>> {
        let sql = "SELECT n, (SELECT revision FROM events e WHERE e.stream = s.stream AND e.org = s.org
                              ORDER BY revision DESC LIMIT 1)
                   FROM unnest($1, $2) WITH ORDINALITY s (org, stream, n)";
        let mut revisions = vec![0; streams.len()];
        self.fetch(
            sql,
            || arrays(&<[_; 2]>::from(<(Vec<_>, Vec<_>)>::from_iter(streams.iter().copied()))),
            &mut |row| {
                revisions[row[0].count() as usize - 1] = row[1].count();
                Ok(())
            },
        )?;
        Ok(revisions)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        let conn = self.conn.take();
        // On a thread, because this one may belong to another runtime and must not block.
        let _ = std::thread::Builder::new().spawn(move || {
            runtime.block_on(async { timeout(CONNECT_PATIENCE, conn?.close()).await.ok() });
        });
    }
}

/// The parts of one statement for all tables, with an array for each column, numbered from `first`.
fn steps(bulks: &[Bulk], first: usize, condition: &str) -> Vec<String> {
    let mut numbers = first..;
    let steps = bulks.iter().filter(|bulk| !bulk.cells.is_empty()).enumerate().map(|(index, bulk)| {
        let arrays: Vec<_> =
            numbers.by_ref().take(bulk.columns.len()).map(|n| format!("unnest(${n})")).collect();
        format!("s{index} AS ({})", bulk.sql(&format!("SELECT {} {condition}", arrays.join(","))))
    });
    steps.collect()
}

/// Adds the arrays that [`steps`] names.
fn with_columns(mut arguments: PgArguments, bulks: &[Bulk]) -> Result<PgArguments> {
    for bulk in bulks.iter().filter(|bulk| !bulk.cells.is_empty()) {
        for (index, (_, kind)) in bulk.columns.iter().enumerate() {
            let column = bulk.cells[index..].iter().step_by(bulk.columns.len()).map(|c| c.present());
            match kind {
                Type::Int => arguments.add(column.map(|c| c.map(Cell::int)).collect::<Vec<_>>()),
                Type::Text => arguments.add(column.map(|c| c.map(Cell::text)).collect::<Vec<_>>()),
                Type::Blob => arguments.add(column.map(|c| c.map(Cell::blob)).collect::<Vec<_>>()),
            }
            .map_err(unencodable)?;
        }
    }
    Ok(arguments)
}

fn arrays(columns: &[Vec<&str>]) -> Result<PgArguments> {
    let mut arguments = PgArguments::default();
    columns.iter().try_for_each(|column| arguments.add(column)).map_err(unencodable)?;
    Ok(arguments)
}

fn unencodable(error: sqlx::error::BoxDynError) -> Error {
    Error::Invalid(error.to_string())
}

/// Turns `?` and `?1` outside quotes into `$1`. Each gets its type in the text, and NULL is written out,
/// because a prepared statement is cached by its text and keeps the types of its first use.
fn number_placeholders<'a>(sql: &str, params: &[Cell<'a>]) -> Result<(String, Vec<Cell<'a>>)> {
    let (mut out, mut bound) = (String::with_capacity(sql.len() + 64), Vec::new());
    let (mut quote, mut highest) = (None, 0);
    let mut chars = sql.chars().peekable();
    while let Some(char) = chars.next() {
        if char != '?' || quote.is_some() {
            if quote.map_or(matches!(char, '\'' | '"'), |open| open == char) {
                quote = quote.xor(Some(char));
            }
            out.push(char);
            continue;
        }
        let digits: String = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)).collect();
        let number: usize = digits.parse().unwrap_or(highest + 1);
        highest = highest.max(number);
        let param = params.get(number.wrapping_sub(1));
        let param = *param.ok_or_else(|| Error::Database(format!("parameter {number} is missing")))?;
        let kind = match param {
            Cell::Null => {
                out.push_str("NULL");
                continue;
            }
            Cell::Int(_) => "int8",
            Cell::Real(_) => "float8",
            Cell::Text(_) => "text",
            Cell::Blob(_) => "bytea",
        };
        bound.push(param);
        let _ = write!(out, "${}::{kind}", bound.len());
    }
    Ok((out, bound))
}

fn cells(row: &PgRow) -> Result<Vec<Cell<'_>>> {
    let mut cells = Vec::with_capacity(row.len());
    for (index, column) in row.columns().iter().enumerate() {
        let raw = row.try_get_raw(index)?;
        // The numbers are the types' fixed OIDs.
        cells.push(match column.type_info().oid().map(|oid| oid.0) {
            _ if raw.is_null() => Cell::Null,
            Some(16) => Cell::Int(row.try_get_unchecked::<bool, _>(index)?.into()),
            Some(17) => Cell::Blob(row.try_get_unchecked(index)?),
            Some(20 | 21 | 23) => Cell::Int(row.try_get_unchecked(index)?),
            Some(19 | 25 | 1042 | 1043) => Cell::Text(row.try_get_unchecked(index)?),
            Some(700) => Cell::Real(row.try_get_unchecked::<f32, _>(index)?.into()),
            Some(701) => Cell::Real(row.try_get_unchecked(index)?),
            Some(1700) => numeric(row.try_get_unchecked(index)?),
            _ => return Err(Error::Database(format!("cast {} to text or bigint", column.name()))),
        });
    }
    Ok(cells)
}

/// A `numeric`, which is what `sum` and `avg` give: weight, sign and scale, then digits in base 10,000.
fn numeric(bytes: &[u8]) -> Cell<'static> {
    let words: Vec<i16> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let [_, weight, sign, scale, digits @ ..] = &words[..] else { return Cell::Null };
    let sign = if *sign == 0 { 1 } else { -1 };
    let terms = || (0..).zip(digits).map(|(at, digit)| (sign * i64::from(*digit), i32::from(*weight) - at));
    let exact = terms().try_fold(0i64, |sum, (digit, power)| {
        sum.checked_add(digit.checked_mul(10_000i64.checked_pow(power.try_into().ok()?)?)?)
    });
    match exact {
        Some(int) if *scale == 0 => Cell::Int(int),
        _ => Cell::Real(terms().map(|(digit, power)| digit as f64 * 1e4f64.powi(power)).sum()),
    }
}

fn state(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into_owned()
}

/// Includes a server that has become a standby, since connecting again may find the new primary.
fn is_broken(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_))
        || ["08", "57P", "25P03", "25006"].iter().any(|class| state(error).starts_with(class))
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Error {
        let message = error.as_database_error().map_or_else(|| error.to_string(), |own| own.message().into());
        // A deadlock, a lack of disk, memory or connections, a time-out, or an I/O error.
        let passing = ["40", "53", "55P03", "57", "58"].iter().any(|class| state(&error).starts_with(class));
        match passing || is_broken(&error) {
            true => Error::Unavailable(format!("PostgreSQL: {message}")),
            false => Error::Database(message),
        }
    }
}
