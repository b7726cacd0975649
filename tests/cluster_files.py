"""Small Kubernetes objects for tests: two NUMA nodes of 8 CPUs, the first CPU reserved."""

from numawise.cluster.view import node_views
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item, objects_in, read_objects
from numawise.formats.objects.pods import parse_pod
from numawise.formats.snapshot.contents import take_snapshot
from numawise.formats.snapshot.envelope import encode_snapshot
from numawise.placement.fit import fit

GPU = "example.com/gpu"


def node(name="a", gpus=0, labels=None, **spec):
    allocatable = {"cpu": "15", "memory": "64Gi", "pods": "110"} | ({GPU: gpus} if gpus else {})
    return {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
        "status": {"allocatable": allocatable},
    }


def container(cpu, gpus=0, memory="1Gi", name="app"):
    limits = {"cpu": cpu, "memory": memory} | ({GPU: gpus} if gpus else {})
    return {"name": name, "resources": {"limits": limits}}


def pod(name="new", cpu=4, gpus=0, memory="1Gi", on=None, metadata=None, phase=None, **spec):
    return {
        "kind": "Pod",
        "metadata": {"name": name} | (metadata or {}),
        "spec": {"nodeName": on, "containers": [container(cpu, gpus, memory)]} | spec,
        "status": {"phase": phase},
    }


def amounts(name, allocatable, available, capacity=None):
    return {
        "name": name,
        "capacity": str(capacity or allocatable),
        "allocatable": str(allocatable),
        "available": str(available),
    }


def nrt(name="a", free=(7, 8), gpus=None, memory=None, policy="single-numa-node", **attributes):
    """Return a NodeResourceTopology. `gpus` and `memory` are (allocatable, available) by zone."""
    zones = [
        {
            "name": f"node-{n}",
            "type": "Node",
            "resources": [amounts("cpu", (7, 8)[n], free[n], capacity=8)]
            + ([amounts(GPU, *gpus[n])] if gpus else [])
            + ([amounts("memory", *memory[n])] if memory else []),
        }
        for n in (0, 1)
    ]
    stated = {"topologyManagerPolicy": policy} | attributes
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in stated.items() if value],
        "zones": zones,
    }


def cnr(name="a", held=((), ()), policy="SingleNUMANodeContainerLevel"):
    """Return a CustomNodeResource. `held` is (consumer, CPUs) pairs for each zone."""
    sockets = [
        {
            "type": "Socket",
            "name": str(n),
            "children": [
                {
                    "type": "Numa",
                    "name": str(n),
                    "resources": {
                        "capacity": {"cpu": "8", "memory": "32Gi"},
                        "allocatable": {"cpu": str((7, 8)[n]), "memory": "32Gi"},
                    },
                    "allocations": [
                        {"consumer": consumer, "requests": {"cpu": cpu}}
                        for consumer, cpu in held[n]
                    ],
                }
            ],
        }
        for n in (0, 1)
    ]
    return {
        "apiVersion": "node.katalyst.kubewharf.io/v1alpha1",
        "kind": "CustomNodeResource",
        "metadata": {"name": name},
        "status": {"topologyPolicy": policy, "topologyZone": sockets},
    }


def numatopology(name="a", free="0-15", **spec):
    detail = {str(n): {"core": n % 8, "numa": n // 8, "socket": n // 8} for n in range(16)}
    return {
        "apiVersion": "nodeinfo.volcano.sh/v1alpha1",
        "kind": "Numatopology",
        "metadata": {"name": name},
        "spec": {
            "policies": {"CPUManagerPolicy": "static", "TopologyManagerPolicy": "single-numa-node"},
            "resReserved": {"cpu": "1"},
            "numares": {"cpu": {"allocatable": free, "capacity": 16}},
            "cpuDetail": {n: {k: v for k, v in cpu.items() if v} for n, cpu in detail.items()},
        }
        | spec,
    }


def items(*objects, live=False):
    return [Item(one.get("kind", ""), one, live, "in.yaml") for one in objects]


def cluster(*objects):
    return parse_cluster(items(*objects, live=True))


def from_snapshot(*objects, live=False):
    """Save the objects as a snapshot, and read that."""
    taken = take_snapshot(items(*objects, live=live))
    return parse_cluster(objects_in("saved.json", encode_snapshot(taken.objects)))


def view(*objects):
    return node_views(cluster(*objects))[0]


def fit_of(document, *objects):
    return fit(view(*objects), parse_pod(document))


def free_cpus(state):
    return tuple(len(zone.cpus & state.free_cpus) for zone in state.setup.machine.numa_nodes)


def read_cluster(files):
    return parse_cluster(read_objects(files))
