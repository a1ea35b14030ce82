#!/bin/sh
# Installs one package with the system's package manager. Fails if it can't.
# Usage: install-package.sh APT_NAME DNF_NAME BREW_NAME
set -eu

has() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    else
        echo "Running: sudo $*"
        sudo "$@"
    fi
}

if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
elif has dnf; then
    as_root dnf install -y "$2"
elif has brew; then
    brew install "$3"
else
    echo "Found none of apt-get, dnf and brew." >&2
    exit 1
fi
