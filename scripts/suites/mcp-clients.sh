# shellcheck shell=bash
# The protocol's own TypeScript SDK, Inspector and conformance suite. The last needs Node 24.
node=$(conda nodejs=24.16.0)/bin
export PATH=$node:$PATH
modules=$(npm_packages @modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/inspector@2.19.0 @modelcontextprotocol/conformance@0.2.0-alpha.12)

# Node looks for packages beside a script, so ours are copied next to them.
dir=$SCRATCH/mcp-clients
cp -r testkit/clients "$dir"
ln -s "$modules" "$dir/node_modules"
ln -s "$node/node" "$dir/node"
provide RIVETD_TEST_MCP_CLIENTS "$dir"
