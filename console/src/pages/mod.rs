//! One module for each page, with the forms on it.

pub mod analytics;
pub mod audit;
mod chart;
mod events;
pub mod settings;
pub mod sign_in;
pub mod task;
pub mod tasks;
pub mod workers;
