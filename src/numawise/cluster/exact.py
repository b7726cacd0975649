"""A node's states from our own report, which names every holder by UID.

Pods that the report lacks are replayed in the order they were bound. Between any two of them, a
terminating pod may have been released and an init container may have exited, so both are tried.
"""

from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from numawise.admission.accounting import assign, finish_init, release
from numawise.admission.cache import outcomes
from numawise.admission.pins import pins
from numawise.cluster.reconcile import with_named_pods
from numawise.cluster.states import MAX_STATES, state_key
from numawise.model.cluster import Report
from numawise.model.decision import Admitted, Refused
from numawise.model.pod import Pod
from numawise.model.resources import Resources
from numawise.model.shape import ContainerKind, PodShape
from numawise.model.state import NodeState, PodAllocation

MAX_REPLAYS = 200
"""The most admissions to try when checking the orders that a restarted kubelet might take."""


class _TooMany(Exception):
    pass


def exact_states(
    report: Report, allocatable: Resources, history: Sequence[Pod]
) -> tuple[NodeState, ...]:
    """Return the kubelet's possible states when the next pod comes, or none if they are too many.

    `history` has each pod as it was bound and, marked finished, again where it ended. The first
    state is the one in which nothing was released early.
    """
    state = _reported(report, allocatable, history)
    listed = {held.key for held in state.pods}
    leaving = [pod.key for pod in history if pod.terminating and not pod.finished]
    states = [state]
    unpinned: dict[str, PodAllocation] = {}
    try:
        for pod in history:
            if pod.finished:
                unpinned.pop(pod.key, None)
                states = [release(one, pod.key) for one in states]
            elif pod.key not in listed and pins(state.setup, pod.shape).held:
                states = [
                    after for one in _with_releases(states, leaving) for after in _after(one, pod)
                ]
            elif pod.key not in listed:
                unpinned[pod.key] = PodAllocation(pod.key, pod.shape.requests)
        if unpinned:
            more = Resources.total(held.requests for held in unpinned.values())
            states = [
                replace(one, pods=(*one.pods, *unpinned.values()), requested=one.requested + more)
                for one in states
            ]
        return tuple(_with_releases(states, [key for key in leaving if key not in unpinned]))
    except _TooMany:
        return ()


def admits_after_restart(
    report: Report, allocatable: Resources, history: Sequence[Pod], pod: Pod
) -> bool:
    """Tell whether the pod and the unreported pods are also admitted in order of creation.

    A kubelet that restarts or relists sorts new pods that way, and ties fall any way.
    """
    state = _reported(report, allocatable, history)
    latest = {other.key: other for other in history}.values()
    pending = [
        other
        for other in (*latest, pod)
        if not (other.finished or other.terminating or state.allocation(other.key))
        and pins(state.setup, other.shape).held
    ]
    if len({other.shape for other in pending}) < 2:
        return True
    for other in latest:
        state = release(state, other.key) if other.finished else state
    leaving = [other.key for other in latest if other.terminating]
    seen: set[Hashable] = set()

    def admits(state: NodeState, rest: list[Pod]) -> bool:
        for next_pod in {p.shape: p for p in rest if p.created == rest[0].created}.values():
            later = [other for other in rest if other is not next_pod]
            for one in _with_releases([state], leaving):
                if (key := (_identity(one), next_pod.key, *(p.key for p in later))) in seen:
                    continue
                seen.add(key)
                if len(seen) > MAX_REPLAYS or not all(
                    isinstance(decision, Admitted) and admits(decision.starting_state, later)
                    for decision in outcomes(one, next_pod)
                ):
                    return False
        return True

    try:
        return admits(state, sorted(pending, key=lambda other: other.created))
    except _TooMany:
        return False


def unlisted_shapes(report: Report, history: Sequence[Pod]) -> set[PodShape]:
    """Return unreported pinned pods' shapes. Only one unlike the pod's can fail it on restart."""
    setup, listed = report.state.setup, {held.key for held in report.state.pods}
    return {p.shape for p in history if p.key not in listed and pins(setup, p.shape).held}


def _reported(report: Report, allocatable: Resources, history: Sequence[Pod]) -> NodeState:
    return with_named_pods(report, allocatable, [pod for pod in history if not pod.finished])


def _after(state: NodeState, pod: Pod) -> Iterable[NodeState]:
    for decision in outcomes(state, pod):
        if isinstance(decision, Admitted):
            yield decision.starting_state
        elif isinstance(decision, Refused):
            # Until it is seen to fail, it counts against the totals.
            yield assign(decision.state, PodAllocation(pod.key, pod.shape.requests))
        else:
            raise _TooMany


def _with_init_memory(state: NodeState) -> list[str]:
    """Return the keys of the pods whose init containers hold memory."""
    if not state.memory:
        return []
    return [
        pod.key
        for pod in state.pods
        if any(c.memory and c.kind is ContainerKind.INIT for c in pod.containers)
    ]


def _identity(state: NodeState) -> Hashable:
    """Return a key that includes who holds what, since pods are still to leave."""
    return state_key(state), frozenset(state.pods)


def _with_releases(states: list[NodeState], leaving: list[str]) -> list[NodeState]:
    changes = [(release, key) for key in leaving]
    changes += [
        (finish_init, key) for key in sorted({k for s in states for k in _with_init_memory(s)})
    ]
    if len(states) == 1 and not changes:
        return states
    found = {_identity(state): state for state in states}
    for change, key in changes:
        for state in list(found.values()):
            if (after := change(state, key)) is not state:
                found.setdefault(_identity(after), after)
        if len(found) > MAX_STATES:
            raise _TooMany
    if len(found) > MAX_STATES:
        raise _TooMany
    return list(found.values())
