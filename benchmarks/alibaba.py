"""Alibaba's 2023 GPU trace as Kubernetes objects, and harder workloads drawn from it.

The trace has no NUMA layout. Its machines are taken for those of `tests.e2e.counting`, and its pods
for Guaranteed ones with whole CPUs and GPUs.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from random import Random

from numawise.formats.simulation.traces import Row, parse_trace
from tests.e2e.counting import GPU as GPU
from tests.e2e.counting import CountingNode, Size

FILES = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"


def _sizes(rows: tuple[Row, ...]) -> list[Size]:
    return [Size(row.cpus, row.memory >> 20, row.gpus) for row in rows]


def read_trace(folder: Path) -> tuple[list[Size], list[Size]]:
    """The machines, and the pods in order of arrival."""
    if not folder.is_dir():
        print(f"no trace in {folder}: see docs/internals/testing.md", file=sys.stderr)
        sys.exit(2)  # 1 means a missed target
    machines, pods = (parse_trace((folder / name).read_bytes()) for name in FILES)
    return _sizes(machines.machines), _sizes(pods.pods)


def counting_nodes(machines: list[Size]) -> list[CountingNode]:
    return [CountingNode(f"node-{i}", machine) for i, machine in enumerate(machines)]


def pod_object(name: str, pod: Size) -> dict[str, object]:
    resources = {"requests": pod.quantities(), "limits": pod.quantities()}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"containers": [{"name": "app", "image": "work", "resources": resources}]},
    }


def cluster_objects(machines: list[Size], pods: list[Size]) -> dict[str, list[dict[str, object]]]:
    """Machine `i` is `node-i`, and pod `i` is `pod-i`."""
    nodes = counting_nodes(machines)
    return {
        "nodes": [node.node() for node in nodes],
        "reports": [node.node_resource_topology() for node in nodes],
        "pods": [pod_object(f"pod-{i}", pod) for i, pod in enumerate(pods)],
    }


def write_cluster(folder: Path, machines: list[Size], pods: list[Size]) -> None:
    write_objects(folder, cluster_objects(machines, pods))


def write_objects(folder: Path, objects: dict[str, list[dict[str, object]]]) -> None:
    for name, items in objects.items():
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
