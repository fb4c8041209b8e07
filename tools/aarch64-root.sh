#!/usr/bin/env bash
# Unpack Debian's AArch64 Python and poolkit's dependencies into .cache/aarch64, for the tests under qemu.
# It needs a Debian machine, and changes nothing outside that folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)/.cache/aarch64
"$(dirname "$0")/unpack-arm64.sh" "$root" python3 libstdc++6

version=$(readlink "$root/usr/bin/python3")
python3 -m pip install -q --target "$root/site" --only-binary=:all: --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 \
    numpy llvmlite ml_dtypes platformdirs filelock
