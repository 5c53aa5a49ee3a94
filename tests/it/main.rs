//! Scenarios that drive the real `rivetd` binary.

mod main_job;
