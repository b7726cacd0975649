"""Whether the pods that are bound let a pod onto a node, as kube-scheduler would judge it."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from numawise.cluster.view import NodeView
from numawise.model.cluster import Node
from numawise.model.peers import HostPort, Selection, Spread
from numawise.model.pod import Constraints, Pod
from numawise.placement.constraints import CORDON, Unmet, barring_taints, is_selected
from numawise.placement.index.recent import recent

POD_AFFINITY, POD_ANTI_AFFINITY = "PodAffinity", "PodAntiAffinity"
TOPOLOGY_SPREAD, HOST_PORT = "TopologySpread", "HostPort"
Judge = Callable[[str], Unmet | None]
"""Given a node's name, returns the rule that keeps one pod off it."""
_ByNode = defaultdict[str, dict[str, Pod]]
_TALLIES = 16


def port_in_use(view: NodeView, ports: Iterable[HostPort]) -> Unmet | None:
    for own in ports:
        for other in view.pods:
            for theirs in other.peer_rules.ports if other.peer_rules else ():
                same = (own.port, own.protocol) == (theirs.port, theirs.protocol)
                if same and (own.ip == theirs.ip or not (own.ip and theirs.ip)):
                    return Unmet(HOST_PORT, f"{other.full_name} has port {own.port}/{own.protocol}")
    return None


class _Tally:
    """The pods that one spread constraint counts. Only nodes that changed are counted again."""

    def __init__(self, changed: Iterable[str]) -> None:
        self.changed = set(changed)
        self.by_node: dict[str, int] = {}
        self.by_domain: Counter[str] = Counter()


