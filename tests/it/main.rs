//! Scenarios that drive the real `rivetd` binary.

mod agent;
mod boundaries;
mod cluster;
mod console;
mod first_run;
mod gateway;
mod generated;
mod hard_cases;
mod history;
mod linear;
mod main_job;
mod operator;
mod providers;
mod pull_requests;
mod tasks;
mod worker;
