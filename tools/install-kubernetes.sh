#!/bin/sh
# Installs Kubernetes and etcd from conda-forge into .tools/, and prints the folder of the programs:
#
#     PATH=$(tools/install-kubernetes.sh 1.34.3):$PATH
set -eu

fail() {
    echo "install-kubernetes: $*" >&2
    exit 2
}

version=${1:-1.34.3}
version=${version#v}
if [ $# -gt 1 ] || ! echo "$version" | grep -Eqx '[0-9]+\.[0-9]+(\.[0-9]+)?'; then
    fail "expected one version, such as 1.34.3 or 1.33; got: $*"
fi
prefix=$(cd "$(dirname "$0")/.." && pwd)/.tools/kubernetes-$version

install_kubernetes() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "need micromamba, mamba or conda on PATH, to install from conda-forge"
    rm -rf "$prefix" # what an interrupted run left
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "kubernetes-node=$version" "kubernetes-server=$version" "kubernetes-client=$version" etcd ||
        fail "could not install Kubernetes $version; '$conda search -c conda-forge kubernetes-node' lists the versions"
    touch "$prefix/.complete"
}

# What the rig's sandbox runs, as PROGRAM:DEBIAN_PACKAGE.
install_system_programs() {
    missing=
    for pair in ip:iproute2 unshare:util-linux mount:mount openssl:openssl; do
        command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
    done
    [ -n "$missing" ] || return 0
    command -v apt-get >/dev/null || fail "install these with your package manager:$missing"
    sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    # shellcheck disable=SC2086 # $missing is a list
    { $sudo apt-get update -qq && $sudo apt-get install -y -qq $missing; } ||
        fail "could not install:$missing"
}

[ -e "$prefix/.complete" ] || install_kubernetes >&2
install_system_programs >&2
echo "$prefix/bin"
