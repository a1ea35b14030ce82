# Test targets share these flags, so that the workspace is built once for all of them.
EVERYTHING := --workspace --all-features --locked

# The programs of the tests' own build. `cargo run` would build their dependencies once more.
BUILD_PROGRAMS := cargo test $(EVERYTHING) --quiet --no-run --test api --test sabotage
PROGRAMS := "$${CARGO_TARGET_DIR:-target}/debug"

# Where `test-servers` installs each server, and its conda-forge package.
SERVERS_DIR := $(CURDIR)/target/servers
SERVERS := redis-6.2 redis-8 valkey
PACKAGE_redis-6.2 := redis-server=6.2
PACKAGE_redis-8 := redis-server=8
PACKAGE_valkey := valkey-server

.PHONY: api bench chaos defects demo fuzz interop lint lint-bench package quick server simulate
.PHONY: test test-on-kvrocks test-on-proxies test-servers upgrade walk

# Make's own "Leaving directory" must not follow the demo's last line.
MAKEFLAGS += --no-print-directory

## Runs the flash sale on a private server.
demo: server
	@cargo run --bin seckill

## Runs the unit tests, the simulation, the checks of layers, documentation and API, and the contract in
## memory and on one server.
quick: server
	cargo test $(EVERYTHING) --quiet --lib --test layers --test documentation --test api
	cargo test $(EVERYTHING) --quiet --test contract -- --test-threads 16 ::memory ::standalone

## Runs every test. Installs HAProxy if there is none.
test: server
	@PATH="$$PATH:/usr/sbin" command -v haproxy >/dev/null || tests/tools/install-package.sh haproxy haproxy haproxy
	tests/tools/test-in-lanes.sh $(EVERYTHING)

# The optimised build takes minutes. PROFILE=dev shares the other tests' build, and runs far more slowly.
SIMULATOR = cargo test --quiet --lib \
    $(if $(filter dev,$(PROFILE)),$(EVERYTHING),--locked --package lock-core --profile simulate)

## Simulates whole deployments, on RUNS seeds from SEED. See lock-core/src/simulation/README.md.
simulate:
	$(SIMULATOR) -- --ignored --nocapture simulation::seeds::many

## Simulates every order of events of the small CASES, with up to FAULTS faults.
walk:
	$(SIMULATOR) -- --ignored --nocapture simulation::walk::small_cases

## Plants each defect of tests/defects.patch in turn, and fails unless the simulation finds it.
defects:
	tests/tools/plant-defects.sh $(ONLY)

## Gives each parser RUNS damaged inputs, drawn from SEED.
fuzz: export PROPTEST_CASES = $(or $(RUNS),1000000)
fuzz: export PROPTEST_RNG_SEED = $(or $(SEED),0)
fuzz:
	$(SIMULATOR) ::fuzz::
	cargo test --quiet --lib --locked --package lock-macros ::fuzz::

REDISSON_VERSIONS := 3.52.0 4.8.0

## Runs each version of Redisson against the library. Needs a JDK (17 or newer) and Maven.
interop: server
	set -e; for version in $(REDISSON_VERSIONS); do \
	    mvn --batch-mode --quiet --file tests/peers/java compile -Dredisson.version=$$version; \
	    REDISSON_VERSION=$$version cargo test $(EVERYTHING) --test interop -- --test-threads 4; \
	done

# The release that today's code must stay compatible with. See docs/internals.md.
RELEASE := fbcacf3ede8423a685e416586f5370615f2f9cd1

## Checks that all of the released API is still there. `make test` includes this.
api:
	cargo test $(EVERYTHING) --test api

## Runs the released library and red-packet program beside today's. Needs the git history.
## ONLY=word picks tests by name.
upgrade: server
	tests/tools/build-release.sh $(RELEASE)
	cargo test $(EVERYTHING) --test upgrade --no-fail-fast -- --test-threads 4 $(ONLY)

## Packages the library, and builds and runs it as a user would.
package: server
	$(BUILD_PROGRAMS)
	$(PROGRAMS)/with-server tests/tools/check-packages.sh

## Runs the contract suite on Redis 6.2, Redis 8 and Valkey, on Kvrocks, and through proxies.
## Needs micromamba. DEPLOYMENTS="standalone cluster" leaves out the others on the first three.
test-servers: $(SERVERS:%=test-on-%) test-on-kvrocks test-on-proxies

test-on-kvrocks:
	@tests/tools/conda-install.sh "$(SERVERS_DIR)/kvrocks" kvrocks
	@"$(SERVERS_DIR)/kvrocks/bin/kvrocks" --version
	KVROCKS="$(SERVERS_DIR)/kvrocks/bin/kvrocks" REDIS_SERVER="$(CURDIR)/tests/tools/kvrocks-as-redis.sh" \
	    cargo test $(EVERYTHING) --test contract -- ::standalone

# The cases about placeholders measure wake-up notices, which twemproxy does not pass on.
test-on-proxies: server
	@PATH="$$PATH:/usr/sbin" command -v nutcracker || tests/tools/install-package.sh nutcracker nutcracker nutcracker
	cargo test $(EVERYTHING) --test contract -- --ignored ::strict_endpoint
	cargo test $(EVERYTHING) --test contract --test deployments --test lockctl -- \
	    --ignored twemproxy --skip placeholders::

test-on-%:
	@tests/tools/conda-install.sh "$(SERVERS_DIR)/$*" $(PACKAGE_$*)
	@"$(SERVERS_DIR)/$*/bin/redis-server" --version
	REDIS_SERVER="$(SERVERS_DIR)/$*/bin/redis-server" cargo test $(EVERYTHING) --test contract -- \
	    --skip ::memory $(DEPLOYMENTS:%=::%)

## Runs workers under faults on every deployment, and checks their history. For the options, set
## CHAOS=--help. A long run wants PROFILE=release.
chaos: server
ifdef PROFILE
	cargo run --locked --profile $(PROFILE) --bin chaos -- $(CHAOS)
else
	$(BUILD_PROGRAMS)
	$(PROGRAMS)/chaos $(CHAOS)
endif

## Checks formatting, and runs the linters and rustdoc with warnings denied.
lint:
	cargo fmt --all --check
	cargo clippy $(EVERYTHING) --all-targets -- -D warnings
	cargo clippy $(EVERYTHING) --test interop --test upgrade -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc $(EVERYTHING) --no-deps --lib
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	luacheck --quiet examples tests/chaos tests/fixtures tests/redis-model
	tests/tools/lint-lua.sh
	git apply --check tests/defects.patch

## Lints the benchmark and the peers. Needs Go, a JDK and Maven. javac's warnings are errors.
lint-bench:
	cd tests/bench && cargo fmt --check && cargo clippy --all-targets -- -D warnings
	cd tests/peers/go && ! gofmt -l . | grep . && go vet ./...
	cd tests/peers/java && mvn --batch-mode --quiet compile checkstyle:check

## Measures speed against other libraries. `make bench ARGS=--help` lists the flags.
bench: server
	@cargo build --release --manifest-path tests/bench/Cargo.toml
	@cargo run --release --manifest-path tests/bench/Cargo.toml -- $(ARGS)

## Installs a Redis or Valkey server if there is none.
server:
	@tests/tools/ensure-server.sh
