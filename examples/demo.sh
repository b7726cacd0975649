#!/bin/sh
# A pod that fits a node by totals, why its kubelet would fail it, and where it belongs.
# Needs `numawise` on PATH, and no cluster.
set -eu
cd "$(dirname "$0")"

# Runs a command, and stops the demo unless it exits with the status given first.
run() {
    expected=$1
    shift
    printf '\n$ %s\n' "$*"
    status=0
    "$@" || status=$?
    [ "$status" -eq "$expected" ] || { echo "demo: exit status $status" >&2; exit 1; }
}

cat <<'END'
The pod "trainer" asks for 10 CPUs and 2 GPUs. By totals, both nodes have room:
gpu-a has 14 CPUs and 2 GPUs free, and gpu-b has 12 and 2. kube-scheduler sees only
those totals, and prefers the emptier gpu-a.

1. What would gpu-a's kubelet do with the pod?
END
run 1 numawise explain fleet/trainer.yaml fleet/gpu-a.yaml

printf '\n2. Where does numawise put it?\n'
run 0 numawise place fleet
