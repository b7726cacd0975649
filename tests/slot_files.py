"""A node that serves GPU slots, as its objects show it."""

from numawise.model.dra import SLOT
from tests import cluster_files, dra_files


def slot_node(name="a", free=(4, 4), slices=None):
    """The Node, its report and its slices. It has four GPUs on each NUMA node."""
    node, report = cluster_files.node(name), cluster_files.nrt(name)
    node["status"]["allocatable"][SLOT] = "8"
    node["status"]["capacity"] = node["status"]["allocatable"]
    for zone, count in zip(report["zones"], free, strict=True):
        zone["resources"].append(cluster_files.amounts(SLOT, 4, count))
    return [node, report, *(slices or dra_files.slices(name))]
