//! The worker: it owns clones, worktrees and git, and hosts agents' sessions. It knows no database.
//!
//! Its folder:
//!
//! ```text
//! format, lock, providers.json
//! repos/REPO/git, view        the clone, and the worker's view of it (see `repository`)
//! tasks/TASK/work             the checkout
//! tasks/TASK/chats/CHAT/      a conversation's session and what is known of it (see `chat`)
//! active/TASK.CHAT            there while that conversation's agent may be at work
//! ```

pub mod chat;
pub mod disk;
mod dispatch;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
pub mod git;
mod presence;
mod publish;
pub mod repository;
mod run;
pub mod script;
mod slots;
pub mod text;
mod upkeep;
mod uplink;
mod worker;
pub mod worktree;

pub use git::{Source, inspect};
pub use uplink::Uplink;
pub use worker::{Config, Worker};
