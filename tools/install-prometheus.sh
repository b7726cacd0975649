#!/bin/sh
# Installs Prometheus from conda-forge and promtool from Debian into .tools/, and prints their folder.
set -eu
. "$(dirname "$0")/common.sh"
prefix=$tools/prometheus

install_prometheus() {
    conda_forge "$prefix" prometheus
    trixie "$prefix/debian" promtool # conda-forge's package lacks it
    mv "$prefix/debian/usr/bin/promtool" "$prefix/bin/"
    rm -rf "$prefix/debian"
    "$prefix/bin/promtool" --version || fail "promtool does not run here"
}

once "$prefix" install_prometheus
echo "$prefix/bin"
