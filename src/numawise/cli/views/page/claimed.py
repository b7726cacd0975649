"""A node's DRA devices and who holds them, as the page's script draws them."""

from collections import defaultdict

from msgspec import Struct

from numawise.audit.claim_locality import uses
from numawise.audit.node_data import NodeData
from numawise.model.dra import DeviceId


class Holding(Struct, frozen=True):
    claim: str
    pods: list[str]
    shared: bool


class DraDevice(Struct, frozen=True, omit_defaults=True):
    driver: str
    name: str
    numa: int | None
    holders: list[Holding] = []
    far: list[tuple[str, str]] = []
    """Each pod that it is far from, with the NUMA nodes of that pod's CPUs."""
    twice: bool = False


def dra_devices(node_data: NodeData) -> list[DraDevice]:
    if (dra := node_data.dra) is None:
        return []
    holders: defaultdict[DeviceId, dict[str, Holding]] = defaultdict(dict)
    for used in (*dra.claims.values(), *(one for both in dra.doubles.values() for one in both)):
        if allocation := used.claim.allocation:
            pods = [pod.full_name for pod in used.pods]
            for _, device in allocation.devices:
                holders[device][used.name] = Holding(used.name, pods, device in allocation.shared)
    far: defaultdict[DeviceId, set[tuple[str, str]]] = defaultdict(set)
    for use in uses(node_data):
        for device in use.far:
            far[device].add((use.pod.full_name, str(use.cpus)))
    return [
        DraDevice(
            device.driver,
            device.name,
            dra.numa_of(device),
            list(holders[device].values()),
            sorted(far[device]),
            sum(not one.shared for one in holders[device].values()) > 1,
        )
        for device in dict.fromkeys([*dra.devices, *holders])
    ]
