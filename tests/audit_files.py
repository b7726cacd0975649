"""Objects for the audit's tests, on the machine of `cluster_files`."""

import json

from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.audit.store import AuditStore
from numawise.formats.objects.audit import add_object
from numawise.formats.objects.items import Item
from numawise.formats.objects.pods import parse_pod
from numawise.formats.objects.qos import MEMORY_ENHANCEMENT, QOS_LEVEL
from numawise.formats.reports import exports
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.kubelet import CpuPolicy
from tests import cluster_files
from tests.builders import make_config, make_devices, make_machine, running


def node(name="a", cpu="15", labels=None, silence=None, gpus=0):
    made = cluster_files.node(name, gpus, labels)
    made["metadata"] |= {"annotations": {"numawise.io/silence": silence}} if silence else {}
    made["status"]["allocatable"]["cpu"] = cpu
    made["status"]["capacity"] = {"cpu": "16", "memory": "64Gi"}
    return made


def pod(name, cpu=2, gpus=0, phase="Running", uid=None, on="a", metadata=None, **spec):
    metadata = {"uid": uid or f"u-{name}"} | (metadata or {})
    return cluster_files.pod(name, cpu, gpus, on=on, metadata=metadata, phase=phase, **spec)


def bound(name, cpu=2, exclusive=False, level="dedicated_cores", **options):
    """Return a numa_binding pod."""
    asked = {"numa_binding": "true", "numa_exclusive": str(exclusive).lower()}
    annotations = {QOS_LEVEL: level, MEMORY_ENHANCEMENT: json.dumps(asked)}
    return pod(name, cpu, metadata={"annotations": annotations}, **options)


def cnr(zero=(), one=(), cpus=("7", "8"), name="a"):
    """Return a CustomNodeResource. `zero` and `one` are each NUMA node's (pod, CPUs)."""
    held = [[(f"default/{pod}/u-{pod}", cpu) for pod, cpu in zone] for zone in (zero, one)]
    made = cluster_files.cnr(name, held)
    for zone, cpu in zip(zones(made), cpus, strict=True):
        zone["resources"]["allocatable"]["cpu"] = cpu
    return made


def zones(custom_node_resource):
    return [socket["children"][0] for socket in custom_node_resource["status"]["topologyZone"]]


def volcano(free, **held):
    """Return a Numatopology. `held` has each pod's CPUs, or its containers' by name."""
    pods = [
        {
            "uid": f"u-{name}",
            "name": name,
            "containerAllocations": [
                {"name": container, "allocations": {"cpu": cpus}}
                for container, cpus in (own if isinstance(own, dict) else {"app": own}).items()
            ],
        }
        for name, own in held.items()
    ]
    return cluster_files.numatopology(free=free, podAllocations=pods)


def our_reports(*pods, managed=False, **settings):
    """Return the three reports that our agent writes once these pods are admitted."""
    config = make_config(**settings)
    config = replace(config, cpu_policy=CpuPolicy.NONE) if managed else config
    setup = node_setup(make_machine(gib=32), config, make_devices(0, 1), managed=managed)
    parsed = [parse_pod(one) for one in pods]
    state = running(empty_node(setup), *parsed)
    holding = tuple(one for one in state.pods if managed or one.numa(setup.machine))
    names = {one.key: one.full_name for one in parsed}
    holders = tuple((one.key, names[one.key]) for one in holding)
    report = Report(ReportKind.NODE_TOPOLOGY, "a", replace(state, pods=holding), holders=holders)
    resource = exports.custom_node_resource(report)
    resource["metadata"]["labels"] = {"app.kubernetes.io/managed-by": "numawise"}
    return node_topology(report), exports.node_resource_topology(report), resource


def audit_store(*objects):
    store = AuditStore()
    for one in objects:
        assert not add_object(store, Item(one["kind"], one))
    return store


def findings(*objects):
    return audit_store(*objects).audit()[0]


def raised(*objects):
    """Return the rules that raised a warning or worse."""
    return sorted({one.rule for one in findings(*objects) if one.severity != "info"})
