#!/usr/bin/env bash
# Installs, under .cache/, what the hosts in runtime/ need. Takes micromamba and npm from PATH.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ ! -e .cache/onnxruntime-c/lib/libonnxruntime.so ]; then
    rm -rf .cache/onnxruntime-c
    # Without the build pin, the solver picks a CUDA build.
    micromamba create --quiet --yes --prefix "$PWD/.cache/onnxruntime-c" --channel conda-forge \
        'onnxruntime-cpp=1.24.2=*cpu'
fi

if ! cmp --silent runtime/js/package.json .cache/onnxruntime-js/package.json ||
    [ ! -d .cache/onnxruntime-js/node_modules/onnxruntime-web ]; then
    mkdir -p .cache/onnxruntime-js
    cp runtime/js/package.json .cache/onnxruntime-js/
    npm install --prefix .cache/onnxruntime-js --ignore-scripts --no-audit --no-fund --silent
fi
