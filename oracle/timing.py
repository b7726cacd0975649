"""Time the real kubelet's admission of one pod, by its own metric (whole milliseconds).

python -m oracle.timing NUMA_NODES POLICY RESOURCES, where RESOURCES is 1 (CPU), 2 (and memory)
or 3 (and a GPU). The machine has 8 cores of 2 threads, 32Gi and one GPU per NUMA node.
"""

import re
import sys
from contextlib import suppress
from pathlib import Path

from oracle import sandbox
from oracle.cluster import Cluster, Json
from oracle.machine import Shape, unpack, write_archive
from oracle.node import RandomChoice, start_node

GPU = "example.com/gpu"


def shape(nodes: int) -> Shape:
    distances = [[10 if i == j else 21 for j in range(nodes)] for i in range(nodes)]
    no_pages = [0] * nodes
    memory = [32 << 20] * nodes
    return Shape(
        "Generic",
        nodes,
        list(range(8)),
        2,
        nodes,
        8,
        "blocks",
        memory,
        no_pages,
        no_pages,
        distances,
    )


def config(nodes: int, policy: str, resources: int) -> Json:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "topologyManagerPolicy": policy,
        "topologyManagerPolicyOptions": {"max-allowable-numa-nodes": str(max(8, nodes))},
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": "0",
        "memoryManagerPolicy": "Static" if resources > 1 else "None",
        "kubeReserved": {"memory": "924Mi"},
        "evictionHard": {"memory.available": "100Mi"},
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}],
    }


def pod(resources: int) -> Json:
    limits = {"cpu": "4", "memory": "4Gi"} | ({GPU: "1"} if resources > 2 else {})
    container = {"name": "app", "image": "example.com/app:1", "resources": {"limits": limits}}
    return {"metadata": {"name": "timed"}, "spec": {"containers": [container]}}


def milliseconds(scratch: Path, nodes: int, policy: str, resources: int) -> float:
    archive = scratch / "machine.tar.gz"
    write_archive(shape(nodes), archive)
    machine = unpack(archive, scratch)
    gpus = [
        {"resourceName": GPU, "deviceIds": [f"gpu-{n}"], "topology": {"nodes": [{"ID": n}]}}
        for n in range(nodes if resources > 2 else 0)
    ]
    settings = config(nodes, policy, resources)
    with Cluster(scratch) as cluster, start_node(cluster, scratch, machine, settings, gpus) as node:
        with suppress(RandomChoice):  # only the duration matters here
            node.add(pod(resources), timeout=60)
        metrics = node.get("/metrics")
    return float(re.findall(r"topology_manager_admission_duration_ms_sum (\S+)", metrics)[0])


if __name__ == "__main__":
    sandbox.isolate()
    with sandbox.scratch_space() as folder:
        print(milliseconds(folder, int(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
