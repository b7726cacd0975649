"""Why a kubelet failed a pod, among the pods that were on its node at the time."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.free import held_by_numa
from numawise.cluster.history import arrival
from numawise.cluster.view import NodeView, without
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.placement.fit import bind, fit_resources


class Holding(Struct, frozen=True):
    """What one pod held of a resource that the failed pod was short of."""

    pod: Pod
    resource: str
    amount: int
    numa: int | None = None
    """None if only the node's total counted."""


class Failure(Struct, frozen=True):
    pod: Pod
    view: NodeView | None
    """The node as it was then, as far as that can be told; None if the Node is gone."""
    fit: Fit | None = None
    """The verdict there."""
    holdings: tuple[Holding, ...] = ()

    @property
    def is_explained(self) -> bool:
        """Whether the engine gives the reason that the kubelet gave."""
        ours, theirs = self.fit and self.fit.reason, self.pod.failure
        # Out of several resources, the kubelet names any one.
        short = (f"OutOf{one.resource}" for one in (self.fit.shortfalls if self.fit else ()))
        return ours == theirs or bool(ours and ours.startswith("OutOf") and theirs in short)


def failure_of(pod: Pod, view: NodeView | None, pods: Sequence[Pod]) -> Failure:
    """Replay a refusal. `view` is the pod's node as it is now, and `pods` are the cluster's."""
    if view is None:
        return Failure(pod, None)
    tries = (Failure(pod, one, fit_resources(one, pod)) for one in _likely_states(pod, view, pods))
    first = next(tries)
    found = first if first.is_explained else next((t for t in tries if t.is_explained), first)
    return replace(found, holdings=tuple(_holdings(found))) if found.is_explained else found


def _likely_states(pod: Pod, view: NodeView, pods: Sequence[Pod]) -> Iterator[NodeView]:
    """Yield the node at the time of the refusal. A tie in seconds can go either way."""
    if moment := arrival(pod):
        others = [one for one in pods if one.node_name == pod.node_name and one.key != pod.key]
        ended = [one for one in others if one.ended >= moment >= arrival(one)]
        for tied in (True, False):
            later = [
                p for p in view.pods if arrival(p) > moment or (arrival(p) == moment and not tied)
            ]
            then = without(view, later)
            for other in sorted(ended, key=arrival):
                running = replace(other, finished=False, terminating=False)
                if (found := fit_resources(then, running)).fits:
                    then = bind(then, running, found)
            yield then
    yield view


def _holdings(failure: Failure) -> Iterator[Holding]:
    view, found = failure.view, failure.fit
    assert view and found
    for short in () if found.permanent else found.shortfalls:
        for pod in view.pods:
            held = view.state.allocation(pod.key) if view.states and short.free_by_numa else None
            by_numa = held_by_numa(view.state.setup.machine, held) if held else {}
            for (numa, resource), amount in sorted(by_numa.items()):
                if amount and resource == short.resource:
                    yield Holding(pod, resource, amount, numa)
            if not short.free_by_numa and (amount := pod.shape.requests.amount(short.resource)):
                yield Holding(pod, short.resource, amount)
