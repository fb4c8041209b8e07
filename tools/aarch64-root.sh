#!/usr/bin/env bash
# Unpack Debian's AArch64 Python and poolkit's dependencies into .cache/aarch64, for the tests under qemu.
# It needs a Debian machine, and changes nothing outside that folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)/.cache/aarch64
rm -rf "$root"
mkdir -p "$root"/apt/{lists,archives}/partial
touch "$root/apt/status"

apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
     -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt"
     -o Debug::NoLocking=1)
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends python3 libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3")
python3 -m pip install -q --target "$root/site" --only-binary=:all: --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    numpy llvmlite ml_dtypes platformdirs filelock
