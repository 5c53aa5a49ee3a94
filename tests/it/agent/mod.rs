//! `rivetd agent`, and the sessions that the worker is a client of.

mod claude;
mod confinement;
pub mod desk;
mod detached;
mod journal;
mod modes;
mod processes;
mod supervision;
