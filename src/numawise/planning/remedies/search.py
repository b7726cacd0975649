"""Chooses which changes to try on which nodes, and in which order to offer them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.pod import Pod
from numawise.model.resources import may_be_device
from numawise.placement.claims import CLAIMS_UNMET, needs_on
from numawise.placement.fit import NOT_ALIGNED
from numawise.planning.remedies import larger, nodes, pinning, smaller
from numawise.planning.remedies.access import opened
from numawise.planning.remedies.pastes import pod_change
from numawise.planning.remedies.peers import PeerRemedies
from numawise.planning.remedies.remedy import Remedy, RemedyKind, Trial

Refusal = tuple[NodeView, Fit]

MAX_NODES_TRIED = 40
"""The most nodes on which to try a change that takes many verdicts. The nearest come first."""
_ORDER = list(RemedyKind)


def remedies(refusals: Sequence[Refusal], pod: Pod, views: Sequence[NodeView] = ()) -> list[Remedy]:
    """Find remedies on these nodes, the one that a person would choose first.

    If a node admits the pod, the only remedies are those that get an unpinned pod pinned.
    `views` has the whole cluster, if rules on other pods concern this one.
    """
    rules = PeerRemedies(views, pod) if pod.constraints.peers else None
    trials = [Trial(view, pod, found) for view, found in refusals]
    trials = [replace(one, permits=rules.permits) for one in trials] if rules else trials
    if fitting := [trial for trial in trials if trial.found.fits]:
        found = (
            _pinned(fitting + _nearest(_refused(trials))) if pinning.unpinned(fitting[0]) else []
        )
    else:
        found = _admitted(trials, pod, rules)
    # Rounding down may end where lowering does, and the released name for that stays.
    found.sort(key=lambda trial: trial.steps[-1].kind is not RemedyKind.SMALLER_REQUEST)
    distinct: dict[Hashable, Trial] = {}
    for trial in found:
        distinct.setdefault((trial.pod, *filter(None, (s.paste for s in trial.steps))), trial)
    return [_remedy(one, pod) for one in sorted(distinct.values(), key=lambda t: _cost(t, pod))]


def _admitted(trials: Sequence[Trial], pod: Pod, rules: PeerRemedies | None) -> list[Trial]:
    """Try single changes. Two are offered only where they cost the pod less than any one."""
    reachable = [one for one in map(opened, trials) if one]
    cleared = rules and rules.cleared([one for one in reachable if not one.steps])
    reachable = rules.relaxed(reachable) if rules else reachable
    enough: dict[frozenset[RemedyKind], Trial] = {}
    for trial in sorted((t for t in reachable if t.found.fits), key=lambda t: _cost(t, pod)):
        kinds = frozenset(step.kind for step in trial.steps)
        if not any(earlier <= kinds for earlier in enough):
            enough[kinds] = trial
    refused = _refused(trial for trial in reachable if not trial.steps)
    nearest = _nearest(refused)
    found = [*enough.values(), *_room(refused), *_pinned(nearest)]
    if cleared:
        removals = [t for t in (cleared, *found) if t.steps[0].kind is RemedyKind.REMOVE_PODS]
        fewest = min(removals, key=lambda trial: len(trial.steps[0].pods))
        found = [*(t for t in found if t.steps[0].kind is not RemedyKind.REMOVE_PODS), fewest]

    def add_if_better(more: Iterable[Trial | None], most: int) -> None:
        best = min((_loss(trial, pod) for trial in found), default=None)
        better = (t for t in more if t and t.found.fits and (not best or _loss(t, pod) < best))
        found.extend(sorted(better, key=lambda trial: _cost(trial, pod))[:most])

    closed = _nearest(_refused(trial for trial in reachable if trial.steps))
    add_if_better([*_room(closed), *_pinned(closed)], most=2)
    if not found or all(_loss(trial, pod)[0] for trial in found):
        few = _nearest([*nearest, *closed])[: nodes.MAX_NODES_SEARCHED]
        add_if_better(map(smaller.several_smaller, few), most=1)
    return found


def _room(trials: Sequence[Trial]) -> list[Trial]:
    """Return one change of each kind that makes room for the pod."""
    roomy = [trial for trial in trials if trial.view.states and not trial.lacking]
    found = [
        _first(larger.larger_request, filter(larger.may_be_too_narrow, roomy)),
        *smaller.smaller_requests(trials),
        _first(nodes.other_reserved_cpus, filter(nodes.may_move_reserved_cpus, roomy)),
        nodes.fewer_pods(trials),
        nodes.other_scope(roomy),
        nodes.other_policy(roomy),
    ]
    return [trial for trial in found if trial and trial.found.fits]


def _pinned(trials: Sequence[Trial]) -> list[Trial]:
    """Return the pod with complete limits and whole cores, rounded up and rounded down."""

    def candidates(up: bool) -> Iterator[Trial]:
        for trial in trials[:MAX_NODES_TRIED]:
            why = pinning.unpinned(trial)
            for limited in pinning.with_limits(trial) if why else [trial]:
                after = pinning.rounded(limited, up=up)
                is_mended = pinning.is_pinned(after) if why else not pinning.unpinned(after)
                if after.steps != trial.steps and is_mended:
                    yield after

    found = [next((t for t in candidates(up) if t.found.fits), None) for up in (True, False)]
    if any(found):
        return [trial for trial in found if trial]
    # Once pinned, the pod may need more room, or a wider request, than it did.
    newly = [t for t in candidates(True) if t.steps[-1].kind is RemedyKind.COMPLETE_LIMITS]
    ways = [trial for trial in _room(newly) if trial.found.aligned is not False]
    return sorted(ways, key=lambda trial: _cost(trial, trials[0].pod))[:1]


def _refused(trials: Iterable[Trial]) -> list[Trial]:
    """Return one node of each kind, among those that refuse for lack of room."""
    kinds: dict[Hashable, Trial] = {}
    for trial in trials:
        view, found = trial.view, trial.found
        is_short = found.reason == NOT_ALIGNED or (
            found.reason == CLAIMS_UNMET and not found.permanent
        )
        if not found.fits and (found.shortfalls or found.decision or is_short):
            shapes = tuple(other.shape for other in view.pods)
            kind = view.node.allocatable, view.headroom, shapes, view.states and view.states.key
            devices = view.dra if view.dra and needs_on(view, trial.pod) else None
            kinds.setdefault((kind, devices, len(trial.steps)), trial)
    return list(kinds.values())


def _nearest(trials: Iterable[Trial]) -> list[Trial]:
    """Return the nodes that lack the smallest share: in total, then on their best NUMA node."""

    def distance(trial: Trial) -> tuple[float, float, int]:
        short = [one for one in trial.found.shortfalls if one.need]
        in_total = sum(max(one.need - one.free, 0) / one.need for one in short)
        on_one = sum(
            max(one.need - max((n for _, n in one.free_by_numa), default=one.free), 0) / one.need
            for one in short
        )
        return in_total, on_one, len(trial.steps)

    return sorted(trials, key=distance)[:MAX_NODES_TRIED]


def _first(change: Callable[[Trial], Trial | None], trials: Iterable[Trial]) -> Trial | None:
    return next(filter(None, map(change, _nearest(trials))), None)


def _loss(trial: Trial, pod: Pod) -> tuple[bool, bool, bool]:
    """Tell whether the pod loses devices, its alignment, or more than half of a request."""
    before, after = pod.shape.requests, trial.pod.shape.requests
    return (
        any(may_be_device(name) and after.amount(name) < n for name, n in before.items()),
        trial.found.aligned is False,
        any(after.amount(name) * 2 < n for name, n in before.items()),
    )


def _cost(trial: Trial, pod: Pod) -> tuple[object, ...]:
    kinds = sorted((_ORDER.index(step.kind) for step in trial.steps), reverse=True)
    lost = pod.shape.requests - trial.pod.shape.requests
    share = sum(amount / pod.shape.requests[name] for name, amount in lost.items())
    new_rules = len(trial.pod.constraints.tolerations) - len(trial.pod.constraints.node_selector)
    return _loss(trial, pod), kinds, share, new_rules, not trial.found.aligned


def _remedy(trial: Trial, pod: Pod) -> Remedy:
    (*earlier, last), name = trial.steps, trial.view.node.name
    words = ", and also ".join(step.words for step in trial.steps)
    count = {1: "", 2: "takes both, and "}.get(len(trial.steps), "takes all of these, and ")
    message = f"{words[0].upper()}{words[1:]}: it {count}then fits {name} ({trial.found.message})."
    pastes = [pod_change(pod, trial.pod), *(step.paste for step in trial.steps)]
    return Remedy(
        last.kind,
        name,
        " ".join([message, *(step.caveat for step in trial.steps if step.caveat)]),
        trial.found.aligned,
        last.resource,
        last.value,
        last.pods,
        tuple(step.kind for step in earlier),
        tuple(filter(None, pastes)),
    )
