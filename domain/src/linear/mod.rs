//! What the log knows of Linear: which issue a task belongs to, which issues started tasks, and our writes.

pub mod intake;
pub mod source;
pub mod write;
