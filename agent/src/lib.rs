//! A coding agent to script and embed, and one seam over outside agents.
//!
//! An [`Agent`] takes [`Request`]s over a channel and answers with [`AgentEvent`]s, whichever [`Provider`] is
//! behind it.

mod agent;
mod confinement;
mod context;
mod error;
pub mod files;
pub mod front;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
pub mod lines;
mod permissions;
pub mod process;
mod provider;
mod providers;
mod report;
pub mod session;
mod settings;
mod unheard;
mod wire;

pub use agent::Agent;
pub use confinement::Confinement;
pub use context::{Context, Verdict};
pub use error::{Error, Result};
pub use permissions::{Action, Permissions, Rule};
pub use provider::{Conversation, Ending, Provider, Readiness, Steering};
pub use providers::{Builtin, detect, is_builtin_model, probe};
pub use report::{Report, ToolUse, one_shot};
pub use settings::{Kind, Options, ProviderConfig, Settings, basic_env};
pub use wire::{AgentEvent, Outcome, PROTOCOL, Prompt, PromptRef, Request, TurnOutcome, Usage};
