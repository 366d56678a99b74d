#!/usr/bin/env bash
# Makes .cache/openvino by the README's recipe: onnxruntime-openvino, and graphmetrics without onnxruntime.
set -euo pipefail
cd "$(dirname "$0")/../.."

venv=.cache/openvino
if [ ! -e "$venv/ready" ] || [ pyproject.toml -nt "$venv/ready" ]; then
    python3 -m venv --clear "$venv"
    pip=("$venv/bin/pip" --quiet --disable-pip-version-check)
    "${pip[@]}" install --no-compile onnxruntime-openvino pytest
    sed -n 's/^\$ pip install "/"/p' README.md | xargs "${pip[@]}" install --no-compile
    "${pip[@]}" install --no-deps --editable .
    touch "$venv/ready"
fi
