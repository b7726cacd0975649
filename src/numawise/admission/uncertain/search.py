"""The search through a kubelet's possible states, for a pod that their bounds do not settle.

One release at a time is tried both ways, and only while the bounds of what is left settle nothing.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.cache import outcomes
from numawise.admission.engine import KUBELET_PROVIDERS, admit
from numawise.admission.free import held_amounts
from numawise.admission.providers.devices import DeviceProvider
from numawise.admission.topology.policy import Affinity
from numawise.admission.topology.provider import Attempt
from numawise.admission.uncertain.bounds import Bounds
from numawise.admission.uncertain.states import Release, States, Step, bounds_after, open_releases
from numawise.model.decision import Admitted, Rejection, Unknown
from numawise.model.pod import Pod
from numawise.model.resources import Resources
from numawise.model.shape import Container
from numawise.model.state import NodeState

SEARCH_BUDGET = 400
"""The most steps for one pod on one node. Past it, the pod waits until less is open."""

Settles = Callable[[NodeState, Sequence[Step], Bounds], bool]
"""Given a state, the steps still to come and the bounds after them, tells whether to stop there."""


def unsettled(
    states: States, wanted: Resources, settles: Settles, budget: Budget
) -> Iterator[NodeState]:
    """Yield each possible state that `settles` does not cover. Raise NoAnswer past the budget."""
    seen, leaving = set[Hashable](), states.leaving

    def ordered(state: NodeState) -> tuple[Release, ...]:
        """Put the largest releases first, as the bounds of small ones are tight already."""
        sizes = {r: held_amounts(held) for r, held in open_releases(state, leaving).items()}
        weights = {r: sum(sizes[r].amount(n) / need for n, need in wanted.items()) for r in sizes}
        return tuple(sorted(sizes, key=lambda release: -weights[release]))

    def branch(
        state: NodeState,
        undecided: tuple[Release, ...],
        later: tuple[Release, ...],
        steps: Sequence[Step],
    ) -> Iterator[NodeState]:
        """`undecided` may come before the next step, and `later` only after it."""
        releases = frozenset((*undecided, *later))
        if (key := (state, undecided, releases, len(steps))) in seen:
            return
        seen.add(key)
        budget.spend(1 + len(state.pods) // 16 + len(steps) // 2)
        if not (undecided or steps):
            yield state
            return
        held = {r: c for r, c in open_releases(state, leaving).items() if r in releases}
        if settles(state, steps, bounds_after(state, held, steps, leaving)):
            return
        if undecided:
            release, rest = undecided[0], undecided[1:]
            yield from branch(release.applied(state), rest, later, steps)
            yield from branch(state, rest, (*later, release) if steps else (), steps)
            return
        for after in _after(state, steps[0], budget):
            yield from branch(after, ordered(after), (), steps[1:])

    start = states.start or states.first
    return branch(start, ordered(start), (), states.steps)


def every_pick_admits(state: NodeState, pod: Pod, budget: Budget) -> bool:
    """Try each device pick that can change the kubelet's verdict, within the budget."""
    providers = (_EarlyPicks(budget), *KUBELET_PROVIDERS[1:])
    return isinstance(admit(state, pod, providers=providers), Admitted)


class _EarlyPicks(DeviceProvider):
    """Makes only one pick for the last container, as no hint comes after it."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def allocate(
        self, attempt: Attempt, container: Container, affinity: Affinity
    ) -> Iterator[Attempt | Rejection]:
        self._budget.spend(4)
        picks = super().allocate(attempt, container, affinity)
        return islice(picks, 1) if container is attempt.pod.shape.containers[-1] else picks


def _after(state: NodeState, step: Step, budget: Budget) -> list[NodeState]:
    if isinstance(step, Release):
        return [step.applied(state)]
    decisions = outcomes(state, step.pod)
    budget.spend(len(decisions))
    if any(isinstance(one, Unknown) for one in decisions):
        raise NoAnswer
    return [step.applied(state, one) for one in decisions]
