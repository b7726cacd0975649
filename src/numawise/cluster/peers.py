"""Which pods each rule of pod affinity or topology spread selects."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from msgspec.structs import replace

from numawise.model.peers import PeerRules, Peers, Selection, Term
from numawise.model.pod import Constraints, Pod
from numawise.model.selector import labels_match

EVALUATED = "podAffinity", "podAntiAffinity", "topologySpreadConstraints", "hostPort"
"""What `Constraints.unevaluated` has until the pod's peers have been looked up."""
Labels = tuple[tuple[str, str], ...]


def with_peers(pods: Sequence[Pod], namespaces: Mapping[str, Labels]) -> Sequence[Pod]:
    """Give each pod its `peers`. Pods that no rule can tell apart get equal constraints.

    Give every pod that an answer is about, whether it is bound, waits or is yet to be made.
    """
    written = {pod.peer_rules for pod in pods if pod.peer_rules and not pod.finished}
    if not written:
        return pods
    named = {pod.namespace: (("kubernetes.io/metadata.name", pod.namespace),) for pod in pods}
    known = {name: dict(labels) for name, labels in (named | dict(namespaces)).items()}
    looked_up = {rules: _looked_up(rules, known) for rules in written}
    terms = (one for rules in looked_up.values() for one in (*rules.affinity, *rules.anti_affinity))
    spreads = (one for rules in looked_up.values() for one in rules.spread)
    selections = _Selections([*(one.pods for one in terms), *(one.pods for one in spreads)])

    @cache
    def constraints(
        own: Constraints, rules: PeerRules | None, by: frozenset[Selection]
    ) -> Constraints:
        if not (rules or by):
            return replace(own, peers=None)
        rest = tuple(name for name in own.unevaluated if not (rules and name in EVALUATED))
        return replace(
            own, peers=Peers(looked_up[rules] if rules else PeerRules(), by), unevaluated=rest
        )

    def given(pod: Pod) -> Pod:
        found = constraints(pod.constraints, pod.peer_rules, selections.of(pod))
        return pod if found == pod.constraints else replace(pod, constraints=found)

    return [pod if pod.finished else given(pod) for pod in pods]


def _looked_up(rules: PeerRules, namespaces: Mapping[str, Mapping[str, str]]) -> PeerRules:
    def term(one: Term) -> Term:
        if not one.namespace_labels or one.pods.namespaces is None:
            return one
        more = (n for n, labels in namespaces.items() if labels_match(one.namespace_labels, labels))
        return Term(Selection(one.pods.labels, one.pods.namespaces.union(more)), one.key)

    affinity = [term(one) for one in rules.affinity]
    limits = [one.pods.namespaces for one in affinity if one.pods.namespaces is not None]
    labels = tuple(dict.fromkeys(need for one in affinity for need in one.pods.labels))
    in_all = Selection(labels, frozenset.intersection(*limits) if limits else None)
    return replace(
        rules,
        affinity=tuple(Term(in_all, one.key) for one in affinity),
        anti_affinity=tuple(map(term, rules.anti_affinity)),
    )


class _Selections:
    """Each is filed under a label that it requires, so that a pod is tried against few."""

    def __init__(self, selections: Iterable[Selection]) -> None:
        self._by_label: defaultdict[tuple[str, str] | None, list[Selection]] = defaultdict(list)
        self._known: dict[tuple[str, Labels], frozenset[Selection]] = {}
        for one in set(selections):
            first = next((need for need in one.labels if need.operator == "In"), None)
            for label in [(first.key, value) for value in first.values] if first else [None]:
                self._by_label[label].append(one)

    def of(self, pod: Pod) -> frozenset[Selection]:
        if (found := self._known.get(key := (pod.namespace, pod.labels))) is None:
            labels = dict(pod.labels)
            found = self._known[key] = frozenset(
                one
                for label in (None, *pod.labels)
                for one in self._by_label.get(label, ())
                if one.namespaces is None or pod.namespace in one.namespaces
                if labels_match(one.labels, labels)
            )
        return found
