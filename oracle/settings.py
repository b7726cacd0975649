"""Record what a real kubelet makes of its configuration file, drop-in folder and flags."""

import argparse
import json
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from oracle import sandbox
from oracle.cluster import Cluster, Json, wait_for
from oracle.machine import MACHINES, unpack
from oracle.node import KubeletExited, Node, kubelet_version, start_node
from oracle.samples import CHECKPOINTS

INPUTS = ("name", "files", "flags")
# What node.PLUMBING does, as flags, so that the files are the case's alone.
PLUMBING = """
--container-runtime-endpoint=unix:///run/cri.sock --cgroups-per-qos=false --healthz-port=0
--enforce-node-allocatable= --fail-cgroupv1=false --local-storage-capacity-isolation=false
--make-iptables-util-chains=false --resolv-conf= --kubeconfig=/etc/kubeconfig
--tls-cert-file=/etc/tls.crt --tls-private-key-file=/etc/tls.key --anonymous-auth
--authentication-token-webhook=false --authorization-mode=AlwaysAllow --read-only-port=0
"""
EMPTY = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
WORDS = ("Manager", "eserved", "evictionHard", "mergeDefault", "maxPods", "podsPer", "featureGates")


def _launch(node: Node, case: Json) -> None:
    shutil.rmtree(node.root / "case", ignore_errors=True)
    for name in CHECKPOINTS:
        (node.state_dir / name).unlink(missing_ok=True)
    for name, text in case["files"].items():
        file = node.root / "case" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    node.port += 1  # the last kubelet may still hold its own
    own = [f"--port={node.port}", f"--hostname-override={node.name}"]
    flags = [*PLUMBING.split(), *own, f"--node-ip={sandbox.NODE_IP}", *case["flags"]]
    with (node.root / "kubelet.log").open("w") as log:
        command = sandbox.kubelet_command(node.root, node.machine, flags)
        node.process = subprocess.Popen(command, stdout=log, stderr=log)


def _settings(node: Node) -> Json | None:
    node.check_alive()
    with suppress(OSError):
        found = json.loads(node.get("/configz"))["kubeletconfig"]
        kept = ("syncFrequency", *WORDS)
        return {key: value for key, value in found.items() if any(word in key for word in kept)}
    return None


def _cause(exited: KubeletExited) -> str:
    return str(exited).rpartition("err=<")[2].strip()


def record(node: Node, case: Json) -> Json:
    node.stop()
    _launch(node, case)
    try:
        found = {"configz": {"kubeletconfig": wait_for("/configz", lambda: _settings(node))}}
    except KubeletExited as exited:
        found = {"configz": None, "kubeletMessage": _cause(exited)}
    print(case["name"], json.dumps(found), flush=True)
    return {key: case[key] for key in INPUTS} | {"kubeletVersion": kubelet_version()} | found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help=f"a list of {', '.join(INPUTS)}")
    parser.add_argument("--out", type=Path, help="file to write the outcomes to")
    options = parser.parse_args()
    old = json.loads(options.cases.read_text())
    sandbox.isolate()
    with sandbox.scratch_space() as scratch, Cluster(scratch) as cluster:
        machine = unpack(MACHINES / "small-2s.tar.gz", scratch)
        with start_node(cluster, scratch, machine, EMPTY, []) as node:
            new = [record(node, case) for case in old]
    if options.out:
        options.out.write_text("[\n" + ",\n".join(f" {json.dumps(case)}" for case in new) + "\n]\n")
    pairs = zip(old, new, strict=True)
    changed = [a["name"] for a, b in pairs if a.get("configz", b["configz"]) != b["configz"]]
    for name in changed:
        print(f"FAILED {name}: the outcome has changed")
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
