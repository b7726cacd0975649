"""Whether a pod is admitted in every state that its kubelet may be in.

Bounds settle most cases at once. Where they do not, one release at a time is tried both ways, and
only for as long as the bounds of what is left prove nothing.
"""

from collections.abc import Hashable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.cache import outcomes
from numawise.admission.engine import TOO_MANY_PICKS, picks_matter
from numawise.admission.free import held_amounts, needed_on_one_numa
from numawise.admission.managed.classes import demands_alignment
from numawise.admission.pins import pins
from numawise.admission.uncertain.bounds import Bounds, admitted
from numawise.admission.uncertain.states import (
    Arrival,
    Release,
    States,
    Step,
    bounds_after,
    open_releases,
)
from numawise.model.decision import Admitted, Decision, Refused, Unknown
from numawise.model.idset import IdSet
from numawise.model.kubelet import TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.prediction import Prediction
from numawise.model.resources import CPU, Resources
from numawise.model.shape import ContainerKind
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState

SEARCH_BUDGET = 400
"""The most steps for one pod on one node. Past it, the pod waits until less is open."""
_UNDECIDED = Unknown(
    "not now: the verdict depends on pods that are still starting or terminating,"
    " or on which devices the kubelet picks"
)


class Verdict(Struct, frozen=True):
    outcomes: tuple[Decision, ...]
    """The engine's outcomes in the first state."""
    refusal: Refused | Unknown | None = None
    """What may happen instead; None if the pod is surely admitted."""
    certain: bool = True
    """Whether a refusal is all that can happen."""
    landings: tuple[IdSet, ...] = ()
    """The sets of NUMA nodes that it may land on, the first state's first. Empty if too many."""
    preferred: bool = True
    """Whether it is as well aligned in the other states as in the first."""

    @property
    def admissions(self) -> list[Admitted]:
        return [one for one in self.outcomes if isinstance(one, Admitted)]


def verdict(states: States, pod: Pod) -> Verdict:
    setup, decisions = states.first.setup, outcomes(states.first, pod)
    admissions = [one for one in decisions if isinstance(one, Admitted)]
    others = [d for d in decisions if not isinstance(d, Admitted) and d is not TOO_MANY_PICKS]
    if others:
        refusal = next((one for one in others if isinstance(one, Refused)), others[0])
        return Verdict(decisions, refusal, not admissions and not _may_admit(states, pod))
    landings = dict.fromkeys(landing(setup, one.placement.containers) for one in admissions)
    if states.is_certain and len(admissions) == len(decisions):
        return Verdict(decisions, landings=tuple(landings))
    key = pod.shape, pod.prediction
    if (search := states.memo.get(key)) is None:
        search = states.memo[key] = _Search(states, pod, admissions)
    assert isinstance(search, _Search)
    if search.refusal:
        return Verdict(decisions, search.refusal, certain=False)
    if search.landings is not None:
        landings |= dict.fromkeys(map(IdSet, sorted(search.landings)))
    named = () if search.landings is None else tuple(landings)
    return Verdict(decisions, landings=named, preferred=search.preferred)


def landing(setup: NodeSetup, containers: Iterable[ContainerAllocation]) -> IdSet:
    """Return the checkable NUMA nodes: init memory is freed, and unaligned devices are random."""
    aligns = setup.managed or setup.config.topology_policy is not TopologyPolicy.NONE
    sets = []
    for container in containers:
        sets.append(setup.machine.numa_of(container.cpus))
        sets += [container.mems] if container.kind is not ContainerKind.INIT else []
        sets += [device.numa for device in container.devices if aligns]
    return IdSet.union(sets)


def _may_admit(states: States, pod: Pod) -> bool:
    """Tell whether another state may admit a pod that the first refuses."""
    if states.is_certain:
        return False
    setup = states.first.setup
    if needed := needed_on_one_numa(setup, pod.shape):
        most = states.bounds.most
        if not any(all(most[r][mask] >= n for r, n in needed.items()) for mask in most[CPU]):
            return False
    if any(isinstance(one, Admitted) for one in outcomes(states.emptiest, pod)):
        return True
    left = setup.allocatable - states.emptiest.requested
    return bool(states.steps) and not pod.shape.requests - left


