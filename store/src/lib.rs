//! The event log and its views, on SQLite and PostgreSQL.
