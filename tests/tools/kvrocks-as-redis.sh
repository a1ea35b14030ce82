#!/bin/sh
# Starts the Kvrocks that KVROCKS names, from the arguments that the tests give to redis-server.
exec "$KVROCKS" --config "$@" --log-dir stdout
