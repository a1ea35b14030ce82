#!/usr/bin/env bash
# Lints the lock scripts, and checks that each file's "Uses" lines are true.
set -euo pipefail
cd "$(dirname "$0")/../../scripts"

fail() {
    echo "error: $*" >&2
    exit 1
}

# Prints "FILE NAME" for each name in the "Uses" lines of $1.
uses() {
    sed -nE 's/^-- (Uses)? +([a-z_/]+\.lua): /\2 /p' "$1" | awk '{ for (i = 2; i <= NF; i++) print $1, $i }'
}

shopt -s globstar
exported=()
for file in **/*.lua; do
    grep -qF "\"$file\"" lib.rs || fail "lib.rs does not list $file"
    names=()
    while read -r source name; do
        grep -qE "^local (function |(\w+, )*)$name\b" "$source" || fail "$file: $source does not define $name"
        grep -qE "^([^-].*)?\b$name\b" "$file" || fail "$file does not use $name"
        names+=("$name")
    done < <(uses "$file")
    # Alone, a file sees whatever it takes from the others as a global.
    report=$(luacheck --config ../.luacheckrc "$file" --only 11 --globals "${names[@]}") || fail "$report"
    exported+=("${names[@]}")
done

# Each script as Redis gets it. It may leave unused what another script uses.
awk '/^ +"/ { gsub(/"/, ""); printf "%s", $0 } /^};/ { print "" }' lib.rs | while read -ra parts; do
    cat "${parts[@]}" |
        luacheck --quiet --config ../.luacheckrc --filename "${parts[-1]}" - --ignore "${exported[@]/#/211/}"
done
