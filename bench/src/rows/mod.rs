//! The rows of the main table.

pub mod agent;
pub mod growth;
pub mod history;
pub mod latency;
pub mod reads;
pub mod tasks;
pub mod writes;
