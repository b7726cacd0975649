"""Whether a pod is admitted in every state that its kubelet may be in."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from numawise.admission.budget import Budget, NoAnswer
from numawise.admission.cache import outcomes
from numawise.admission.engine import TOO_MANY_PICKS, picks_matter
from numawise.admission.free import needed_on_one_numa
from numawise.admission.kubelet.totals import out_of
from numawise.admission.kubelet.versions import behaviour_of
from numawise.admission.pins import pins
from numawise.admission.topology.alignment import may_misalign
from numawise.admission.uncertain import managed
from numawise.admission.uncertain.bounds import Bounds
from numawise.admission.uncertain.proof import admitted, affinities
from numawise.admission.uncertain.search import (
    SEARCH_BUDGET,
    every_pick_admits,
    paid_outcomes,
    unsettled,
)
from numawise.admission.uncertain.states import (
    States,
)
from numawise.model.decision import Admitted, Decision, Refused, Unknown
from numawise.model.idset import IdSet
from numawise.model.kubelet import STRICT_POLICIES, CpuOption, TopologyPolicy
from numawise.model.pod import Pod
from numawise.model.prediction import Prediction
from numawise.model.resources import CPU
from numawise.model.shape import ContainerKind, PodShape
from numawise.model.state import ContainerAllocation, NodeSetup, NodeState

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
    decisions = outcomes(states.first, pod)
    if refusal := _refusal(decisions):
        admits = _has_admission(states.first, pod, decisions) or _may_admit(states, pod)
        return Verdict(decisions, refusal, certain=not admits)
    found = Verdict(decisions, landings=_landings(states.first.setup, decisions))
    if states.is_certain and TOO_MANY_PICKS not in decisions:
        return found
    key = pod.shape, pod.prediction
    if (judged := states.memo.get(key)) is None:
        judged = states.memo[key] = _Judgement(states, pod, found.landings, Budget(SEARCH_BUDGET))
    assert isinstance(judged, _Judgement)
    if judged.refusal:
        return _steered(states, pod) or Verdict(decisions, judged.refusal, certain=False)
    named = dict.fromkeys((*found.landings, *map(IdSet, sorted(judged.landings or ()))))
    landings = () if judged.landings is None else tuple(named)
    return Verdict(decisions, landings=landings, preferred=judged.preferred)


def surely_admitted(states: States, pod: Pod, budget: Budget) -> bool:
    """Tell whether a pod that is already bound is admitted in every state, within a budget."""
    decisions = paid_outcomes(states.first, pod, budget)
    if _refusal(decisions):
        return False
    if states.is_certain and TOO_MANY_PICKS not in decisions:
        return True
    return not _Judgement(states, pod, (), budget).refusal


def surely_aligned(states: States, pod: Pod) -> bool:
    """Tell whether a pod that is surely admitted is aligned after every pick in every state.

    `Verdict.preferred` is what proving admission happened to show. This searches for the answer.
    """
    setup, budget = states.first.setup, Budget(SEARCH_BUDGET)

    def proves(_: NodeState, bounds: Bounds) -> bool:
        after = None if setup.managed else admitted(bounds, pod.shape)
        return after is not None and after.preferred

    def aligns(state: NodeState) -> bool:
        decisions = paid_outcomes(state, pod, budget)
        return all(isinstance(one, Admitted) and one.pins_aligned for one in decisions)

    if not may_misalign(setup):
        return True
    if (found := states.memo.get(key := (surely_aligned, pod.shape, pod.prediction))) is None:
        try:
            found = all(map(aligns, unsettled(states, pod.shape, proves, budget)))
        except NoAnswer:
            found = False
        states.memo[key] = found
    return bool(found)


def _refusal(decisions: Sequence[Decision]) -> Refused | Unknown | None:
    others = [d for d in decisions if not isinstance(d, Admitted) and d != TOO_MANY_PICKS]
    return min(others, key=lambda one: isinstance(one, Unknown)) if others else None


def _landings(setup: NodeSetup, decisions: Sequence[Decision]) -> tuple[IdSet, ...]:
    each = [landing(setup, one.placement.parts) for one in decisions if isinstance(one, Admitted)]
    return tuple(dict.fromkeys(each))


def _steered(states: States, pod: Pod) -> Verdict | None:
    """Find one NUMA node that surely holds a pod which our agent would spread over several."""
    setup = states.first.setup
    if not setup.managed or pod.prediction or len(pod.shape.containers) == 1:
        return None
    state = managed.fullest(states.first, states.steps, pod.shape)
    for numa in (IdSet(1 << one) for one in setup.machine.numa_ids):
        steered = replace(pod, prediction=Prediction((numa,)))
        if state and managed.landings(state, states.bounds, steered) == {numa.bits}:
            return Verdict(outcomes(states.first, steered), landings=(numa,))
    return None


@lru_cache(maxsize=1024)
def landing(setup: NodeSetup, containers: tuple[ContainerAllocation, ...]) -> IdSet:
    """Return the checkable NUMA nodes: init memory is freed, and unaligned devices are random."""
    aligns = setup.managed or setup.config.topology_policy is not TopologyPolicy.NONE
    sets = []
    for container in containers:
        sets.append(setup.machine.numa_of(container.cpus))
        sets += [container.mems] if container.kind is not ContainerKind.INIT else []
        sets += [container.device_numa] if aligns and container.devices else []
    return IdSet.union(sets)


def _has_admission(state: NodeState, pod: Pod, decisions: Sequence[Decision]) -> bool:
    unlisted = TOO_MANY_PICKS in decisions and picks_matter(state.setup, pod.shape)
    return unlisted or any(isinstance(one, Admitted) for one in decisions)


def _may_admit(states: States, pod: Pod) -> bool:
    """Tell whether another state may admit a pod that the first refuses."""
    setup, shape = states.first.setup, pod.shape
    if (states.is_certain and not states.leaving) or out_of(setup, states.staying, shape):
        return False

    def lacks_room(_: NodeState, bounds: Bounds) -> bool:
        needed, most = needed_on_one_numa(setup, shape), bounds.most
        return not any(all(most[r][mask] >= n for r, n in needed.items()) for mask in most[CPU])

    def admits(state: NodeState) -> bool:
        state = replace(state, requested=states.staying)
        return _has_admission(state, pod, paid_outcomes(state, pod, budget))

    if lacks_room(states.first, states.bounds):
        return False
    if (found := states.memo.get(key := (_may_admit, shape, pod.prediction))) is None:
        budget = Budget(SEARCH_BUDGET // 2)
        try:
            found = admits(states.emptiest) or (
                (bool(states.steps) or not _likes_room(setup, shape))
                and any(map(admits, unsettled(states, shape, lacks_room, budget)))
            )
        except NoAnswer:
            found = True
        states.memo[key] = found
    return bool(found)


def _likes_room(setup: NodeSetup, shape: PodShape) -> bool:
    """Tell whether a release can never turn this pod's admission into a refusal."""
    pinned, config = pins(setup, shape), setup.config
    if setup.managed:
        return managed.likes_room(setup, shape) and not any(map(pinned.held.amount, pinned.devices))
    strict = config.topology_policy in STRICT_POLICIES
    once = sum(asks != {} for asks, _ in affinities(setup, shape)) <= 1
    # A pod that gets no memory hint at all may still be admitted, piece by piece or across groups.
    one_piece = len(shape.containers) == 1 or pinned.as_one
    guarded = one_piece and behaviour_of(config.version).guards_memory_groups
    quirky = CpuOption.DISTRIBUTE_ACROSS_NUMA in config.cpu_options or (
        pinned.memory and not guarded
    )
    return not quirky and (once if strict else not pinned.memory)


