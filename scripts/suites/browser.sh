# shellcheck shell=bash
# Real Chromium, driven by Playwright.
command -v chromium >/dev/null || debian chromium
provide RIVETD_TEST_CHROMIUM "$(command -v chromium)"
dir=$(node_scripts browser playwright-core@1.66.1)
provide RIVETD_TEST_BROWSER "$dir"
