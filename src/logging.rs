//! The log on stderr.

use std::io::IsTerminal;

use tracing_subscriber::{
    EnvFilter,
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::context::LogFormat;

/// These quote what they were given even in a warning: a client's request, a URL's parameter, a line of `.pgpass`.
/// The NATS client would also log every try of an outage.
const SILENCED: [&str; 3] = ["rmcp", "sqlx_postgres::options", "async_nats"];

/// `default` holds unless `RIVETD_LOG` is set.
pub fn to_stderr(default: &str, format: LogFormat) {
    let wanted = EnvFilter::try_from_env("RIVETD_LOG").unwrap_or_else(|_| EnvFilter::new(default));
    // Below warnings, libraries log whole requests, with their credentials. No setting lets that through.
    let safe = Targets::new()
        .with_default(LevelFilter::WARN)
        .with_target("rivetd", LevelFilter::TRACE)
        .with_targets(SILENCED.map(|target| (target, LevelFilter::OFF)));
    let log = tracing_subscriber::fmt().with_env_filter(wanted).with_writer(std::io::stderr);
    // Its own complaint would go to the same full disk or closed pipe, and panic there.
    let log = log.log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).finish().with(safe).init(),
        LogFormat::Json => log.json().flatten_event(true).with_span_list(false).finish().with(safe).init(),
    }
}
