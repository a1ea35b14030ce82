#!/usr/bin/env bash
# Runs what `cargo test ARGUMENTS` would, but several test programs at a time, since they mostly
# sleep. Prints each one's output whole, and fails if any fails. LANES says how many at a time.
#
# Every lane is a `cargo test` that has this script as its runner. The first lane to come to a
# program claims and runs it, and the others pass it by.
set -euo pipefail

# Prints the output of a command in one piece, under a title.
report() {
    local title=$1 log status=0
    shift
    log=$(mktemp "$CLAIMS/log.XXXXXX")
    SECONDS=0
    "$@" >"$log" 2>&1 || status=$?
    until mkdir "$CLAIMS/printing" 2>/dev/null; do sleep 0.1; done
    echo "--- $title ($SECONDS s)"
    cat "$log"
    rmdir "$CLAIMS/printing"
    ((status == 0)) || echo "FAILED: $title" >>"$CLAIMS/failures"
    return "$status"
}

if [[ $1 == --claim ]]; then
    shift
    program=$(basename "$1")
    mkdir "$CLAIMS/$program" 2>/dev/null || exit 0
    # What only computes must not take the CPU from tests that hold leases.
    [[ ! $program =~ ^(ui|layers|lock_core|lock_macros)- ]] || set -- nice -n 19 "$@"
    report "$CARGO_PKG_NAME: ${program%-*}" "$@"
    exit
fi

cargo test --no-run "$@"

SECONDS=0
CLAIMS=$(mktemp -d)
export CLAIMS
trap 'rm -rf "$CLAIMS"' EXIT
runner="target.'cfg(all())'.runner = ['$(cd "$(dirname "$0")" && pwd)/${0##*/}', '--claim']"

# With job control each lane is a process group, so that an interrupt can end all of it.
set -m
lanes=()
trap 'kill -- "${lanes[@]/#/-}" 2>/dev/null; exit 130' INT TERM
for _ in $(seq "${LANES:-2}"); do
    cargo test --quiet --no-fail-fast --tests --config "$runner" "$@" </dev/null &
    lanes+=($!)
done
report doctests nice -n 19 cargo test --quiet --no-fail-fast --doc "$@" </dev/null &
lanes+=($!)
set +m

status=0
for lane in "${lanes[@]}"; do
    wait "$lane" || status=1
done
[[ ! -e $CLAIMS/failures ]] || cat "$CLAIMS/failures"
echo "The tests ran for $SECONDS s."
exit "$status"
