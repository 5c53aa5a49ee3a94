# shellcheck shell=bash
# Debian's NATS server. Each test starts its own, since tests configure, restart and wipe it.
debian nats-server openssl
provide RIVETD_TEST_NATS "$(dpkg -L nats-server | grep 'bin/nats-server$')"
