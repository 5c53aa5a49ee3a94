# shellcheck shell=bash
# GitHub's published REST and GraphQL schemas, against which the traffic of the GitHub stand-in is checked.
modules=$(npm_packages @octokit/openapi@24.0.0 @octokit/graphql-schema@16.0.0 ajv@8.21.0 graphql@16.16.0)
provide RIVETD_TEST_GITHUB_SCHEMAS "$modules"
