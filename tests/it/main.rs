//! Scenarios that drive the real `rivetd` binary.

mod agent;
mod main_job;
