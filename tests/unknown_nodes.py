"""For each cause of an unknown node, the objects of a node that has it."""

from msgspec.structs import replace

from numawise.cluster.unknown import Cause
from numawise.formats.reports.node_topology import decode_node_topology, node_topology
from tests.audit_files import cnr, node, our_reports, pod, zones
from tests.cluster_files import nrt


def ours(name, **spec):
    made = node_topology(replace(decode_node_topology(our_reports()[0]), node_name=name))
    return made | {"spec": made["spec"] | spec}


def _from_the_future(name):
    """Its status fails to decode before its revision is read."""
    return ours(name, revision=99) | {"status": {"pods": "in another form"}}


def _only_headroom(name):
    offer = {"allocatable": {"resource.katalyst.kubewharf.io/reclaimed_millicpu": "4k"}}
    return cnr(name=name) | {"status": {"resources": offer}}


def _with_a_bad_policy(name):
    return nrt(name, policy="sometimes")


def _with_a_bad_holder(name):
    """The audit reads the rest of such a report, and the scheduler none of it."""
    made = cnr([("p", 2)], name=name)
    zones(made)[0]["allocations"][0]["requests"]["cpu"] = "two"
    return made


def _with_numa_node_64(name):
    made = nrt(name)
    made["zones"][1]["name"] = "node-64"
    return made


_CASES = {
    "bare": (Cause.NO_REPORT, lambda name: []),
    "flat": (Cause.NO_ZONES, lambda name: [_only_headroom(name)]),
    "silent": (Cause.SILENT_AGENT, lambda name: [ours(name), nrt(name)]),
    "garbled": (Cause.MALFORMED_REPORT, lambda name: [_with_a_bad_policy(name)]),
    "half": (Cause.MALFORMED_REPORT, lambda name: [_with_a_bad_holder(name)]),
    "newer": (Cause.NEWER_REPORT, lambda name: [_from_the_future(name), _only_headroom(name)]),
    "odd-pod": (Cause.UNREADABLE_POD, lambda name: [nrt(name), pod(name, "x", on=name)]),
    "wide": (Cause.KUBELET_WOULD_CRASH, lambda name: [_with_numa_node_64(name)]),
    "well": (None, lambda name: [ours(name)]),
    "spare": (None, lambda name: [_with_a_bad_holder(name), nrt(name)]),
    "ended": (None, lambda name: [nrt(name), pod(name, "x", phase="Failed", on=name)]),
}


def fleet(copies=1):
    """Return the objects, each unknown node's cause, and the nodes whose agent holds a Lease."""
    objects, causes, alive = [], {}, []
    for case, (cause, make) in _CASES.items():
        for name in (f"{case}-{number}" for number in range(copies)):
            objects += [node(name), *make(name)]
            causes |= {name: cause} if cause else {}
            alive += [name] if case in ("well", "newer") else []
    return objects, causes, alive


def as_listed(objects, alive):
    """Return the objects as a snapshot of the live cluster has them."""
    reporting = [one["metadata"]["name"] for one in objects if one["kind"] == "NodeTopology"]
    notes = [
        {"kind": "SilentAgent", "metadata": {"name": name, "namespace": "numawise"}}
        for name in reporting
        if name not in alive
    ]
    return [one | {"live": True} for one in (*objects, *notes)]
