"""A reclaimed pod's requests against a node's headroom."""

from msgspec import Struct

from numawise.cluster.view import NodeView
from numawise.model.decision import Shortfall
from numawise.model.idset import EMPTY, IdSet
from numawise.model.pod import Pod
from numawise.model.resources import RECLAIMED, Resources, describe_amount
from numawise.model.shape import PodShape


class Insufficient(Struct, frozen=True):
    shortfalls: tuple[Shortfall, ...]
    message: str

    @property
    def reason(self) -> str:
        """The reason, as Katalyst words it."""
        return ", ".join(f"Insufficient {one.resource}" for one in self.shortfalls)


def short_in_total(view: NodeView, shape: PodShape) -> Insufficient | None:
    """Check the totals. As in Katalyst, one overdrawn resource also blocks asks for the other."""
    asks = {name: shape.requests.amount(name) for name in RECLAIMED}
    if view.headroom and view.headroom.stale:
        names = [name for name in RECLAIMED if asks[name]] or RECLAIMED
        short = tuple(Shortfall(name, asks[name], 0) for name in names)
        why = "the node's headroom is stale, so it offers nothing"
        return Insufficient(short, f"not now: {why} ({_figures(short)})")
    offered, requested = view.allocatable, view.requested
    short = tuple(
        Shortfall(name, need, max(free, 0))
        for name, need in asks.items()
        if need > (free := offered.amount(name) - requested.amount(name))
    )
    if not short or not any(asks.values()):
        return None
    if not any(name in offered for name in RECLAIMED):
        return Insufficient(short, f"not now: the node reports no headroom ({_figures(short)})")
    figures = "; ".join(
        f"{_figures((one,))}: {describe_amount(name, offered.amount(name))} offered,"
        f" {describe_amount(name, requested.amount(name))} requested"
        for one, name in ((one, one.resource) for one in short)
    )
    return Insufficient(short, f"not now: the node has too little headroom left ({figures})")


def numa_choices(view: NodeView, shape: PodShape) -> list[IdSet] | Insufficient | None:
    """Return the NUMA nodes to bind to, the roomiest first, or None if only the totals matter."""
    if not (shape.qos.numa_binding and view.headroom and view.headroom.by_numa):
        return None
    free, width = _free_by_numa(view), max(shape.qos.numa_count, 1)
    share = _share(shape, width)
    allowed = _roomiest_first(free, shape)
    roomy = [
        node
        for node in allowed
        if all(share.amount(name) <= amount for name, amount in free[node].items())
    ]
    if len(roomy) >= width:
        return [IdSet.of(roomy[at : at + width]) for at in range(len(roomy) - width + 1)]
    short = []
    for name, need in share.items():
        left = tuple((node, free[node][name]) for node in sorted(allowed) if name in free[node])
        if len(allowed) < width or any(amount < need for _, amount in left):
            short.append(Shortfall(name, need, sum(amount for _, amount in left), left))
    where = "on one NUMA node" if width == 1 else f"on each of {width} NUMA nodes"
    where += f" (NUMA {shape.qos.numa_ids})" if shape.qos.numa_ids else ""
    message = f"not now: the pod needs its headroom {where} ({_figures(tuple(short))})"
    return Insufficient(tuple(short), message)


def _free_by_numa(view: NodeView) -> dict[int, dict[str, int]]:
    """Return the headroom left on each NUMA node. Pods without NUMA binding count only in total."""
    free = {node: dict(offer) for node, offer in view.headroom.by_numa} if view.headroom else {}
    for pod in (*view.pods, *view.reserved):
        if pod.shape.qos.numa_binding and pod.shape.uses_headroom:
            # A pod that no record places yet is taken to be where it would be put.
            width = max(pod.shape.qos.numa_count, 1)
            numa = _recorded_numa(view, pod) or IdSet.of(_roomiest_first(free, pod.shape)[:width])
            share = _share(pod.shape, max(len(numa), 1))
            for node in free.keys() & numa:
                free[node] = {r: max(n - share.amount(r), 0) for r, n in free[node].items()}
    return free


def _recorded_numa(view: NodeView, pod: Pod) -> IdSet:
    held = view.state.allocation(pod.key) if view.states and pod.node_name else None
    if held and (numa := IdSet.union(container.mems for container in held.containers)):
        return numa
    holders = view.headroom.holders if view.headroom else ()
    listed = IdSet.of(node for name, node in holders if name == pod.full_name)
    return listed or (pod.prediction.numa_of("") if pod.prediction else EMPTY)


def _roomiest_first(free: dict[int, dict[str, int]], shape: PodShape) -> list[int]:
    allowed = (node for node in free if not shape.qos.numa_ids or node in shape.qos.numa_ids)
    return sorted(allowed, key=lambda node: [-free[node].get(name, 0) for name in RECLAIMED])


def _share(shape: PodShape, width: int) -> Resources:
    return Resources((name, -(-shape.requests.amount(name) // width)) for name in RECLAIMED)


def _figures(short: tuple[Shortfall, ...]) -> str:
    return "; ".join(str(one).rpartition("/")[2] for one in short)
