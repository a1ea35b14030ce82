#!/bin/sh
# Makes sure that the examples and tests have a Redis or Valkey program to start.
set -eu
exec >&2

has_server() { command -v redis-server >/dev/null || command -v valkey-server >/dev/null; }

if [ -n "${REDIS_SERVER:-}" ] || has_server; then
    exit 0
fi

echo "Neither redis-server nor valkey-server is on PATH. Installing one."
if "$(dirname "$0")/install-package.sh" redis-server valkey redis && has_server; then
    exit 0
fi

cat <<'END'
Could not install a server. Run one of these, then try again:
    sudo apt-get install redis-server    # Debian, Ubuntu
    sudo dnf install valkey              # Fedora, RHEL (older releases: redis)
    brew install redis                   # macOS
Or set REDIS_SERVER to the path of a redis-server or valkey-server program.
END
exit 1
