#!/bin/sh
# Installs QEMU, puts the NUMA guest's kernel, systemd and crun in .tools/, and prints their folder.
set -eu
. "$(dirname "$0")/common.sh"
prefix=$tools/guest
# For the shared folders, the network and containers' root file systems, each after what it needs.
modules="netfs 9pnet 9pnet_virtio 9p failover net_failover virtio_net overlay"

install_kernel() {
    mkdir -p "$prefix/modules"
    trixie "$prefix/debian" linux-image-amd64
    mv "$prefix"/debian/boot/vmlinuz-* "$prefix/vmlinuz"
    order=10
    for name in $modules; do
        order=$((order + 1))
        xz -dc "$(find "$prefix/debian" -name "$name.ko.xz")" >"$prefix/modules/$order-$name.ko"
    done
    rm -rf "$prefix/debian"
}

[ "$(uname -m)" = x86_64 ] || fail "the guest runs this machine's programs, and is x86-64"
need qemu-system-x86_64:qemu-system-x86 xz:xz-utils >&2
once "$prefix" install_kernel
# They need Debian 13's libraries, and run only in the guest. conda-forge's crun lacks systemd support.
once "$prefix/system" trixie "$prefix/system" systemd,dbus-daemon,crun
echo "$prefix"
