#!/usr/bin/env bash
# Makes .cache/aarch64: qemu, Debian's arm64 Python as a sysroot, and aarch64 wheels of numpy and onnxruntime.
# Packages are unpacked, not installed, so the machine's own package database is left alone.
set -euo pipefail
cd "$(dirname "$0")/../.."

home=$PWD/.cache/aarch64
[ -e "$home/ready" ] && exit
rm -rf "$home"

unpack() { # architecture, folder, packages...
    local apt=$home/apt-$1 folder=$2
    mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$folder"
    touch "$apt/status"
    local options=(-qq -o "APT::Architecture=$1" -o "APT::Architectures=$1" -o "Dir::State=$apt"
        -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt" -o "Dir::Cache::archives=$apt/archives"
        -o "APT::Sandbox::User=$(id -un)")
    shift 2
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in "$apt"/archives/*.deb; do dpkg-deb --extract "$package" "$folder"; done
    rm -rf "$apt"
}

unpack "$(dpkg --print-architecture)" "$home/qemu" qemu-user-static
unpack arm64 "$home/sysroot" python3 libstdc++6

# qemu shows the guest this file in place of the host's, whose x86 text crashes onnxruntime's import.
mkdir -p "$home/sysroot/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %d\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\n' "$core"
    printf 'CPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n'
done >"$home/sysroot/proc/cpuinfo"

version=$(readlink "$home/sysroot/usr/bin/python3")
.venv/bin/pip install --quiet --disable-pip-version-check --no-compile --only-binary :all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --python-version "${version#python}" \
    --target "$home/packages" numpy onnxruntime safetensors
touch "$home/ready"
