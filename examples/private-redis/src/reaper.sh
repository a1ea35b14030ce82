#!/bin/sh
# Waits until standard input closes, which it does however the parent ends.
# Then removes the directory $1 and kills its own process group, where the server runs.
trap '' HUP INT TERM
read -r _
rm -rf -- "$1"
kill -s KILL 0
