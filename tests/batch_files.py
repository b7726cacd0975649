"""Reclaimed pods, and CustomNodeResources that offer headroom."""

from numawise.formats.objects.qos import MEMORY_ENHANCEMENT, QOS_LEVEL
from numawise.model.resources import RECLAIMED
from tests.cluster_files import cnr, pod


def reclaimed(millicpu=None, memory=None):
    return {r: n for r, n in zip(RECLAIMED, (millicpu, memory), strict=True) if n is not None}


def worker(millicpu=None, memory=None, name="app", **fields):
    return {"name": name, "resources": {"limits": reclaimed(millicpu, memory)}} | fields


def batch(name="new", millicpu=None, memory=None, *, bound=False, **spec):
    annotations = {QOS_LEVEL: "reclaimed_cores"}
    if bound:
        annotations[MEMORY_ENHANCEMENT] = '{"numa_binding": "true"}'
    spec = {"containers": [worker(millicpu, memory)]} | spec
    return pod(name, metadata={"annotations": annotations}, **spec)


def offer(name="a", millicpu=None, memory=None, by_numa=None):
    """Return a CustomNodeResource with headroom, and with zones if `by_numa` gives millicores."""
    document = cnr(name)
    document["status"]["resources"] = {"allocatable": reclaimed(millicpu, memory)}
    if by_numa is None:
        document["status"] = {"resources": document["status"]["resources"]}
    for socket, amount in zip(
        document["status"].get("topologyZone", ()), by_numa or (), strict=True
    ):
        socket["children"][0]["resources"]["allocatable"] |= reclaimed(amount)
    return document
