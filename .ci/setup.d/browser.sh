#!/usr/bin/env bash
# Installs Chromium, in which the HTML report is tested. Needs Debian's apt, and root or sudo.
set -euo pipefail

if ! command -v chromium >/dev/null; then
    as_root=()
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
        chromium fonts-dejavu-core >/dev/null
fi
