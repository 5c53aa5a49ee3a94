# shellcheck shell=bash
# Bubblewrap, which confines agents, and `script`, which gives a test a terminal.
debian bubblewrap bsdutils
bwrap --unshare-all --ro-bind / / --proc /proc true
provide RIVETD_TEST_BWRAP "$(command -v bwrap)"
provide RIVETD_TEST_SCRIPT "$(command -v script)"
