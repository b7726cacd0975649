"""Runs `numawise audit` on 5,000 nodes with 150,000 pods, and on a tenth of that.

Exits with 1 if it finds other than the planted faults, takes 15 s of CPU time or 1 GiB, or grows
faster than the cluster.
"""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from benchmarks.dumps import measured
from numawise.cluster.fingerprint import pods_fingerprint
from numawise.formats.objects.pods import parse_pod
from numawise.formats.reports import exports
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.pod import Pod
from numawise.model.shape import PodShape
from tests.audit_files import bound, pod
from tests.builders import make_devices, make_machine, make_node, running

Json = dict[str, Any]
NODES, PODS_PER_NODE, PINNED_PER_NODE = 5000, 30, 10
MOST_SECONDS, MOST_MIB, MOST_GROWTH = 15, 1024, 12
_DIGEST = re.compile("pfp0v001[0-9a-f]+")
_LAYOUTS = 40
_FAULT_EVERY = 97
_ROW = "{:>6}{:>9}{:>10}{:>10}{:>8}{:>10}"


class Run(NamedTuple):
    seconds: float
    mib: float
    right: bool


def _layout(number: int) -> list[Json]:
    """A Node, its pods and its report, with NODE in place of its name."""
    rng = Random(number)
    pods = [
        bound(f"NODE-{n}", rng.choice((1, 2, 4)), on="NODE", gpus=int(n < 2))
        for n in range(PINNED_PER_NODE)
    ]
    parsed = [parse_pod(one) for one in pods]
    empty = make_node(make_machine((16, 16), 2), make_devices(0, 0, 1, 1), memory_gib=2)
    holders = tuple((one.key, one.full_name) for one in parsed)
    report = Report(ReportKind.NODE_TOPOLOGY, "NODE", running(empty, *parsed), holders=holders)
    for n in range(PINNED_PER_NODE, PODS_PER_NODE):
        asks = {"requests": {"cpu": f"{rng.randrange(1, 20) * 50}m", "memory": "256Mi"}}
        pods.append(pod(f"NODE-{n}", on="NODE", containers=[{"name": "app", "resources": asks}]))
    for one in pods:
        one["metadata"] |= {
            "namespace": "default",
            "creationTimestamp": "2025-01-31T12:00:00Z",
            "labels": {"app": f"app-{rng.randrange(500)}", "tier": "backend"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "app", "controller": True}],
        }
        one["spec"]["containers"][0] |= {"image": "example.com/app:1", "args": ["x" * 60] * 40}
    writers = node_topology, exports.custom_node_resource, exports.node_resource_topology
    node = {
        "kind": "Node",
        "metadata": {"name": "NODE", "labels": {"numawise.io/pool": f"pool-{number % 4}"}},
        "status": {"allocatable": {"cpu": "63"}, "capacity": {"cpu": "64", "memory": "188Gi"}},
    }
    return [node, writers[number % 3](report), *pods]


def _objects(nodes: int) -> Iterator[str]:
    """Every 97th node lacks a pod that its report accounts for."""
    layouts = [list(map(json.dumps, _layout(number))) for number in range(_LAYOUTS)]
    for number in range(nodes):
        for at, text in enumerate(layouts[number % _LAYOUTS]):
            if at == 2 and number % _FAULT_EVERY == 0:
                text = text.replace("Running", "Failed").replace("NODE-0", "NODE-other")
            if at == 1 and _DIGEST.search(text):
                pods = (
                    Pod(name=f"node-{number}-{n}", shape=PodShape(()))
                    for n in range(PINNED_PER_NODE)
                )
                text = _DIGEST.sub(pods_fingerprint(pods), text)
            yield text.replace("NODE", f"node-{number}")


def _measure(nodes: int) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        cluster, answer = Path(folder, "cluster.json"), Path(folder, "answer.json")
        with cluster.open("w") as file:
            file.write('{"kind": "List", "items": [')
            file.writelines("," * bool(at) + text for at, text in enumerate(_objects(nodes)))
            file.write("]}")
        cost = measured(["audit", cluster, "-o", "json"], answer)
        faulty = {one["node"] for one in json.loads(answer.read_text())["findings"]}
        size = cluster.stat().st_size >> 20
    planted = {f"node-{number}" for number in range(0, nodes, _FAULT_EVERY)}
    run = Run(*cost, faulty == planted)
    found = f"{len(faulty & planted)}/{len(planted)}" + ("" if faulty <= planted else " +false")
    figures = f"{size} MiB", found, f"{run.seconds:.1f}s", f"{run.mib:.0f} MiB"
    print(_ROW.format(nodes, nodes * PODS_PER_NODE, *figures), flush=True)
    return run


def main() -> int:
    print(_ROW.format("NODES", "PODS", "FILE", "FOUND", "CPU", "MEMORY"))
    tenth, whole = _measure(NODES // 10), _measure(NODES)
    growth = whole.seconds / tenth.seconds, whole.mib / tenth.mib
    print("ten times the cluster takes {:.1f} times the time, {:.1f} the memory".format(*growth))
    within = whole.seconds < MOST_SECONDS and whole.mib < MOST_MIB and max(growth) < MOST_GROWTH
    return int(not (within and tenth.right and whole.right))


if __name__ == "__main__":
    sys.exit(main())
