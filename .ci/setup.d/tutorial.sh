#!/usr/bin/env bash
# Installs transformers for the tutorial, in .cache/tutorial. In .venv, it would slow each import of torchmetrics.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -d .cache/tutorial/transformers ]; then
    rm -rf .cache/tutorial
    .venv/bin/pip install --quiet --disable-pip-version-check --target .cache/tutorial transformers
fi