class Census:
    """Where the pods are that rules select, and those that have anti-affinity."""

    def __init__(self, views: Iterable[NodeView] = ()) -> None:
        self._views: dict[str, NodeView] = {}
        self._labels: dict[str, dict[str, str]] = {}
        self._alike: dict[frozenset[Selection], _ByNode] = {}
        """A pod is filed once, with those that the same rules select, however many they are."""
        self._selected: defaultdict[Selection, list[_ByNode]] = defaultdict(list)
        self._repelling: defaultdict[Selection, defaultdict[str, _ByNode]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(dict))
        )
        """By what an anti-affinity term selects and by its key, the pods that have the term."""
        self._eligible: dict[object, tuple[frozenset[str], frozenset[str]]] = {}
        self._tallies: OrderedDict[Hashable, _Tally] = OrderedDict()
        for view in views:
            self.put(view.node.name, view)

    def put(self, name: str, view: NodeView | None) -> None:
        """Add or replace a node, or with None remove it."""
        old = self._views.pop(name, None)
        for _, by_node in self._filings(old):
            by_node.pop(name, None)
        if (old and old.node) != (view and view.node):
            self._eligible.clear()
            self._tallies.clear()
            self._labels[name] = dict(view.node.labels) if view else {}
        for tally in self._tallies.values():
            tally.changed.add(name)
        if view:
            self._views[name] = view
        for pod, by_node in self._filings(view):
            by_node[name][pod.key] = pod

    def _filings(self, view: NodeView | None) -> Iterator[tuple[Pod, _ByNode]]:
        for pod in view.pods if view else ():
            if peers := pod.constraints.peers:
                if (by := peers.selected_by) not in self._alike:
                    alike = self._alike[by] = defaultdict(dict)
                    for selection in by:
                        self._selected[selection].append(alike)
                yield pod, self._alike[by]
                terms = peers.repels or peers.rules.anti_affinity
                yield from ((pod, self._repelling[one.pods][one.key]) for one in terms)

    def judge(self, pod: Pod) -> Judge:
        """The answers hold until the next `put`. Host ports are not checked here."""
        if (peers := pod.constraints.peers) is None:
            return lambda _: None
        rules = peers.rules
        checks = [self._spread(pod, one, rules.spread) for one in rules.spread]
        if rules.affinity:
            wanted = rules.affinity[0].pods
            near = {
                one.key: self._domains(self._selected[wanted], one.key) for one in rules.affinity
            }
            is_first = wanted in peers.selected_by and not any(near.values())
            checks += [self._drawn(key, domains, is_first) for key, domains in near.items()]
        for term in rules.anti_affinity:
            domains = self._domains(self._selected[term.pods], term.key)
            checks.append(self._repelled(term.key, domains, "its anti-affinity selects {}"))
        for selection in peers.selected_by:
            for key, by_node in self._repelling.get(selection, {}).items():
                domains = self._domains([by_node], key)
                checks.append(self._repelled(key, domains, "the anti-affinity of {} selects it"))
        return lambda name: next(filter(None, (check(name) for check in checks)), None)

    def _domains(self, groups: Iterable[_ByNode], key: str) -> dict[str, Pod]:
        """Return one of these pods for each value of the label that their nodes have."""
        labels = self._labels
        return {
            labels[n][key]: next(iter(pods.values()))
            for by_node in groups
            for n, pods in by_node.items()
            if key in labels[n]
        }

    def _drawn(self, key: str, domains: dict[str, Pod], is_first: bool) -> Judge:
        def check(name: str) -> Unmet | None:
            if (value := self._labels[name].get(key)) is None:
                return Unmet(
                    POD_AFFINITY, f"the node lacks the label {key}, for the pod's affinity", key
                )
            if is_first or value in domains:
                return None
            return Unmet(POD_AFFINITY, f"{key}={value} has no pod that its affinity selects", key)

        return check

    def _repelled(self, key: str, domains: dict[str, Pod], why: str) -> Judge:
        def check(name: str) -> Unmet | None:
            if (value := self._labels[name].get(key)) is None or value not in domains:
                return None
            return Unmet(
                POD_ANTI_AFFINITY, f"{why.format(domains[value].full_name)} in {key}={value}", key
            )

        return check

    def counts(self, pod: Pod, own: Spread) -> dict[str, int]:
        """Return the pods that one of the pod's spread constraints counts, in each domain."""
        assert pod.constraints.peers
        names, domains = self._eligible_for(
            pod.constraints, own, pod.constraints.peers.rules.spread
        )
        return dict.fromkeys(domains, 0) | self._counted(own, names)

    def _counted(self, own: Spread, names: frozenset[str]) -> Counter[str]:
        def new() -> _Tally:
            return _Tally(name for by_node in self._selected[own.pods] for name in by_node)

        if not own.pods.labels:  # it counts no pod here, although it selects the pod itself
            return Counter()
        tally = recent(self._tallies, (own.pods, own.key, names), new, _TALLIES)
        for name in tally.changed & names:
            staying = (
                pod.constraints.peers for pod in self._views[name].pods if not pod.terminating
            )
            count = sum(own.pods in peers.selected_by for peers in staying if peers)
            tally.by_domain[self._labels[name][own.key]] += count - tally.by_node.get(name, 0)
            tally.by_node[name] = count
        tally.changed.clear()
        return tally.by_domain

    def _spread(self, pod: Pod, own: Spread, every: tuple[Spread, ...]) -> Judge:
        names, domains = self._eligible_for(pod.constraints, own, every)
        counts = self._counted(own, names)
        least = min(counts.values()) if len(counts) == len(domains) >= own.min_domains else 0
        itself = bool(pod.constraints.peers and own.pods in pod.constraints.peers.selected_by)

        def check(name: str) -> Unmet | None:
            if (value := self._labels[name].get(own.key)) is None:
                return Unmet(
                    TOPOLOGY_SPREAD, f"the node lacks the label {own.key}, to spread by", own.key
                )
            if (count := counts[value] + itself) - least <= own.max_skew:
                return None
            figures = f"{count} of its pods, against {least} elsewhere"
            if len(domains) < own.min_domains:
                figures += f", as minDomains is {own.min_domains} and only {len(domains)} count"
            message = f"{own.key}={value} would have {figures}, and maxSkew is {own.max_skew}"
            return Unmet(TOPOLOGY_SPREAD, message, own.key)

        return check

    def _eligible_for(
        self, constraints: Constraints, own: Spread, every: tuple[Spread, ...]
    ) -> tuple[frozenset[str], frozenset[str]]:
        """Return the nodes that count for the constraint, and their values of its label."""
        keys = frozenset(one.key for one in every)
        selecting = own.honors_affinity and (constraints.node_selector, constraints.node_affinity)
        kind = own.key, keys, selecting, own.honors_taints and (constraints.tolerations,)

        def counts(node: Node) -> bool:
            if not keys <= self._labels[node.name].keys():
                return False
            taints = *node.taints, *[CORDON] * node.cordoned  # a controller adds it
            if own.honors_taints and barring_taints(taints, constraints):
                return False
            return not own.honors_affinity or is_selected(node, constraints)

        if kind not in self._eligible:
            names = frozenset(name for name, view in self._views.items() if counts(view.node))
            self._eligible[kind] = names, frozenset(self._labels[name][own.key] for name in names)
        return self._eligible[kind]
