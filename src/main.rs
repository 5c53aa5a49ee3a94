//! The `rivetd` binary: the command line, and the wiring between the crates.

mod cli;
mod cluster;
mod config;
mod context;
mod forges;
mod local;
mod logging;
mod server;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // The KurrentDB client links a second provider, and with two rustls panics unless it is told which.
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    agent::session::run_if_host().unwrap_or_else(cli::run)
}
