#!/bin/sh
# Installs a conda-forge package in a directory of its own, unless that was done before.
# Usage: conda-install.sh DIRECTORY PACKAGE
set -eu
exec >&2
directory=$1
package=$2

# Written last, so that an interrupted installation is done again.
stamp="$directory/installed-$package"
if [ -e "$stamp" ]; then
    exit 0
fi

if ! command -v micromamba >/dev/null; then
    echo "Installing $package needs micromamba on PATH."
    echo "See https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    exit 1
fi

echo "Installing $package in $directory"
micromamba create --yes --quiet --prefix "$directory" --override-channels --channel conda-forge "$package"
touch "$stamp"
