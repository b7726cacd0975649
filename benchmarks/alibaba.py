"""Alibaba's 2023 GPU trace as Kubernetes objects, and harder workloads drawn from it.

The trace has no NUMA layout. Assumed: two equal NUMA nodes (an odd GPU is on the first), CPUs 0-1
reserved, single-numa-node, memory policy None, and Guaranteed pods with whole CPUs and GPUs.
"""

import json
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

from numawise.formats.simulation.traces import GPU, RESERVED_CPUS, Row, parse_trace

FILES = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"
MAX_PODS = 110


class Size(NamedTuple):
    """Of a machine or of a pod."""

    cpus: int
    mebibytes: int
    gpus: int


def _sizes(rows: tuple[Row, ...]) -> list[Size]:
    return [Size(row.cpus, row.memory >> 20, row.gpus) for row in rows]


def read_trace(folder: Path) -> tuple[list[Size], list[Size]]:
    """The machines, and the pods in order of arrival."""
    machines, pods = (parse_trace((folder / name).read_bytes()) for name in FILES)
    return _sizes(machines.machines), _sizes(pods.pods)


def zones_of(machine: Size) -> list[tuple[int, int]]:
    """Allocatable CPUs and GPUs of each NUMA node."""
    half = machine.cpus // 2
    return [(half - RESERVED_CPUS, (machine.gpus + 1) // 2), (half, machine.gpus // 2)]


def _quantities(size: Size) -> dict[str, str]:
    gpus = {GPU: str(size.gpus)} if size.gpus else {}
    return {"cpu": str(size.cpus), "memory": f"{size.mebibytes}Mi", **gpus}


def _node(name: str, machine: Size) -> dict[str, object]:
    pods = {"pods": str(MAX_PODS)}
    allocatable = machine._replace(cpus=machine.cpus - RESERVED_CPUS)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name},
        "status": {
            "capacity": _quantities(machine) | pods,
            "allocatable": _quantities(allocatable) | pods,
        },
    }


def _report(name: str, machine: Size) -> dict[str, object]:
    zones = []
    for number, (cpus, gpus) in enumerate(zones_of(machine)):
        capacity = _quantities(Size(machine.cpus // 2, machine.mebibytes // 2, gpus))
        resources = [
            {"name": resource, "capacity": capacity[resource], "allocatable": n, "available": n}
            for resource, n in (capacity | {"cpu": str(cpus)}).items()
        ]
        zones.append({"name": f"node-{number}", "type": "Node", "resources": resources})
    settings = {
        "topologyManagerPolicy": "single-numa-node",
        "topologyManagerScope": "container",
        "cpuManagerPolicy": "static",
        "memoryManagerPolicy": "None",
    }
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in settings.items()],
        "zones": zones,
    }


def _pod(name: str, pod: Size) -> dict[str, object]:
    resources = {"requests": _quantities(pod), "limits": _quantities(pod)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"containers": [{"name": "main", "image": "work", "resources": resources}]},
    }


def cluster_objects(machines: list[Size], pods: list[Size]) -> dict[str, list[dict[str, object]]]:
    """Machine `i` is `node-i`, and pod `i` is `pod-i`."""
    return {
        "nodes": [_node(f"node-{i}", machine) for i, machine in enumerate(machines)],
        "reports": [_report(f"node-{i}", machine) for i, machine in enumerate(machines)],
        "pods": [_pod(f"pod-{i}", pod) for i, pod in enumerate(pods)],
    }


def write_cluster(folder: Path, machines: list[Size], pods: list[Size]) -> None:
    for name, items in cluster_objects(machines, pods).items():
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        (folder / f"{name}.json").write_text(text)


def _with_gpus(pods: list[Size], *counts: int) -> list[Size]:
    return [pod for pod in pods if pod.gpus in counts]


def _shuffled(pods: list[Size], random: Random) -> list[Size]:
    return random.sample(pods, len(pods))


def _cpu_only_added(pods: list[Size], random: Random) -> list[Size]:
    gpu_pods = [pod for pod in pods if pod.gpus]
    return random.choices(_with_gpus(pods, 0), k=len(gpu_pods) // 3) + gpu_pods


def _cpu_only_converted(pods: list[Size], random: Random) -> list[Size]:
    gpu_pods = [i for i, pod in enumerate(pods) if pod.gpus]
    chosen = set(random.sample(gpu_pods, len(gpu_pods) - len(pods) * 3 // 4))
    changed = [pod._replace(gpus=0) if i in chosen else pod for i, pod in enumerate(pods)]
    return sorted(changed, key=lambda pod: pod.gpus > 0)


def _widened(pods: list[Size], random: Random, *, scale: bool) -> list[Size]:
    def widen(pod: Size) -> Size:
        gpus = random.choice((2, 4))
        return Size(*(n * gpus for n in pod)) if scale else pod._replace(gpus=gpus)

    return [widen(pod) if pod.gpus == 1 and random.random() < 0.3 else pod for pod in pods]


WORKLOADS: dict[str, Callable[[list[Size], Random], list[Size]]] = {
    "trace": lambda pods, _: pods,
    "shuffled": _shuffled,
    "smallest-first": lambda pods, _: sorted(pods),
    "cpu-only-added": _cpu_only_added,
    "cpu-only-converted": _cpu_only_converted,
    "multi-gpu-added": lambda pods, random: _shuffled(
        pods + random.choices(_with_gpus(pods, 2, 4, 8), k=1000), random
    ),
    "multi-gpu-first": lambda pods, random: random.choices(_with_gpus(pods, 2, 4), k=1000) + pods,
    "multi-gpu-half": lambda pods, random: _shuffled(
        random.sample(pods, len(pods) // 2) + random.choices(_with_gpus(pods, 2, 4), k=1000), random
    ),
    "multi-gpu-widened": lambda pods, random: _widened(pods, random, scale=False),
    "multi-gpu-scaled": lambda pods, random: _widened(pods, random, scale=True),
}
