"""The states that one kubelet may be in, described by what is open instead of listed.

A terminating pod may be released at any time, and so may an init container's memory. Pods that are
admitted meanwhile land accordingly, and pick their devices at random.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.accounting import assign, finish_init, release
from numawise.admission.cache import outcomes
from numawise.admission.free import allocatable_by_numa
from numawise.admission.managed.devices import with_claimed_numa
from numawise.admission.managed.pools import kept_for_pools
from numawise.admission.uncertain.bounds import Bounds, hull_of
from numawise.admission.uncertain.proof import admissions, after_any_decision, kubelet_pins
from numawise.model.decision import Admitted, Decision, Refused, Unknown
from numawise.model.pod import Pod
from numawise.model.prediction import Prediction
from numawise.model.resources import Resources
from numawise.model.shape import ContainerKind
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState, PodAllocation


class Release(Struct, frozen=True):
    """A pod's resources, or only its init containers' memory, going back to the node."""

    key: str
    init_only: bool = False

    def applied(self, state: NodeState) -> NodeState:
        return (finish_init if self.init_only else release)(state, self.key)


class Arrival(Struct, frozen=True):
    """A pod that the kubelet has yet to be seen to admit."""

    pod: Pod
    admitted: bool
    """Whether the engine admits it in the first state."""
    started: bool
    """Whether its init containers are taken to exit before the next pod comes."""
    followed: bool = False
    """Whether our agent, in the first state, puts it on the only NUMA nodes that are recorded."""
    displaces: bool = False
    """Whether our agent, in the first state, takes room from other pods for it."""

    @classmethod
    def of(
        cls, before: NodeState, pod: Pod, decision: Decision, *, started: bool = False
    ) -> "Arrival":
        """Describe a pod by the decision on it in the first state."""
        if not isinstance(decision, Admitted) or not before.setup.managed:
            return cls(pod, isinstance(decision, Admitted), started)
        if decision.claimed_numa:  # it has the same devices in every state
            pod = with_claimed_numa(pod, dict(decision.claimed_numa))
        recorded = (decision.placement.numa(before.setup.machine),)
        if not (pod.node_name or pod.prediction):  # its binding will record this
            pod = replace(pod, prediction=Prediction(recorded))
        followed = bool(pod.prediction and pod.prediction.numa == recorded)
        return cls(pod, True, started, followed, displaces(before, decision))

    def applied(self, before: NodeState, decision: Decision) -> NodeState:
        if isinstance(decision, Admitted):
            return decision.state if self.started else decision.starting_state
        # Until it is seen to fail, it counts against the totals.
        state = decision.state if isinstance(decision, Refused) else before
        return assign(state, PodAllocation(self.pod.key, self.pod.shape.requests))


Step = Arrival | Release
_MAX_CASES = 16
_MAX_CASE_STEPS = 8


class States(Struct, frozen=True, dict=True):
    first: NodeState
    """The state in which nothing is released early, and the lowest devices are picked."""
    leaving: frozenset[str] = frozenset()
    """The keys of the pods that may be released at any time."""
    start: NodeState | None = None
    """The state before `steps`, if there are any."""
    steps: tuple[Step, ...] = ()
    """What has surely happened, in order, from the first admission that is in doubt."""

    @cached_property
    def open(self) -> dict[Release, tuple[ContainerAllocation, ...]]:
        return open_releases(self.first, self.leaving)

    @property
    def is_certain(self) -> bool:
        return not (self.steps or ((self.leaving or self.first.memory) and self.open))

    @property
    def key(self) -> Hashable:
        """A value that is equal only where every pod gets the same verdict."""
        if not self.is_certain:
            return self
        managed = self.first.pods if self.first.setup.managed else ()
        return state_key(self.first), tuple(pod.containers for pod in managed), self.staying

    @cached_property
    def staying(self) -> Resources:
        """What is requested once the leaving pods are gone."""
        pods = self.first.pods if self.leaving else ()
        gone = [pod.requests for pod in pods if pod.key in self.leaving]
        return self.first.requested - Resources.total(gone) if gone else self.first.requested

    @cached_property
    def emptiest(self) -> NodeState:
        """The first state, once everything that is open has been released."""
        state = self.first
        for one in self.open:
            state = one.applied(state)
        return state

    @cached_property
    def bounds(self) -> Bounds:
        start = self.start or self.first
        return bounds_after(start, open_releases(start, self.leaving), self.steps, self.leaving)

    @cached_property
    def cases(self) -> list[Bounds]:
        """Narrower bounds that together hold every state: one for each way the arrivals land."""
        if not self.start or len(self.steps) > _MAX_CASE_STEPS:
            return [self.bounds]
        start, leaving = self.start, self.leaving
        cases = [bounds_after(start, open_releases(start, leaving), (), leaving)]
        for count in range(1, len(self.steps) + 1):
            steps = self.steps[:count]
            after = [_after(one, start, steps, leaving) for one in cases]
            cases = [one for some in after for one in some]
            cases = cases if len(cases) <= _MAX_CASES else [hull_of(some) for some in after]
        return cases

    @cached_property
    def memo(self) -> dict[Hashable, object]:
        """Verdicts that were costly to reach, kept for as long as these states are."""
        return {}

    def with_pod(
        self, pod: Pod, decisions: Sequence[Decision] = (), *, started: bool = False
    ) -> "States":
        """Return the states after the kubelet's decision. `decisions` are its `outcomes`."""
        decisions = decisions or outcomes(self.first, pod)
        step = Arrival.of(self.first, pod, decision := decisions[0], started=started)
        first = step.applied(self.first, decision)
        if self.is_certain and len(decisions) == 1 and not isinstance(decision, Unknown):
            return States(first, self.leaving)
        return self._with_step(step, first)

    def without(self, releases: Iterable[Release]) -> "States":
        """Return the states once these releases have surely taken place."""
        states = self
        for one in releases:
            if (first := one.applied(states.first)) is not states.first or states.steps:
                after = States(first, states.leaving)
                states = states._with_step(one, first) if states.steps else after
        return states

    def counting(self, pods: Sequence[PodAllocation]) -> "States":
        """Return the states with these pods, which pin nothing, counted against the totals."""
        more = Resources.total(one.requests for one in pods)
        return self._changed(
            lambda state: replace(
                state, pods=(*state.pods, *pods), requested=state.requested + more
            )
        )

    def holding(self, pod: PodAllocation) -> "States":
        """Return the states with a pod that is known to hold just this."""
        return self._changed(lambda state: assign(state, pod))

    def under(self, setup: NodeSetup) -> "States":
        return self._changed(lambda state: replace(state, setup=setup))

    def _changed(self, change: Callable[[NodeState], NodeState]) -> "States":
        return States(
            change(self.first), self.leaving, self.start and change(self.start), self.steps
        )

    def _with_step(self, step: Step, first: NodeState) -> "States":
        start = self.start or self.first
        after = States(first, self.leaving, start, (*self.steps, step))
        if (
            self.steps and "bounds" in self.__dict__
        ):  # or placing many pods would take quadratic time
            after.__dict__["bounds"] = hull_of(
                _after(self.bounds, start, after.steps, self.leaving)
            )
        return after


