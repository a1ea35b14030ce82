#!/usr/bin/env bash
# Builds a released commit beside today's code, as the programs `released-*` in Cargo's usual
# folder, and checks that the snapshot of the API is true of that commit.
# Usage: build-release.sh COMMIT
set -euo pipefail
cd "$(dirname "$0")/../.."
commit=$1

mkdir -p "${CARGO_TARGET_DIR:-target}"
CARGO_TARGET_DIR=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
export CARGO_TARGET_DIR
workspace=$CARGO_TARGET_DIR/released

require_commit() {
    git cat-file -e "$commit^{commit}" 2>/dev/null && return
    cat >&2 <<END
error: the rolling-upgrade test builds the released commit $commit,
which is not in this copy's git history.
In a shallow clone, run \`git fetch --unshallow\`. A source archive has no history: use a clone.
END
    exit 1
}

unpack_release() {
    # Written last, so that an interrupted unpacking is done again.
    local stamp=$workspace/source/unpacked-$commit
    [[ -e $stamp ]] && return
    rm -rf "$workspace/source"
    mkdir -p "$workspace/source"
    # With the commit's own file times, Cargo would take another baseline's build for this one's.
    git archive "$commit" | tar -xm -C "$workspace/source"
    # One lock file cannot hold two local crates of the same name and version.
    git show "$commit:Cargo.toml" |
        sed -E '/^version = |path = /s/(version = "=?[0-9.]+)"/\1-released"/' >"$workspace/source/Cargo.toml"
    touch "$stamp"
}

# Today's workspace with one more member. Today's crates are not built here, but with them Cargo
# chooses the same versions and features as for the other tests, and reuses those dependencies.
lay_out_workspace() {
    local folder
    for folder in */; do
        [[ $folder == target/ ]] || ln -sfn "$PWD/$folder" "$workspace/${folder%/}"
    done
    mkdir -p "$workspace/released"
    cp tests/compatibility/released.toml "$workspace/released/Cargo.toml"
    cp Cargo.lock "$workspace/"
    sed -e 's/^members = \[/&"released",/' -e 's/^exclude = \[/&"source",/' Cargo.toml >"$workspace/Cargo.toml"
}

require_commit
unpack_release
lay_out_workspace
# `cargo test` builds the programs of the package that it tests.
cargo test --manifest-path "$workspace/Cargo.toml" --workspace --all-features --test released-api
