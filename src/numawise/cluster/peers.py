"""Which pods each rule of pod affinity or topology spread selects."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from numawise.model.errors import first_few
from numawise.model.peers import (
    AFFINITY,
    ANTI_AFFINITY,
    NAME_LABEL,
    PEER_RULES,
    PORTS,
    Namespace,
    PeerRules,
    Peers,
    Selection,
    Term,
)
from numawise.model.pod import Constraints, Pod
from numawise.model.selector import Requirement, labels_match

Labels = tuple[tuple[str, str], ...]
_NO_RULES = PeerRules()
_FORBIDDING = "NotIn", "DoesNotExist"
_NEEDS_NAMESPACES = "a namespaceSelector counts once `namespaces` are among the objects"


def namespace_labels(objects: Iterable[object]) -> dict[str, Labels]:
    return {one.name: one.labels for one in objects if isinstance(one, Namespace)}


def with_peers(pods: Sequence[Pod], namespaces: Mapping[str, Labels]) -> Sequence[Pod]:
    """Give each pod its `peers`. Pods that no rule can tell apart get equal constraints.

    Give every pod that an answer is about, whether it is bound, waits or is yet to be made.
    """
    ruled = [(pod.peer_rules, pod) for pod in pods if pod.peer_rules and not pod.finished]
    if not ruled:
        return pods
    known = _Namespaces({pod.namespace for pod in pods if not pod.finished}, namespaces)
    looked_up = {rules: _looked_up(rules, known) for rules in {rules for rules, _ in ruled}}
    selections = _Selections({one for peers in looked_up.values() for one in _selections(peers)})
    hides_ports = any(pod.node_name and PORTS in rules.unevaluated for rules, pod in ruled)

    @cache
    def constraints(
        own: Constraints, written: PeerRules | None, by: frozenset[Selection]
    ) -> Constraints:
        rules, repels, names = _NO_RULES, None, own.unevaluated
        if written:
            rules, repels = looked_up[written].rules, looked_up[written].repels
            left = *rules.unevaluated, *[PORTS] * bool(hides_ports and rules.ports)
            rest = (n for n in names if n in left or n not in PEER_RULES)
            rules, names = replace(rules, unevaluated=()), tuple(dict.fromkeys((*rest, *left)))
        peers = Peers(rules, by, repels) if by or rules != _NO_RULES else None
        found = replace(own, peers=peers, unevaluated=names)
        return own if found == own else found

    def given(pod: Pod) -> Pod:
        found = constraints(pod.constraints, pod.peer_rules, selections.of(pod))
        return pod if found == pod.constraints else replace(pod, constraints=found)

    return [pod if pod.finished else given(pod) for pod in pods]


def peer_caveats(pod: Pod) -> Iterator[str]:
    """Yield what an answer about this pod depends on, besides its `unevaluated`."""
    if rules := pod.peer_rules:
        left = set(pod.constraints.unevaluated) - set(rules.unevaluated)
        if left & {AFFINITY, ANTI_AFFINITY}:
            yield _NEEDS_NAMESPACES
        if any(_as_judged(one) is not one for one in (*rules.affinity, *rules.anti_affinity)):
            yield (
                "a namespaceSelector with only NotIn and DoesNotExist is taken to select every"
                " namespace, as it does in kube-scheduler 1.34 and 1.36"
            )


def neighbour_warnings(pods: Iterable[Pod]) -> Iterator[str]:
    """Warn of bound pods whose anti-affinity is not known, as it may keep any other pod away."""
    unknown = [pod for pod in pods if ANTI_AFFINITY in pod.constraints.unevaluated]
    if bound := [pod for pod in unknown if pod.node_name and not pod.finished]:
        yield (
            f"the {ANTI_AFFINITY} of bound pods is not evaluated, and may keep others away:"
            f" {first_few([pod.full_name for pod in bound])}"
            + f"; {_NEEDS_NAMESPACES}"
            * any(_NEEDS_NAMESPACES in peer_caveats(p) for p in bound)
        )


class _Namespaces:
    """Those that have pods. Of one that is not given, only the label with its name is known."""

    def __init__(self, names: Iterable[str], given: Mapping[str, Labels]) -> None:
        self._labels = {name: dict(given.get(name, ())) | {NAME_LABEL: name} for name in names}
        self._absent = frozenset(self._labels.keys() - given.keys())
        self.matching = cache(self._matching)

    def _matching(self, selector: tuple[Requirement, ...]) -> tuple[frozenset[str], frozenset[str]]:
        """Return the namespaces that the selector matches, and those that it may match."""
        by_name = tuple(need for need in selector if need.key == NAME_LABEL)
        absent = self._absent if by_name != selector else ()
        maybe = frozenset(name for name in absent if labels_match(by_name, self._labels[name]))
        matched = (name for name, own in self._labels.items() if labels_match(selector, own))
        return frozenset(matched) - maybe, maybe


def _looked_up(rules: PeerRules, namespaces: _Namespaces) -> Peers:
    unknown = dict.fromkeys(rules.unevaluated)

    def term(name: str, one: Term) -> Term:
        if not one.namespace_labels or (named := one.pods.namespaces) is None:
            return one
        matched, maybe = namespaces.matching(one.namespace_labels)
        if not maybe <= named:
            unknown[name] = None
        return Term(Selection(one.pods.labels, named | matched if named else matched), one.key)

    # What is known of anti-affinity still bars nodes. A part of the affinity proves nothing.
    repels = tuple(term(ANTI_AFFINITY, one) for one in rules.anti_affinity)
    apart = tuple(term(ANTI_AFFINITY, _as_judged(one)) for one in rules.anti_affinity)
    near = [term(AFFINITY, _as_judged(one)) for one in rules.affinity]
    limits = [one.pods.namespaces for one in near if one.pods.namespaces is not None]
    labels = tuple(dict.fromkeys(need for one in near for need in one.pods.labels))
    in_all = Selection(labels, frozenset.intersection(*limits) if limits else None)
    affinity = () if AFFINITY in unknown else tuple(Term(in_all, one.key) for one in near)
    rules = replace(rules, affinity=affinity, anti_affinity=apart, unevaluated=tuple(unknown))
    return Peers(rules, repels=None if repels == apart else repels)


def _as_judged(term: Term) -> Term:
    """For the pod that it places, kube-scheduler also tries a namespaceSelector on no labels."""
    if term.namespace_labels and labels_match(term.namespace_labels, {}):
        return Term(Selection(term.pods.labels, None), term.key)
    return term


def _selections(peers: Peers) -> Iterator[Selection]:
    rules = peers.rules
    yield from (one.pods for one in (*rules.affinity, *rules.anti_affinity, *(peers.repels or ())))
    yield from (one.pods for one in rules.spread)


_Mark = tuple[str, str | None] | str | None
"""What a pod has: a label, a label's key with any value, its namespace, or nothing at all."""