class _Search:
    """The verdict on a pod that the first state admits."""

    def __init__(self, states: States, pod: Pod, admissions: Sequence[Admitted]) -> None:
        self.refusal: Refused | Unknown | None = None
        self.landings: set[int] | None = set()
        self.preferred = True
        self._setup, self._leaving = states.first.setup, states.leaving
        self._budget, self._seen = Budget(SEARCH_BUDGET), set[Hashable]()
        self._pod = pod
        if self._setup.managed:
            numa = landing(self._setup, admissions[0].placement.containers)
            if _agent_keeps_place(states, pod, numa):
                return
            recorded = tuple({landing(self._setup, a.placement.containers): 0 for a in admissions})
            self._pod = replace(pod, prediction=pod.prediction or Prediction(recorded))
        elif self._proves(states.bounds):
            return
        start = states.start or states.first
        try:
            self._try(states.emptiest)
            self._branch(start, self._ordered(start), (), states.steps)
        except NoAnswer:
            self.refusal = self.refusal or _UNDECIDED
        self._seen.clear()

    def _proves(self, bounds: Bounds) -> bool:
        if after := admitted(bounds, self._pod.shape):
            self._note(after.landings, after.preferred)
        return after is not None

    def _note(self, landings: Iterable[int] | None, preferred: bool) -> None:
        self.preferred &= preferred
        if landings is None or self.landings is None:
            self.landings = None
        elif not self._setup.managed:  # there the binding decides
            self.landings.update(landings)

    def _try(self, state: NodeState) -> None:
        """Ask the engine about one state. Raise NoAnswer unless it surely admits the pod."""
        for decision in outcomes(state, self._pod):
            self._budget.spend()
            if isinstance(decision, Admitted):
                numa = landing(self._setup, decision.placement.containers)
                self._note([numa.bits], bool(decision.aligned))
            elif decision is not TOO_MANY_PICKS:
                self.refusal = decision
                raise NoAnswer
            elif picks_matter(self._setup, self._pod.shape):
                raise NoAnswer
            else:
                self._note(None, False)

    def _branch(
        self,
        state: NodeState,
        undecided: tuple[Release, ...],
        later: tuple[Release, ...],
        steps: Sequence[Step],
    ) -> None:
        """Follow every outcome. `undecided` may come before the next step, and `later` after."""
        releases = frozenset((*undecided, *later))
        if (key := (state, undecided, releases, len(steps))) in self._seen:
            return
        self._seen.add(key)
        self._budget.spend(1 + len(state.pods) // 16 + len(steps) // 2)
        if not (undecided or steps):
            self._try(state)
            return
        held = {r: c for r, c in open_releases(state, self._leaving).items() if r in releases}
        if not self._setup.managed and self._proves(
            bounds_after(state, held, steps, self._leaving)
        ):
            return
        if undecided:
            release, rest = undecided[0], undecided[1:]
            self._branch(release.applied(state), rest, later, steps)
            self._branch(state, rest, (*later, release) if steps else (), steps)
            return
        for after in self._after(state, steps[0]):
            self._branch(after, self._ordered(after), (), steps[1:])

    def _after(self, state: NodeState, step: Step) -> list[NodeState]:
        if isinstance(step, Release):
            return [step.applied(state)]
        decisions = outcomes(state, step.pod)
        if any(isinstance(one, Unknown) for one in decisions):
            raise NoAnswer
        return [step.applied(state, one) for one in decisions]

    def _ordered(self, state: NodeState) -> tuple[Release, ...]:
        """Put the largest releases first, as the bounds of small ones are tight already."""
        sizes = {r: held_amounts(held) for r, held in open_releases(state, self._leaving).items()}
        wanted = pins(self._setup, self._pod.shape).held

        def weight(release: Release) -> float:
            return -sum(sizes[release].amount(name) / need for name, need in wanted.items())

        return tuple(sorted(sizes, key=weight))


def _agent_keeps_place(states: States, pod: Pod, numa: IdSet) -> bool:
    """Tell whether our agent can follow the pod's binding to `numa` in every state.

    It can if releases only add room there, and the kubelet's random picks cannot get in the way.
    """
    setup, shape = states.first.setup, pod.shape
    pinned = pins(setup, shape)
    for step in states.steps:
        if isinstance(step, Arrival) and (shape.qos.whole_cores or not _is_steered(setup, step)):
            return False
    lenient = setup.config.topology_policy in (TopologyPolicy.NONE, TopologyPolicy.BEST_EFFORT)
    if lenient and not demands_alignment(shape):
        return not picks_matter(setup, shape)
    freed_devices = any(one.devices for held in states.open.values() for one in held)
    if any(map(pinned.held.amount, pinned.devices)) and (
        freed_devices or TOO_MANY_PICKS in outcomes(states.first, pod)
    ):
        return False
    return len(numa) <= 1 or shape.qos.numa_binding or len(shape.containers) == 1


def _is_steered(setup: NodeSetup, step: Arrival) -> bool:
    """Tell whether it takes the same amounts from one NUMA node, whatever has been released."""
    pinned, prediction = pins(setup, step.pod.shape), step.pod.prediction
    return (
        step.admitted
        and prediction is not None
        and [len(numa) for numa in prediction.numa] == [1]
        and Resources.total(pinned.containers) == pinned.running
        and not any(map(pinned.held.amount, pinned.devices))
    )
