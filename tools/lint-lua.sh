#!/usr/bin/env bash
# Runs luacheck on each script as Redis gets it: the files that scripts/lib.rs joins, in that order.
set -euo pipefail
cd "$(dirname "$0")/../scripts"

awk -F'"' '/include_str!/ { printf "%s ", $2 } /^\);/ { print "" }' lib.rs | while read -ra parts; do
    cat "${parts[@]}" | luacheck --quiet --config ../.luacheckrc --filename "${parts[-1]}" -
done
