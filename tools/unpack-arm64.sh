#!/usr/bin/env bash
# Usage: unpack-arm64.sh FOLDER PACKAGE...
# Unpack Debian's arm64 packages, with what they depend on, as a root for qemu-aarch64. They come from this
# machine's release, or from the one that RELEASE names. Nothing outside the folder changes.
set -euo pipefail
root=$1
rm -rf "$root"
mkdir -p "$root"/apt/{lists,archives}/partial
touch "$root/apt/status"

apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
     -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt"
     -o Debug::NoLocking=1)
if [ -n "${RELEASE:-}" ]; then
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | sed -n '\|/debian/$|p' | tail -n1)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $RELEASE main" >"$root/apt/sources.list"
    apt+=(-o Dir::Etc::SourceList="$root/apt/sources.list" -o Dir::Etc::SourceParts=-)
fi
"${apt[@]}" update
"${apt[@]}" install -y --download-only --no-install-recommends "${@:2}"
for package in "$root"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
