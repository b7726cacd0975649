"""The check of a pod's requests against what is left of the node's allocatable."""

from numawise.model.decision import Shortfall
from numawise.model.resources import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, is_extended

_KUBELET_ORDER = {PODS: 0, CPU: 1, MEMORY: 2, EPHEMERAL_STORAGE: 3}


def out_of(allocatable: Resources, requested: Resources, requests: Resources) -> list[Shortfall]:
    """What the node is out of, in the kubelet's order.

    The kubelet ignores an extended resource that the node does not list. Where no disk size is
    known, ephemeral storage is not checked either.
    """
    short = []
    for name, need in requests.items():
        free = allocatable.amount(name) - requested.amount(name)
        if need and need > free and not is_unchecked(name, allocatable):
            short.append(Shortfall(name, need, max(0, free)))
    return sorted(short, key=lambda s: (_KUBELET_ORDER.get(s.resource, 4), s.resource))


def is_unchecked(resource: str, allocatable: Resources) -> bool:
    return resource not in allocatable and (resource == EPHEMERAL_STORAGE or is_extended(resource))
