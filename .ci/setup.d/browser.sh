#!/usr/bin/env bash
# Installs Chromium, Firefox and their drivers, in which the HTML report is tested.
# Needs Debian's apt, root or sudo, and micromamba on PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ! hash chromium chromedriver firefox-esr 2>/dev/null; then
    as_root=()
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
        chromium chromium-driver firefox-esr fonts-dejavu-core >/dev/null
fi

# Debian has no package of Firefox's driver.
if [ ! -x .cache/geckodriver/bin/geckodriver ]; then
    rm -rf .cache/geckodriver
    micromamba create --quiet --yes --prefix "$PWD/.cache/geckodriver" --channel conda-forge geckodriver
fi
