# shellcheck shell=bash
# Git LFS, for checkouts that have files in it.
command -v git-lfs || debian git-lfs
provide RIVETD_TEST_GIT_LFS "$(command -v git-lfs)"
