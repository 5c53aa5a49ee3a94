//! The `rivetd` binary: the command line, and the wiring between the crates.

fn main() {}
