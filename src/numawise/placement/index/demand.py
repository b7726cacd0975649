"""What pods ask of a node and of its NUMA nodes, and the mix of such demands in a cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import Struct

from numawise.admission.pins import pinnable_anywhere
from numawise.model.dra import Need
from numawise.model.pod import Pod
from numawise.model.resources import CPU, Resources, may_be_device
from numawise.model.shape import PodShape
from numawise.placement.device_sets import claimed_by

MIX_SIZE = 32
_MIX_COVERAGE = 0.9
_DEVICE_WORTH = 50  # in CPUs: a stranded GPU costs far more than a stranded CPU


class Demand(Struct, frozen=True, cache_hash=True):
    total: Resources
    """The requests that count against the node's allocatable, and the claimed devices."""
    pinned: Resources
    """What the pod holds on particular NUMA nodes while it runs."""
    parts: tuple[Resources, ...]
    """What each container pins, init containers too; those that pin nothing are left out."""


Mix = tuple[tuple[Demand, float], ...]
"""Demands, each with its share of what the cluster's pods are worth."""


Asked = PodShape | tuple[PodShape, tuple[Need, ...]]
"""A pod's shape, with its claims if it has any."""


def asked_by(pod: Pod) -> Asked:
    return (pod.shape, pod.constraints.claims) if pod.constraints.claims else pod.shape


@lru_cache(maxsize=4096)
def demand_of(shape: Asked) -> Demand:
    """Return the demand under the kubelet that pins the least, so that it bounds every node."""
    if isinstance(shape, tuple):
        plain, claimed = demand_of(shape[0]), claimed_by(shape[1])
        return Demand(plain.total + claimed, plain.pinned + claimed, plain.parts)
    pinned = pinnable_anywhere(shape)[0]
    total = Resources(sorted(pair for pair in shape.requests.items() if pair[1] > 0))
    return Demand(total, pinned.running, tuple(filter(None, pinned.containers)))


def mix_of(shapes: Iterable[Asked] | Mapping[Asked, int]) -> Mix:
    """Return the MIX_SIZE demands that matter most. The order of the shapes has no effect.

    Where demands are too varied for so few to cover them, similar ones are merged.
    """
    counts: Counter[Demand] = Counter()
    for shape, count in Counter(shapes).items():
        counts[demand_of(shape)] += count
    worth = _worth(counts)
    whole = sum(worth.values())
    for precision in (64, 4, 3, 2, 1):
        mix = _merged(worth, precision)[:MIX_SIZE]
        if sum(share for _, share in mix) >= _MIX_COVERAGE * whole:
            break
    return tuple((demand, share / whole) for demand, share in mix if share)


def _worth(counts: Counter[Demand]) -> dict[Demand, float]:
    """Return what all pods of each demand are worth, by ascending demand.

    A device resource may be counted in any unit, so it is measured in mean requests.
    """
    asked: Counter[str] = Counter()
    askers: Counter[str] = Counter()
    for demand, count in counts.items():
        for resource in filter(may_be_device, demand.total):
            asked[resource] += count * demand.total[resource]
            askers[resource] += count

    def of_one(demand: Demand) -> float:
        devices = sum(n * askers[r] / asked[r] for r, n in demand.total.items() if r in asked)
        return devices * _DEVICE_WORTH or demand.total.amount(CPU) / 1000

    ascending = sorted(counts, key=lambda d: [[*r.items()] for r in (d.total, d.pinned, *d.parts)])
    return {demand: counts[demand] * of_one(demand) for demand in ascending}


def _merged(worth: dict[Demand, float], precision: int) -> list[tuple[Demand, float]]:
    """Merge demands whose amounts share their leading bits. The weightiest come first."""

    def rough(amounts: Resources) -> frozenset[tuple[str, int]]:
        return frozenset(
            (resource, amount & -1 << max(amount.bit_length() - precision, 0))
            for resource, amount in amounts.items()
        )

    groups = defaultdict(list)
    for demand in worth:
        groups[rough(demand.total), rough(demand.pinned), len(demand.parts) > 1].append(demand)
    merged = [
        (max(group, key=worth.__getitem__), sum(map(worth.__getitem__, group)))
        for group in groups.values()
    ]
    return sorted(merged, key=lambda pair: -pair[1])
