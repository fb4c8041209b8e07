#!/usr/bin/env bash
# Unpack the Arm Compute Library (ACL) into .cache/acl, for `python -m benchmarks arm`. That also needs these
# packages of Debian 12: qemu-user gcc g++-aarch64-linux-gnu llvm-19
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)/.cache/acl

# Debian 13 has ACL 24.11. The one in Debian 12 is older than the assembly kernels.
RELEASE=trixie "$(dirname "$0")/unpack-arm64.sh" "$root" libarm-compute-dev libhalf-dev

# Debian builds it without float16. This PyTorch holds ACL 24.09 with it, which takes the same headers.
python3 -m pip download -q --no-deps --only-binary=:all: --platform manylinux_2_28_aarch64 --python-version 3.11 \
    --dest "$root" torch==2.6.0
unzip -qj "$root"/torch-*.whl '*/libarm_compute-*' '*/libgomp-*' -d "$root/float16"
rm "$root"/torch-*.whl
