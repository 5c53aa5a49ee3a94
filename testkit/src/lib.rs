//! What the tests, the benchmark and the demo share.

pub mod agents;
pub mod cable;
mod certificate;
mod checkout;
mod client;
pub mod cluster;
pub mod console;
pub mod forges;
pub mod kurrentdb;
pub mod linear;
pub mod model;
pub mod nats;
pub mod postgres;
pub mod processes;
mod rivetd;
mod scenario;
mod waiting;

pub use checkout::Checkout;
pub use client::{Client, TaskRef, unique};
pub use rivetd::{Ran, Rivetd};
pub use scenario::{FIVE_SCOPES, Scenario};
pub use waiting::{PATIENCE, eventually};

use std::io::Write;

/// The value of a variable that `scripts/test` sets once it has installed or started something.
/// Without it the test has nothing to run against: it is named as not run, and should return.
pub fn needs(variable: &str) -> Option<String> {
    let value = std::env::var(variable).ok();
    // What the second pass leaves out has been run by the first.
    if value.is_none() && std::env::var_os("RIVETD_TEST_SECOND_PASS").is_none() {
        let thread = std::thread::current();
        // Straight to the descriptor, since the test runner hides `eprintln!` of a test that passes.
        let _ =
            writeln!(std::io::stderr(), "not run: {} needs {variable}", thread.name().unwrap_or("a test"));
    }
    value
}

/// A stand-in agent of kind `rpc` that runs each prompt as a Bash script. Its first lines list the helpers.
pub const SHELL_AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/agents/shell-agent");
