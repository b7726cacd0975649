#!/bin/sh
# Installs redis-server from conda-forge into .tools/, and prints the folder of the program.
set -eu
. "$(dirname "$0")/common.sh"
prefix=$tools/redis

install_redis() {
    rm -rf "$prefix" # what an interrupted run left
    conda_forge "$prefix" redis-server || fail "could not install redis-server"
    touch "$prefix/.complete"
}

[ -e "$prefix/.complete" ] || install_redis >&2
echo "$prefix/bin"