def displaces(before: NodeState, decision: Admitted) -> bool:
    """Tell whether our agent found room only in what other pods hold, or what is kept for them."""
    cpus = decision.placement.cpus
    return decision.state.pods[:-1] != before.pods or bool(cpus and cpus & kept_for_pools(before))


def state_key(state: NodeState) -> Hashable:
    """Return all that a kubelet's verdict depends on: what is taken, but not by whom."""
    return state.setup, state.requested, state.taken_cpus, state.taken_devices, state.memory


def open_releases(
    state: NodeState, leaving: frozenset[str]
) -> dict[Release, tuple[ContainerAllocation, ...]]:
    """Return each release that may come at any time, with what it gives back."""
    found = {}
    for pod in state.pods if leaving or state.memory else ():
        parts = pod.parts
        if pod.key in leaving and any(
            c.cpus or c.memory or c.devices or c.membership for c in parts
        ):
            found[Release(pod.key)] = parts
        if inits := [c for c in parts if c.memory and c.kind is ContainerKind.INIT]:
            memory = tuple(ContainerAllocation(c.name, memory=c.memory) for c in inits)
            found[Release(pod.key, init_only=True)] = memory
    return found


def bounds_after(
    start: NodeState,
    releasable: Mapping[Release, tuple[ContainerAllocation, ...]],
    steps: Sequence[Step],
    leaving: frozenset[str],
) -> Bounds:
    bounds = Bounds.of(start, (one for held in releasable.values() for one in held))
    for count in range(1, len(steps) + 1):
        bounds = hull_of(_after(bounds, start, steps[:count], leaving))
        if count == 1 and not releasable and isinstance(steps[0], Arrival):
            bounds = _devices_only(bounds, start, steps[0], leaving)
    return bounds


def _devices_only(
    bounds: Bounds, start: NodeState, step: Arrival, leaving: frozenset[str]
) -> Bounds:
    """Narrow the bounds after a pod that came to a known state, if just its picks are in doubt."""
    pinned, decision = kubelet_pins(start.setup, step.pod.shape), outcomes(start, step.pod)[0]
    early = any(not pinned.devices.isdisjoint(one) for one in pinned.containers[:-1])
    if early or start.setup.managed or not isinstance(decision, Admitted):
        return bounds
    after = step.applied(start, decision)
    narrow = bounds_after(after, open_releases(after, leaving), (), leaving)
    for resource in pinned.devices:
        narrow.least[resource], narrow.most[resource] = (
            bounds.least[resource],
            bounds.most[resource],
        )
    return narrow


def _after(
    before: Bounds, start: NodeState, steps: Sequence[Step], leaving: frozenset[str]
) -> list[Bounds]:
    """Apply the last of the steps."""
    step = steps[-1]
    if isinstance(step, Arrival):
        # Our agent may still refuse a pod, which gives its devices back.
        shape, may_leave = step.pod.shape, step.pod.key in leaving or start.setup.managed
        if step.admitted and (
            found := admissions(before, shape, leaving=may_leave, started=step.started)
        ):
            return found
        return after_any_decision(before, shape)
    after = before.copy()
    earlier = [
        s for s in steps[:-1] if (s.pod.key if isinstance(s, Arrival) else s.key) == step.key
    ]
    if not earlier and (held := start.allocation(step.key)):
        if step.init_only:
            held = PodAllocation("", containers=open_releases(start, frozenset()).get(step, ()))
        after.release(held)
    elif not step.init_only:  # where it was is not known, so anything may be free
        for resource, sizes in allocatable_by_numa(start.setup).items():
            after.most[resource] = {1 << numa: size for numa, size in sizes.items()}
    return [after]
