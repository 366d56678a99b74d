#!/usr/bin/env bash
# Installs the package beside aarch64 wheels, and runs every statistic on known answers under qemu.
set -euo pipefail
cd "$(dirname "$0")/.."
.ci/setup.d/aarch64.sh >&2

home=$PWD/.cache/aarch64
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
.venv/bin/pip install --quiet --disable-pip-version-check --no-deps --no-compile --target "$site" . >&2

cd "$site"
PYTHONHOME=$home/sysroot/usr PYTHONPATH=$site:$home/packages \
    "$home/qemu/usr/bin/qemu-aarch64-static" -L "$home/sysroot" "$home/sysroot/usr/bin/python3" - <<'PYTHON'
import platform
import sys

from graphmetrics.metrics.checkup import CASES, examine
from graphmetrics.runtime.session import Device

wrong = {name: failed for name, case in CASES.items() if (failed := examine(case, Device()).failed)}
print(f"{platform.machine()}: {len(CASES) - len(wrong)} of {len(CASES)} statistics are exact")
sys.exit(f"wrong: {wrong}" if wrong else 0)
PYTHON