class _Selections:
    """Finds those that select a pod, without trying the pod against each.

    Those that require the same form a group, which is filed under the rarest thing that it
    requires. What a selection forbids is looked up apart, as many differ in nothing else.
    """

    def __init__(self, selections: Collection[Selection]) -> None:
        self._keys = {need.key for one in selections for need in one.labels}
        self._groups: defaultdict[Selection, set[Selection]] = defaultdict(set)
        self._forbidding: defaultdict[_Mark, set[Selection]] = defaultdict(set)
        self._filed: defaultdict[_Mark, list[Selection]] = defaultdict(list)
        self._known: dict[tuple[str, Labels], frozenset[Selection]] = {}
        self._shared: dict[frozenset[Selection], frozenset[Selection]] = {}
        for one in selections:
            required = tuple(need for need in one.labels if need.operator not in _FORBIDDING)
            self._groups[Selection(required, one.namespaces)].add(one)
            for mark in _marks(need for need in one.labels if need.operator in _FORBIDDING):
                self._forbidding[mark].add(one)
        choices = {group: list(_required(group)) for group in self._groups}
        uses = Counter(mark for own in choices.values() for marks in own for mark in marks)
        for group, own in choices.items():
            for mark in min(own, key=lambda marks: sum(map(uses.__getitem__, marks))):
                self._filed[mark].append(group)

    def of(self, pod: Pod) -> frozenset[Selection]:
        read = tuple(label for label in pod.labels if label[0] in self._keys)
        if (found := self._known.get((pod.namespace, read))) is None:
            labels = dict(read)
            marks: list[_Mark] = [None, pod.namespace, *read, *((key, None) for key in labels)]
            met = (
                self._groups[group]
                for mark in marks
                for group in self._filed.get(mark, ())
                if group.namespaces is None or pod.namespace in group.namespaces
                if labels_match(group.labels, labels)
            )
            forbidden = (self._forbidding.get(mark, ()) for mark in marks)
            found = frozenset[Selection]().union(*met).difference(*forbidden)
            found = self._known[pod.namespace, read] = self._shared.setdefault(found, found)
        return found


def _marks(requirements: Iterable[Requirement]) -> Iterator[_Mark]:
    """Yield the labels, or the keys with any value, that these are about."""
    for need in requirements:
        by_value = need.operator in ("In", "NotIn")
        yield from ((need.key, value) for value in (need.values if by_value else [None]))


def _required(selection: Selection) -> Iterator[Collection[_Mark]]:
    """Yield sets of marks. A pod that is selected has one from each."""
    yield from ([*_marks([need])] for need in selection.labels if need.operator in ("In", "Exists"))
    yield [None] if selection.namespaces is None else selection.namespaces
