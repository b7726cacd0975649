"""Claims that several waiting pods name. The first pod's binding allocates one for them all."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.dra import Allocation
from numawise.model.pod import Pod


def shared_by(pod: Pod) -> frozenset[str]:
    return frozenset(need.shared for need in pod.constraints.claims if need.shared)


def allocations(views: Iterable[NodeView]) -> dict[str, Allocation]:
    """Return the shared claims that the pods placed on these nodes have allocated."""
    return {name: own for view in views if view.dra for name, own in view.dra.shared}


def following(pod: Pod, allocated: Mapping[str, Allocation]) -> Pod:
    """Return the pod with the allocations that other pods have made for its claims."""
    if allocated.keys().isdisjoint(shared_by(pod)):
        return pod
    needs = (
        replace(need, requests=(), matches=(), shared="", allocation=own)
        if (own := allocated.get(need.shared))
        else need
        for need in pod.constraints.claims
    )
    return replace(pod, constraints=replace(pod.constraints, claims=tuple(needs)))
