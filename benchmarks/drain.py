"""Runs `numawise can-drain` for the loss of each machine of Alibaba's trace, one at a time.

Exits with 1 if a run takes 30 s, or if a counting model of the kubelet disagrees with an answer.
"""

import sys
import tempfile
from collections import Counter
from copy import deepcopy
from pathlib import Path

from benchmarks.alibaba import cluster_objects, counting_nodes, read_trace, write_objects
from benchmarks.trace import timed_place
from benchmarks.usage import timed_answer
from tests.paths import OUTSIDE_DATA

TARGET_SECONDS = 30
_PERCENT_OF_PODS = {"full": 100, "near full": 89, "70% full": 62}
_OWNERS = [{"kind": "ReplicaSet", "name": "work", "controller": True}]
_ORDERS = "every", "tried", "some", "steered", "none-tried", "none"
_ROW = "{:<10}{:>6}{:>8}{:>7}" + "{:>7}" * 3 + "{:>9}{:>12}{:>7}{:>7}{:>8}{:>7}"


def filled(machines, pods):
    """Return the objects with the pods bound as `place` binds them, and the kubelets' models."""
    objects = cluster_objects(machines, pods)
    answer, *_ = timed_place(objects)
    kubelets = {node.name: node for node in counting_nodes(machines)}
    placed = (n for n, entry in enumerate(answer) if entry["node"])
    for number in sorted(placed, key=lambda n: answer[n]["order"]):
        node = objects["pods"][number]["spec"]["nodeName"] = answer[number]["node"]
        assert kubelets[node].admit(number, f"pod-{number}", pods[number])
    for pod in objects["pods"]:
        pod["metadata"]["ownerReferences"] = _OWNERS
    objects["reports"] = [node.node_resource_topology() for node in kubelets.values()]
    return objects, kubelets


def timed_losses(objects):
    with tempfile.TemporaryDirectory() as folder:
        write_objects(Path(folder), objects)
        answer, seconds, cpu_seconds = timed_answer("can-drain", folder)
    return answer["nodes"], seconds, cpu_seconds


def is_wrong(entry, kubelets, pods):
    """Each replacement must be admitted, and each stranded pod then fit on no other node."""
    after = dict(kubelets)
    del after[entry["name"]]
    for one in entry["placed"]:
        number = int(one["name"].removeprefix("pod-"))
        node = after[one["node"]] = deepcopy(after[one["node"]])
        if not node.admit(number, one["name"], pods[number]):
            return True
    stranded = {pods[int(one["name"].removeprefix("pod-"))] for one in entry["stranded"]}
    return any(node.zone_for(pod) is not None for pod in stranded for node in after.values())


def main() -> int:
    machines, trace = read_trace(OUTSIDE_DATA / "traces")
    supply, failed = sum(machine.gpus for machine in machines), False
    headers = "CLUSTER", "PODS", "GPUS", "FIT", *map(str.upper, _ORDERS), "WRONG", "WALL", "CPU"
    print(_ROW.format(*headers))
    for name, percent in _PERCENT_OF_PODS.items():
        pods = trace[: len(trace) * percent // 100]
        objects, kubelets = filled(machines, pods)
        bound = [
            p for p, one in zip(pods, objects["pods"], strict=True) if "nodeName" in one["spec"]
        ]
        entries, seconds, cpu_seconds = timed_losses(objects)
        assert len(entries) == len(machines)
        orders = Counter(entry["orders"] for entry in entries)
        wrong = sum(is_wrong(entry, kubelets, pods) for entry in entries)
        share, fit = f"{sum(p.gpus for p in bound) / supply:.1%}", sum(e["fits"] for e in entries)
        figures = len(bound), share, fit, *(orders[one] for one in _ORDERS), wrong
        print(_ROW.format(name, *figures, f"{seconds:.1f}s", f"{cpu_seconds:.1f}s"), flush=True)
        failed |= bool(wrong) or seconds >= TARGET_SECONDS
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
