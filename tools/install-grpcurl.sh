#!/bin/sh
# Installs grpcurl from conda-forge into .tools/, and prints the folder of the program.
set -eu
. "$(dirname "$0")/common.sh"
prefix=$tools/grpcurl

install_grpcurl() {
    rm -rf "$prefix" # what an interrupted run left
    conda_forge "$prefix" grpcurl || fail "could not install grpcurl"
    touch "$prefix/.complete"
}

[ -e "$prefix/.complete" ] || install_grpcurl >&2
echo "$prefix/bin"
