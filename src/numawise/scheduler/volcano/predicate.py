"""Whether Volcano may use a node for a task, and if not, whether it should evict pods there.

A refusal is `permanent` if Volcano's evictions cannot help. It picks victims by totals, so where
it sees room it would evict nobody, and would stop looking at other nodes.
"""

from collections.abc import Collection

from numawise.cluster.view import NodeView, settled
from numawise.model.fit import Fit
from numawise.model.job import Job
from numawise.model.pod import Pod
from numawise.placement.orders import fit_in_any_order
from numawise.scheduler.ledger.node import RESERVED
from numawise.scheduler.refusals import Refusal
from numawise.scheduler.volcano.unbound import Unbound
from numawise.scheduler.volcano.wire import Vacancy

_NEEDS_VICTIMS = "not now: the pod fits only if others are evicted"
_HELD = f"{RESERVED}: not now: the room is held for a pod that waits for others to leave"


def refusal_on(
    view: NodeView, unbound: Unbound, pod: Pod, vacancy: Vacancy, evictable: Collection[str]
) -> Job[Refusal | None]:
    """Return None if the task passes. `evictable` has the keys of Volcano's possible victims."""
    if vacancy is Vacancy.AFTER_EVICTIONS:
        emptied = _without(view, {*unbound.releasing, *evictable})
        found = yield from fit_in_any_order(emptied, unbound.arriving, pod)
        if found.fits:
            return Refusal(_NEEDS_VICTIMS)
        return refusal_of(found, permanent=True)
    if vacancy is Vacancy.AFTER_RELEASES:
        later = yield from _once_released(view, unbound, pod)
        return None if later.fits else refusal_of(later, permanent=True)
    now = yield from fit_in_any_order(view, unbound.arriving, pod)
    if now.fits:
        is_free = not unbound.pipelined or (yield from _once_released(view, unbound, pod)).fits
        return None if is_free else Refusal(_HELD, vacancy is Vacancy.NOW)
    if now.permanent or vacancy is Vacancy.UNSTATED:
        return refusal_of(now, permanent=now.permanent)
    return refusal_of(now, permanent=not (yield from _once_released(view, unbound, pod)).fits)


def refusal_of(found: Fit, *, permanent: bool) -> Refusal:
    """The node is not named, so that Volcano adds up the nodes that have one message."""
    return Refusal(f"{found.reason}: {found.message}", permanent)


def _once_released(view: NodeView, unbound: Unbound, pod: Pod) -> Job[Fit]:
    """A pipelined task that will not fit anyway holds no room, or it would close the node."""
    future, others = _without(view, unbound.releasing), list(unbound.arriving)
    for waiting in unbound.pipelined:
        if (yield from fit_in_any_order(future, others, waiting)).fits:
            others.append(waiting)
    return (yield from fit_in_any_order(future, others, pod))


def _without(view: NodeView, keys: Collection[str]) -> NodeView:
    return settled(view, [pod for pod in view.pods if pod.key in keys])
