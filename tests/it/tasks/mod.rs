//! Tasks as the server keeps them. What happens on the worker is in `worker`.

mod command_line;
mod listing;
mod moving;
mod retries;
mod transcripts;