class _Judgement:
    """The verdict on a pod that the first state admits."""

    def __init__(
        self, states: States, pod: Pod, recorded: tuple[IdSet, ...], budget: Budget
    ) -> None:
        """`recorded` is what the pod's binding will record, if it has no prediction yet."""
        self.refusal: Refused | Unknown | None = None
        self.landings: set[int] | None = set()
        self.preferred = True
        self._setup, self._budget = states.first.setup, budget
        steers = self._setup.managed and recorded and not pod.prediction
        self._pod = replace(pod, prediction=Prediction(recorded)) if steers else pod
        if self._settles(states, needs_landings=bool(recorded and pod.prediction)):
            return
        try:
            if not states.is_certain:  # the likeliest state to refuse what the first admits
                self._try(states.emptiest)
            for state in unsettled(states, pod.shape, self._proves, budget):
                self._try(state)
        except NoAnswer:
            self.refusal = self.refusal or _UNDECIDED
        unnamed = self._setup.managed and recorded and self.landings is None
        if unnamed and not managed.is_lenient(self._setup, pod.shape):
            self.refusal = self.refusal or _UNDECIDED  # its binding would record nothing

    def _settles(self, states: States, *, needs_landings: bool) -> bool:
        """Try to do without a search."""
        first, bounds, shape = states.first, states.bounds, self._pod.shape
        if not self._setup.managed:
            return self._proves(first, bounds) or (
                len(states.cases) > 1 and all(self._proves(first, one) for one in states.cases)
            )
        if (state := managed.fullest(first, states.steps, shape)) and self._follows(state, bounds):
            return True
        loose = managed.unsteered(first, states.steps, whole_cores=shape.qos.whole_cores)
        if loose is None or needs_landings or not admitted(bounds, shape):
            return False
        if settled := managed.admits_unsteered(first, loose, bounds, shape):
            self._note(None, False)
        return settled

    def _follows(self, fullest: NodeState, bounds: Bounds) -> bool:
        if landings := managed.landings(fullest, bounds, self._pod):
            # Only on one NUMA node is the pod sure to be on as few as it could be.
            self._note(landings, all(bits.bit_count() <= 1 for bits in landings))
        return landings is not None

    def _proves(self, state: NodeState, bounds: Bounds) -> bool:
        if self._setup.managed:
            fullest = managed.fullest(state, (), self._pod.shape)
            return fullest is not None and self._follows(fullest, bounds)
        if after := admitted(bounds, self._pod.shape):
            self._note(after.landings, after.preferred)
        return after is not None

    def _note(self, landings: Iterable[int] | None, preferred: bool) -> None:
        self.preferred &= preferred
        if landings is None or self.landings is None:
            self.landings = None
        else:
            self.landings.update(landings)

    def _try(self, state: NodeState) -> None:
        """Ask the engine about one state. Raise NoAnswer unless it surely admits the pod."""
        for decision in paid_outcomes(state, self._pod, self._budget):
            if isinstance(decision, Admitted):
                numa = landing(self._setup, decision.placement.parts)
                self._note([numa.bits], bool(decision.pins_aligned))
            elif decision is not TOO_MANY_PICKS:
                self.refusal = decision
                raise NoAnswer
            elif picks_matter(self._setup, self._pod.shape) and (
                self._setup.managed or not every_pick_admits(state, self._pod, self._budget)
            ):
                raise NoAnswer
            else:
                self._note(None, False)
