#!/bin/sh
# Writes to standard output a tar.gz of the files that `numawise audit --host` reads. Run as root.
# Files in /sys and /proc lie about their size, so they are copied with cat before tar sees them.
set -u
out=$(mktemp -d) || exit
trap 'rm -rf "$out"' EXIT
copy() {
    for file; do
        [ -f "$file" ] || continue
        [ -d "$out${file%/*}" ] || mkdir -p "$out${file%/*}"
        cat "$file" 2>/dev/null >"$out$file"
    done
}
cpu=/sys/devices/system/cpu node=/sys/devices/system/node kubelet=/var/lib/kubelet
copy $cpu/online $cpu/isolated $cpu/nohz_full $cpu/cpu*/topology/core_id \
    $cpu/cpu*/topology/physical_package_id $node/node*/cpulist $node/node*/meminfo \
    $node/node*/distance $node/node*/hugepages/*/nr_hugepages \
    /proc/meminfo /proc/cmdline /proc/irq/*/*_affinity_list /proc/sys/kernel/hostname \
    $kubelet/*_manager_state $kubelet/device-plugins/kubelet_internal_checkpoint \
    /var/lib/numawise/allocations.json
awk '{ print $1, $NF }' /proc/interrupts >"$out/proc/interrupts"
mkdir -p "$out/var/log/containers"
for log in /var/log/containers/*.log; do : >"$out$log"; done

cgroups=/sys/fs/cgroup
[ -d $cgroups/cpuset ] && cgroups=$cgroups/cpuset
find "$cgroups/" -type d -path '*kubepods*' | while read -r folder; do
    copy "$folder"/cpuset.*cpus* "$folder"/cpuset.*mems* "$folder/cgroup.procs"
    while read -r pid; do
        copy "/proc/$pid/comm"
        [ -d "$out/proc/$pid" ] &&
            grep -sE ' (anon=|huge )' "/proc/$pid/numa_maps" >"$out/proc/$pid/numa_maps"
    done <"$out$folder/cgroup.procs"
done
tar -C "$out" -czf - .
