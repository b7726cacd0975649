"""The check of a pod's requests against what is left of the node's allocatable."""

from functools import lru_cache

from msgspec.structs import replace

from numawise.admission.kubelet.features import counted_requests
from numawise.admission.kubelet.versions import behaviour_of
from numawise.model.decision import Shortfall
from numawise.model.resources import (
    CPU,
    EPHEMERAL_STORAGE,
    MAX_AMOUNT,
    MEMORY,
    PODS,
    Resources,
    is_extended,
)
from numawise.model.shape import ContainerKind, PodShape, peak
from numawise.model.state import NodeSetup

_KUBELET_ORDER = {PODS: 0, CPU: 1, MEMORY: 2, EPHEMERAL_STORAGE: 3}


def out_of(setup: NodeSetup, requested: Resources, shape: PodShape) -> list[Shortfall]:
    """Return what the node is out of, in the kubelet's order.

    The kubelet ignores an extended resource that the node does not list. Where no disk size is
    known, ephemeral storage is not checked either.
    """
    allocatable = setup.allocatable
    lacking = counted_requests(setup.config, shape).beyond(allocatable, requested)
    short = [Shortfall(*one) for one in lacking if not is_unchecked(one[0], allocatable)]
    if not behaviour_of(setup.config.version).ignores_missing_in_init:
        inits = [(c.kind, c.requests) for c in shape.containers if c.kind is not ContainerKind.APP]
        short += [
            Shortfall(name, need, 0)
            for name, need in peak(inits).items()
            if need and is_extended(name) and name not in allocatable
        ]
    return sorted(short, key=lambda s: (_KUBELET_ORDER.get(s.resource, 4), s.resource))


def is_unchecked(resource: str, allocatable: Resources) -> bool:
    return resource not in allocatable and (resource == EPHEMERAL_STORAGE or is_extended(resource))


@lru_cache(maxsize=1024)
def without_totals(setup: NodeSetup, resources: frozenset[str]) -> NodeSetup:
    """Lift the totals of these resources, for pods that are known to have passed them."""
    return replace(setup, allocatable=Resources(dict.fromkeys(resources, MAX_AMOUNT)))
