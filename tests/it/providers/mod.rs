//! The built-in agent and real Claude Code, Codex, opencode and Gemini CLI, on the scripted model.

mod builtin;
mod clients;
mod contract;
mod detection;
mod embedding;
mod rig;
