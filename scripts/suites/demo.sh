# shellcheck shell=bash
# The scripted model as a program, which `cargo test` does not build by itself.
"${CARGO:-cargo}" build --locked --tests --bin scripted-model
provide RIVETD_TEST_SCRIPTED_MODEL "$(realpath "${CARGO_TARGET_DIR:-target}/debug/scripted-model")"
