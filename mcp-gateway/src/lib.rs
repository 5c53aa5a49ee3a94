//! The MCP endpoint: authentication, rate limits and tool declarations.
