#!/usr/bin/env bash
# Makes .cache/openvino by the recipe of docs/providers.md: onnxruntime-openvino in place of onnxruntime.
set -euo pipefail
cd "$(dirname "$0")/../.."

venv=.cache/openvino
if [ ! -e "$venv/ready" ] || [ pyproject.toml -nt "$venv/ready" ]; then
    python3 -m venv --clear "$venv"
    pip=("$venv/bin/pip" --quiet --disable-pip-version-check)
    "${pip[@]}" install --no-compile --editable . pytest
    "${pip[@]}" uninstall --yes onnxruntime
    "${pip[@]}" install --no-compile onnxruntime-openvino
    touch "$venv/ready"
fi
