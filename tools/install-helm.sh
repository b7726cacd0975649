#!/bin/sh
# Installs helm from conda-forge into .tools/, and prints the folder of the program.
set -eu
. "$(dirname "$0")/common.sh"
prefix=$tools/helm

install_helm() {
    rm -rf "$prefix" # what an interrupted run left
    conda_forge "$prefix" kubernetes-helm || fail "could not install helm"
    touch "$prefix/.complete"
}

[ -e "$prefix/.complete" ] || install_helm >&2
echo "$prefix/bin"
