//! The MCP endpoint: who gets in, how often, and in which protocol.

mod every_tool;
mod limits;
mod official_clients;
mod protocol;
mod tokens;
mod trace;
