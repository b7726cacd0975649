#!/bin/sh
# Installs containerd, runc and busybox into .tools/, and prints the folder of the programs:
#
#     PATH=$(tools/install-containerd.sh):$PATH
set -eu
. "$(dirname "$0")/common.sh"
prefix=$tools/containerd

# Debian 12's containerd has no NRI. Debian 13's runs on older systems, but its runc does not.
install_containerd() {
    mkdir -p "$prefix/bin"
    conda_forge "$prefix/conda" runc=1.4
    ln -s ../conda/bin/runc "$prefix/bin/runc"
    trixie "$prefix/debian" containerd,busybox-static
    for program in containerd containerd-shim-runc-v2 ctr busybox; do
        mv "$prefix/debian/usr/bin/$program" "$prefix/bin/"
    done
    rm -rf "$prefix/debian"
}

once "$prefix" install_containerd
need nsenter:util-linux mount:mount >&2
echo "$prefix/bin"
