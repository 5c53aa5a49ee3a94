# shellcheck shell=bash
# GitHub's published REST and GraphQL schemas, against which the traffic of the GitHub stand-in is checked.
node=$(conda nodejs=24.16.0)/bin
modules=$(npm_packages @octokit/openapi@24.0.0 @octokit/graphql-schema@16.0.0 ajv@8.21.0 graphql@16.16.0)

# Node looks for packages beside a script, so ours is copied next to them.
dir=$SCRATCH/github-schemas
cp -r testkit/github "$dir"
ln -s "$modules" "$dir/node_modules"
ln -s "$node/node" "$dir/node"
provide RIVETD_TEST_GITHUB_SCHEMAS "$dir"
