#!/usr/bin/env bash
# Checks the library as its users get it, uncommitted changes included. Needs Cargo 1.90 or newer.
# `make package` runs this, with the URL of a private server in REDIS_URL.
set -euo pipefail
cd "$(dirname "$0")/../.."
: "${REDIS_URL:?run this through make package}"

crates=(lock-duration lock-scripts lock-macros lock-core)
features=(tls metrics cli)
unwanted_by_default='rustls|ring|aws-lc|native-tls|openssl|clap|indicatif|axum|hyper|tower|http|reqwest|metrics'

# The workspace builds its dependencies without debug information too, so they are shared with it.
CARGO_TARGET_DIR=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
export CARGO_TARGET_DIR CARGO_PROFILE_DEV_DEBUG=false CARGO_INCREMENTAL=0

outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
version=$(cargo pkgid --package lock-core)
version=${version##*[#@]}

fail() {
    echo "error: $*" >&2
    exit 1
}

step() {
    echo "--- $* (at $SECONDS s)"
    "$@"
}

extract_readme_example() {
    local url='"redis://127.0.0.1/"' from_environment='std::env::var("REDIS_URL").unwrap().as_str()' example
    example=$(awk '/^```rust/ { inside = 1; next } inside && /^```/ { exit } inside' README.md)
    [[ $example == *"$url"* ]] || fail "the first Rust block of README.md does not connect to $url"
    echo "${example//"$url"/$from_environment}" >"$outside/main.rs"
}

check_default_dependencies() {
    local tree
    tree=$(cargo tree --locked --package lock-core --edges no-dev --prefix none)
    if grep -E "^([a-z0-9]+-)*($unwanted_by_default)[-_ ]" <<<"$tree"; then
        fail "the default build of lock-core depends on the crates above"
    fi
}

package_and_unpack() {
    local crate file readme
    # The next step builds them.
    cargo package --quiet --locked --allow-dirty --no-verify "${crates[@]/#/--package=}"
    for crate in "${crates[@]}"; do
        tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate" -C "$outside"
        readme=README.md
        [[ $crate != lock-scripts ]] || readme=scripts/README.md
        for file in "$readme" LICENSE-APACHE LICENSE-MIT; do
            cmp "$file" "$outside/$crate-$version/${file##*/}"
        done
    done
}

# Usage: run_example NAME <REST_OF_THE_MANIFEST
run_example() {
    local crate=$outside/$1
    mkdir -p "$crate/src"
    cp "$outside/main.rs" "$crate/src/"
    # The versions that were tested, and are built already.
    cp Cargo.lock "$crate/"
    {
        printf '[package]\nname = "%s"\nedition = "2024"\n[dependencies]\n' "$1"
        echo 'tokio = { version = "1", features = ["macros", "rt-multi-thread"] }'
        cat
    } >"$crate/Cargo.toml"
    (cd "$crate" && cargo run --quiet)
}

run_example_from_packages() {
    local crate
    {
        printf 'lock-core = "%s"\n[patch.crates-io]\n' "$version"
        for crate in "${crates[@]}"; do
            echo "$crate = { path = \"../$crate-$version\" }"
        done
    } | run_example from-packages
}

# No server is dialled.
run_example_without_tls() {
    local scheme output
    for scheme in rediss rediss+cluster rediss+sentinel; do
        if output=$(REDIS_URL=$scheme://127.0.0.1:1/ "$CARGO_TARGET_DIR/debug/from-packages" 2>&1) ||
            [[ $output != *Invalid*"\`tls\` feature"* ]]; then
            fail "$scheme:// does not ask for the tls feature: $output"
        fi
    done
}

run_example_from_git() {
    local repository=$outside/repository.git
    local git=(git --git-dir="$repository" --work-tree=. -c user.name=check -c user.email=)
    git init --quiet --bare "$repository"
    "${git[@]}" add --all
    "${git[@]}" commit --quiet --no-gpg-sign --no-verify --message "The working tree"
    echo "lock-core = { git = \"file://$repository\" }" | run_example from-git
}

# rustls would panic here. No server is dialled.
run_example_without_a_tls_provider() {
    local output dependency="lock-core = { path = \"$PWD/lock-core\", features = [\"tls-no-provider\"] }"
    if output=$(REDIS_URL=${REDIS_URL/redis/rediss} run_example no-provider <<<"$dependency" 2>&1) ||
        [[ $output != *"needs a rustls crypto provider"* ]]; then
        fail "tls-no-provider does not ask for a provider: $output"
    fi
}

check_feature_alone() {
    cargo check --quiet --locked --package lock-core --features "$1"
}

step extract_readme_example
step check_default_dependencies
step package_and_unpack
step run_example_from_packages
step run_example_without_tls
step run_example_from_git
step run_example_without_a_tls_provider
for feature in "${features[@]}"; do
    step check_feature_alone "$feature"
done
echo "--- the packages passed in $SECONDS s"
