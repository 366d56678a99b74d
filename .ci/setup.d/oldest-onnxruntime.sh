#!/usr/bin/env bash
# Makes .cache/oldest-onnxruntime: the oldest onnxruntime that the docs name, with no graphmetrics beside it.
set -euo pipefail
cd "$(dirname "$0")/../.."

venv=.cache/oldest-onnxruntime
if ! "$venv/bin/python" -c 'import onnxruntime' 2>/dev/null; then
    python3 -m venv --clear "$venv"
    # That release was built against numpy 1.
    "$venv/bin/pip" install --quiet --disable-pip-version-check 'onnxruntime==1.17.0' 'numpy<2'
fi
