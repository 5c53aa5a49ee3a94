# shellcheck shell=bash
# A clock that a test can set, and a small disk that it can fill.
debian libfaketime util-linux mount
provide RIVETD_TEST_FAKETIME "$(dpkg -L libfaketime | grep '/libfaketimeMT\.so')"
unshare --user --map-root-user --mount mount -t tmpfs tmpfs "$SCRATCH"
provide RIVETD_TEST_UNSHARE "$(command -v unshare)"
