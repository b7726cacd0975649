"""What a snapshot keeps of node reports: their figures as they were written."""

from numawise.formats.reports import koordinator
from numawise.formats.reports.node_resource_topology import FINGERPRINT, FINGERPRINT_ANNOTATION
from numawise.formats.reports.predicted import PREDICTED_STATUS
from numawise.formats.snapshot.rules import (
    AMOUNTS,
    CONTAINER,
    DEVICE,
    NAMESPACE,
    NODE,
    POD,
    Leaf,
    Rule,
    chosen,
    each,
    in_json,
    keep,
    kept,
    named,
    only,
    parts,
    uid,
)
from numawise.model.cluster import MANAGED_BY, ReportKind
from numawise.model.qos import BUILT_IN_POOLS

POOL = named("pool", but=BUILT_IN_POOLS)
_DIGEST = named("fingerprint")
_HOLDER: dict[str, Rule] = {"uid": uid, "namespace": NAMESPACE, "name": POD}
_ATTRIBUTES = (
    FINGERPRINT,
    "nodeTopologyPodsFingerprintMethod",
    "topologyManagerPolicy",
    "topologyManagerScope",
    "topologyManagerMaxNUMANodes",
    "cpuManagerPolicy",
    "memoryManagerPolicy",
    "numa_distance",
    "reserved_cpu_list",
)
_ATTRIBUTE_LIST = only(
    lambda one: one.get("name") in _ATTRIBUTES,
    chosen(lambda one: {"name": keep, "value": _DIGEST if one["name"] == FINGERPRINT else keep}),
)


def _devices(device: Leaf) -> Rule:
    return [{**kept("resource numa"), "ids": [device]}]


def _status(device: Leaf) -> Rule:
    container: Rule = {
        "name": CONTAINER,
        **kept("kind cpus"),
        "memory": [kept("resource numa size")],
        "devices": _devices(device),
        "membership": {"pool": POOL, **kept("millicpu numa ownsNuma quota memoryLimit")},
    }
    return {
        "takenCPUs": keep,
        "memory": [{**kept("numa group blocks"), "allocatable": AMOUNTS, "free": AMOUNTS}],
        "pods": [{**_HOLDER, "containers": [container], "podLevel": container}],
        "headroom": {
            "offer": AMOUNTS,
            "numa": [{"id": keep, "offer": AMOUNTS, "terms": each(AMOUNTS)}],
            "stale": keep,
        },
    }


_NODE_TOPOLOGY_SPEC: Rule = {
    **kept("revision reservedCPUs managed"),
    "allocatable": AMOUNTS,
    "machine": {
        "numaNodes": [{**kept("id cpus memory"), "hugepages": AMOUNTS, "distances": [keep]}],
        **kept("cores memory"),
        "sockets": [kept("id cpus")],
        "l3Caches": [kept("id cpus")],
        "pciDevices": [
            {**kept("kind numa"), "address": DEVICE, "name": DEVICE, "interfaces": [DEVICE]}
        ],
    },
    "kubelet": {
        **kept("version topologyPolicy scope cpuPolicy memoryPolicy maxPods podsPerCore"),
        **kept("preferClosestNumaNodes maxNumaNodes reservedSystemCPUs"),
        **kept("evictionMemory evictionPercent"),
        "cpuOptions": [keep],
        "idleOptions": [keep],
        "unknownOptions": [keep],
        "kubeReserved": AMOUNTS,
        "systemReserved": AMOUNTS,
        "reservedMemory": [{"numa": keep, "limits": AMOUNTS}],
        "featureGates": each(keep),
    },
    "devices": _devices(DEVICE),
    "unhealthyDevices": _devices(DEVICE),
}

_OFFER: Rule = {"allocatable": AMOUNTS, "capacity": AMOUNTS}


def _katalyst_zones(levels: int) -> Rule:
    """Return the rule for sockets, their NUMA nodes, and the devices on those."""
    zone: dict[str, Rule] = {
        **kept("type name"),
        "resources": _OFFER,
        "attributes": _ATTRIBUTE_LIST,
        "allocations": [{"consumer": parts("/", NAMESPACE, POD, uid), "requests": AMOUNTS}],
        **({"children": _katalyst_zones(levels - 1)} if levels > 1 else {}),
    }
    device = {**zone, "name": DEVICE}
    return [chosen(lambda one: zone if one.get("type") in ("Socket", "Numa") else device)]


_KOORDINATOR: dict[str, Rule] = {
    koordinator.CPU_TOPOLOGY: in_json({"detail": [kept("id core socket node")]}),
    koordinator.KUBELET_POLICY: in_json({**kept("policy reservedCPUs"), "options": each(keep)}),
    koordinator.POD_CPU_ALLOCS: in_json([{**_HOLDER, "cpuset": keep}]),
    koordinator.SHARED_POOLS: in_json([kept("socket node cpuset")]),
    koordinator.RESERVATION: in_json(kept("reservedCPUs")),
    koordinator.SYSTEM_QOS: in_json(kept("cpuset cpusetExclusive")),
}

# The devices of a predicted status are made up from counts, so their names must stay.
_FOREIGN: dict[str, Rule] = {"metadata": {"name": NODE}, PREDICTED_STATUS: _status(keep)}

REPORTS: dict[str, dict[str, Rule]] = {
    ReportKind.NODE_TOPOLOGY: {
        "metadata": {"name": NODE},
        "spec": _NODE_TOPOLOGY_SPEC,
        "status": _status(DEVICE),
    },
    ReportKind.NODE_RESOURCE_TOPOLOGY: {
        **_FOREIGN,
        "metadata": {
            "name": NODE,
            "annotations": {FINGERPRINT_ANNOTATION: _DIGEST, **_KOORDINATOR},
        },
        "attributes": _ATTRIBUTE_LIST,
        "topologyPolicies": [keep],
        "zones": only(
            lambda zone: zone.get("type") in ("Node", None),
            {
                **kept("name type"),
                "costs": [kept("name value")],
                "resources": [kept("name capacity allocatable available")],
            },
        ),
    },
    ReportKind.CUSTOM_NODE_RESOURCE: {
        **_FOREIGN,
        "metadata": {
            "name": NODE,
            "labels": {key: named("value", but=(ours,)) for key, ours in MANAGED_BY.items()},
        },
        "status": {
            "conditions": [kept("type status")],
            "resources": _OFFER,
            "topologyPolicy": keep,
            "topologyZone": _katalyst_zones(3),
        },
    },
    ReportKind.NUMATOPOLOGY: {
        **_FOREIGN,
        "spec": {
            "cpuDetail": each(kept("numa socket core")),
            "gpuDetail": each(kept("numa")),
            "numares": each(kept("allocatable capacity")),
            "policies": kept("CPUManagerPolicy TopologyManagerPolicy"),
            "resReserved": AMOUNTS,
            "podAllocations": [
                {
                    **_HOLDER,
                    "containerAllocations": [{"name": CONTAINER, "allocations": kept("cpu")}],
                }
            ],
        },
    },
}
