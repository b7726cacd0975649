#!/bin/sh
# Writes to standard output a tar.gz of a node's topology and its kubelet's state. Run as root.
# The kubelet's --root-dir is the argument, or else where its podresources socket is open.
# ROOT is where the node's files are, if not at /. Only the files named here are read.
# Files in /sys and /proc lie about their size, so they are copied with cat before tar sees them.
set -u
cd "${ROOT:-/}" || exit
out=$(mktemp -d) || exit
trap 'rm -rf "$out"' EXIT
copy() {
    for file; do
        [ -f "$file" ] || continue
        [ -d "$out/${file%/*}" ] || mkdir -p "$out/${file%/*}"
        cat "$file" 2>/dev/null >"$out/$file"
    done
}
first_line() { line=; [ -f "$1" ] && read -r line <"$1"; }

usual=var/lib/kubelet devices=device-plugins/kubelet_internal_checkpoint
open=$(sed -n 's|.* \(/.*\)/pod-resources/[^/]*$|\1|p' proc/net/unix 2>/dev/null | sort -u)
for kubelet in "./${1:-$open}" "./${1:-$usual}" "./${1:-var/lib/k0s/kubelet}"; do
    [ -f "$kubelet/cpu_manager_state" ] && break
done
# The copy has them in the usual place. --root-dir does not move the devices' file, so that is last.
mkdir -p "$out/$usual/device-plugins" "$out/proc" "$out/var/log/containers"
for name in cpu_manager_state memory_manager_state; do
    [ -f "$kubelet/$name" ] && cat "$kubelet/$name" >"$out/$usual/$name"
done
[ -s "$out/$usual/cpu_manager_state" ] ||
    echo "cpu_manager_state cannot be read: run as root, and give the kubelet's --root-dir" >&2
# AllocResp has the environment that a device plugin gives a container, which may hold anything.
for file in "$kubelet/$devices" "$usual/$devices"; do
    [ -f "$file" ] && sed 's/"AllocResp":"[^"]*"/"AllocResp":""/g' "$file" >"$out/$usual/$devices"
done
# Only podresources says where the free devices are. These gRPC requests are empty.
for call in list:List allocatable:GetAllocatableResources; do
    printf '\0\0\0\0\0' | curl --silent --max-time 10 --retry 2 --http2-prior-knowledge \
        --noproxy '*' --unix-socket "$kubelet/pod-resources/kubelet.sock" --data-binary @- \
        --header 'content-type: application/grpc' --header 'te: trailers' --output "$out/reply" \
        "http://localhost/v1.PodResourcesLister/${call#*:}" 2>/dev/null &&
        [ -s "$out/reply" ] && base64 "$out/reply" >"$out/$usual/podresources-${call%:*}.base64"
    rm -f "$out/reply"
done

cpu=sys/devices/system/cpu node=sys/devices/system/node
copy $cpu/online $cpu/isolated $cpu/nohz_full $cpu/cpu*/topology/core_id \
    $cpu/cpu*/topology/physical_package_id $node/node*/cpu[lm]* $node/node*/meminfo \
    $node/node*/distance $node/node*/hugepages/*/nr_hugepages \
    sys/kernel/mm/hugepages/*/nr_hugepages proc/meminfo proc/cmdline \
    proc/irq/*/*_affinity_list proc/sys/kernel/hostname var/lib/numawise/allocations.json
for cache in $cpu/cpu*/cache/index*; do
    first_line "$cache/level"
    [ "$line" = 3 ] && copy "$cache/level" "$cache/id" "$cache/shared_cpu_list"
done
for device in sys/bus/pci/devices/*; do
    first_line "$device/class"
    case $line in 0x02* | 0x03* | 0x0c06* | 0x12*)
        copy "$device/class" "$device/vendor" "$device/device" "$device/numa_node"
        [ -e "$device/physfn" ] && : >"$out/$device/physfn"
    esac
done
[ -f proc/interrupts ] && awk '{ print $1, $NF }' proc/interrupts >"$out/proc/interrupts"
for log in var/log/containers/*.log; do [ "$log" = "${log%\*.log}" ] && : >"$out/$log"; done

cgroups=sys/fs/cgroup
[ -d $cgroups/cpuset ] && cgroups=$cgroups/cpuset
find "$cgroups/" -type d -path '*kubepods*' 2>/dev/null | while read -r folder; do
    copy "$folder"/cpuset.*cpus* "$folder"/cpuset.*mems* "$folder/cgroup.procs"
    [ -f "$out/$folder/cgroup.procs" ] || continue
    while read -r pid; do
        copy "proc/$pid/comm"
        [ -d "$out/proc/$pid" ] &&
            grep -sE ' (anon=|huge |file=/(dev/zero|SYSV|dev/shm/|memfd:))' "proc/$pid/numa_maps" \
                >"$out/proc/$pid/numa_maps"
    done <"$out/$folder/cgroup.procs"
done
tar -C "$out" -czf - .
