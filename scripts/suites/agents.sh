# shellcheck shell=bash
# Real coding agents, which the tests point at the scripted model.
modules=$(npm_packages @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5 @google/gemini-cli@0.72.0)
platform=$(node -p 'process.platform + "-" + process.arch')

# One directory holds them under their usual names, so that it can go on a test's PATH.
bin=$modules/../bin
mkdir -p "$bin"
link() { [[ $bin/$1 -ef $2 ]] || ln -sfn "$2" "$bin/$1"; test -x "$bin/$1"; }
link claude "$modules/@anthropic-ai/claude-code-$platform/claude"
link codex "$modules/@openai/codex/bin/codex.js"
link opencode "$modules/opencode-$platform/bin/opencode"
link gemini "$modules/@google/gemini-cli/bundle/gemini.js"
link node "$(node -p process.execPath)"
provide RIVETD_TEST_AGENTS "$(realpath "$bin")"
