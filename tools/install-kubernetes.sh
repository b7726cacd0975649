#!/bin/sh
# Installs Kubernetes and etcd from conda-forge into .tools/, and prints the folder of the programs:
#
#     PATH=$(tools/install-kubernetes.sh 1.34.3):$PATH
set -eu
. "$(dirname "$0")/common.sh"

version=${1:-1.34.3}
version=${version#v}
if [ $# -gt 1 ] || ! echo "$version" | grep -Eqx '[0-9]+\.[0-9]+(\.[0-9]+)?'; then
    fail "expected one version, such as 1.34.3 or 1.33; got: $*"
fi
prefix=$tools/kubernetes-$version

once "$prefix" conda_forge "$prefix" \
    "kubernetes-node=$version" "kubernetes-server=$version" "kubernetes-client=$version" etcd
need ip:iproute2 unshare:util-linux mount:mount openssl:openssl >&2 # what the sandbox runs
echo "$prefix/bin"
