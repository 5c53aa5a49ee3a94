# shellcheck shell=bash
# The protocol's own TypeScript SDK, Inspector and conformance suite.
dir=$(node_scripts clients @modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/inspector@2.19.0 @modelcontextprotocol/conformance@0.2.0-alpha.12)
provide RIVETD_TEST_MCP_CLIENTS "$dir"
