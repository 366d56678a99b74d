#!/usr/bin/env bash
# Installs the QNN and WebGPU plugins in .cache/provider-plugins, and lavapipe, a Vulkan driver that runs on the CPU.
set -euo pipefail
cd "$(dirname "$0")/../.."

plugins=.cache/provider-plugins
if [ ! -d "$plugins/onnxruntime_qnn" ] || [ ! -d "$plugins/onnxruntime_ep_webgpu" ]; then
    rm -rf "$plugins"
    .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --target "$plugins" \
        onnxruntime-qnn onnxruntime-ep-webgpu
fi

if [ ! -e .cache/lavapipe/lib/libvulkan_lvp.so ]; then
    rm -rf .cache/lavapipe
    # Debian 12's own lavapipe lacks features that the WebGPU provider asks for.
    micromamba create --quiet --yes --prefix "$PWD/.cache/lavapipe" --channel conda-forge mesa-lavapipe
fi

if ! dpkg --status libvulkan1 >/dev/null 2>&1; then
    as_root=()
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
        libvulkan1 >/dev/null
fi
