"""Runs `numawise place` on Alibaba's trace with its GPUs as DRA devices, and checks each answer.

Exits with 1 if a placement is wrong, or if a run misses the target: 99% of the GPUs
allocated to aligned pods, in at most twice the time that they take as a device plugin's.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.alibaba import GPU, cluster_objects, counting_nodes, read_trace
from benchmarks.replay import narrow
from benchmarks.trace import timed_place
from numawise.model.dra import SLOT
from tests import dra_files
from tests.e2e.counting import CountingNode, Size
from tests.paths import OUTSIDE_DATA

Objects = dict[str, list[Any]]
_ROW = "{:<20}{:>8}{:>7}{:>9}{:>9}{:>8}{:>7}{:>7}"
_HEADERS = "GPUS_AS PLACED WRONG GPUS ALIGNED WALL CPU RATIO"
_LEAST_SHARE, _MOST_RATIO = 0.99, 2


class Checked(NamedTuple):
    placed: int
    wrong: int
    """Pods that the kubelet would refuse, with the wrong devices, or wrongly called aligned."""
    gpus: int
    aligned: int
    """The GPUs of the pods that have all of theirs on the NUMA node of their CPUs."""


def _halves(machine: Size) -> tuple[int, int]:
    return (machine.gpus + 1) // 2, machine.gpus // 2


def _plain(sizes: list[Size]) -> list[Size]:
    return [size._replace(gpus=0) for size in sizes]


def _with_claims(objects: Objects, machines: list[Size], pods: list[Size]) -> Objects:
    claiming = [
        dra_files.claiming(document, f"gpus-{pod.gpus}") if pod.gpus else document
        for document, pod in zip(objects["pods"], pods, strict=True)
    ]
    counts = sorted({pod.gpus for pod in pods} - {0})
    dra = [dra_files.template(f"gpus-{n}", dra_files.request("gpu", n)) for n in counts]
    for node in counting_nodes(machines):
        dra += dra_files.slices(node.name, _halves(node.size), ())
    return objects | {"pods": claiming, "dra": [dra_files.device_class(), *dra]}


def with_slots(machines: list[Size], pods: list[Size]) -> Objects:
    text = json.dumps(cluster_objects(machines, pods)).replace(GPU, SLOT)
    return _with_claims(json.loads(text), machines, pods)


def without_slots(machines: list[Size], pods: list[Size]) -> Objects:
    return _with_claims(cluster_objects(_plain(machines), _plain(pods)), machines, pods)


def managed(machines: list[Size], pods: list[Size]) -> Objects:
    objects = without_slots(machines, pods)
    reports = [node.node_topology() for node in counting_nodes(_plain(machines))]
    for report in reports:
        report["spec"] |= {"revision": 2, "managed": True}
        report["spec"]["kubelet"] |= {"cpuPolicy": "none", "topologyPolicy": "none"}
        sizes = ((n["id"], {"memory": n["memory"]}) for n in report["spec"]["machine"]["numaNodes"])
        report["status"]["memory"] = [
            {"numa": numa, "group": str(numa), "allocatable": size, "free": size}
            for numa, size in sizes
        ]
    return objects | {"reports": reports}


SETUPS: dict[str, Callable[[list[Size], list[Size]], Objects]] = {
    "device-plugin": cluster_objects,
    "dra-slots": with_slots,
    "dra-no-slots": without_slots,
    "dra-managed": managed,
    "dra-managed-narrow": managed,
}


def check(setup: str, machines: list[Size], pods: list[Size], answer: list[Any]) -> Checked:
    """Replay the answer by plain counting. A managed node pins where the answer says."""
    counted = setup in ("device-plugin", "dra-slots")
    kubelets = {
        node.name: node for node in counting_nodes(machines if counted else _plain(machines))
    }
    sizes = {node.name: node.size for node in counting_nodes(machines)}
    placed = [pair for pair in zip(answer, pods, strict=True) if pair[0]["node"]]
    taken: set[tuple[str, int]] = set()
    wrong = gpus = aligned = 0
    for entry, pod in sorted(placed, key=lambda pair: pair[0]["order"]):
        node, asked = entry["node"], pod if counted else pod._replace(gpus=0)
        if (zones := _admit(kubelets[node], entry, asked, SETUPS[setup] is managed)) is None:
            wrong += 1
            continue
        beside = True
        if setup != "device-plugin":
            devices = [one for claim in entry["claims"] for one in claim["devices"]]
            own = {(one["pool"], int(one["device"].removeprefix("gpu-"))) for one in devices}
            free = {(node, number) for number in range(sizes[node].gpus)} - taken
            beside = {int(number >= _halves(sizes[node])[0]) for _, number in own} <= zones
            taken |= own
            wrong += len(own & free) != pod.gpus or bool(entry["aligned"] and not beside)
        gpus += pod.gpus
        aligned += pod.gpus * (beside and len(zones) == 1)
    return Checked(len(placed), wrong, gpus, aligned)


def _admit(kubelet: CountingNode, entry: Any, pod: Size, steered: bool) -> set[int] | None:
    """Return the NUMA nodes of the pod's CPUs, or None if it has no room there."""
    name = entry["name"]
    if not steered:
        return {kubelet.held[name].zone} if kubelet.admit(name, name, pod) else None
    if entry["numa"] not in ("0", "1"):  # how it is split is not told, so it is not counted
        return {0, 1}
    kubelet.admit(name, name, pod, zone := int(entry["numa"]))
    return {zone} if len(kubelet.held[name].cpus) == pod.cpus else None


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dra", description=__doc__)
    parser.add_argument("--setup", action="append", choices=SETUPS, help="default: all")
    parser.add_argument("--traces", type=Path, default=OUTSIDE_DATA / "traces", metavar="FOLDER")
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    machines, trace = read_trace(arguments.traces)
    supply, baseline, failed = sum(machine.gpus for machine in machines), 0.0, False
    print(_ROW.format(*_HEADERS.split()))
    for setup in dict.fromkeys(["device-plugin", *(arguments.setup or SETUPS)]):
        # A stock node refuses a pod that no NUMA node holds, and a managed one spreads it.
        pods = narrow(machines, trace) if setup.endswith("-narrow") else trace
        answer, seconds, cpu_seconds = timed_place(SETUPS[setup](machines, pods))
        found, baseline = check(setup, machines, pods, answer), baseline or cpu_seconds
        shares = (f"{gpus / supply:.2%}" for gpus in (found.gpus, found.aligned))
        times = f"{seconds:.1f}s", f"{cpu_seconds:.1f}s", f"{cpu_seconds / baseline:.2f}"
        print(_ROW.format(setup, found.placed, found.wrong, *shares, *times), flush=True)
        missed = found.aligned < _LEAST_SHARE * supply or cpu_seconds > _MOST_RATIO * baseline
        failed |= bool(found.wrong) or missed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
