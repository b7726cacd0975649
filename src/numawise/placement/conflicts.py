"""What pods' rules say of each other: which cannot run together, and which may help."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.fit import Fit
from numawise.model.peers import PeerRules, Peers, Selection
from numawise.model.pod import Pod
from numawise.placement.constraints import Unmet
from numawise.placement.peers import port_in_use

Domain = tuple[str | None, ...]
"""A node's values of some labels."""
NO_PEERS = Peers(PeerRules())
_ANY_SKEW = 1 << 31


def peers_of(pod: Pod) -> Peers:
    return pod.constraints.peers or NO_PEERS


def with_rules(pod: Pod, rules: PeerRules) -> Pod:
    """Return the pod with other rules of its own. Those of other pods still select it."""
    peers = replace(peers_of(pod), rules=rules)
    return replace(pod, constraints=replace(pod.constraints, peers=peers))


def without_peers(pod: Pod) -> Pod:
    return replace(pod, constraints=replace(pod.constraints, peers=None))


def judged(found: Fit, unmet: Unmet | None) -> Fit:
    """Add the census's verdict to that of `fit`. A refusal that is for good says more."""
    if unmet is None or found.permanent:
        return found
    also = "" if found.fits else f"; also {found.reason}: {found.message}"
    return Fit(fits=False, reason=unmet.reason, message=unmet.message + also)


def awaited(pod: Pod) -> set[Selection]:
    """Return the pods whose binding may open a node to this one."""
    rules = peers_of(pod).rules
    return {one.pods for one in rules.affinity} | {one.pods for one in rules.spread}


def loosened(pod: Pod, fellows: Collection[Pod]) -> Pod:
    """Return the pod with only the limits that no binding of these pods can lift."""
    rules, peers = peers_of(pod).rules, [peers_of(one) for one in fellows]
    spread = tuple(
        replace(one, max_skew=_ANY_SKEW) if any(one.pods in p.selected_by for p in peers) else one
        for one in rules.spread
    )
    # A fellow with the same affinity goes only where this pod may go already.
    drawing = (p for p in peers for term in rules.affinity if term.pods in p.selected_by)
    affinity = rules.affinity if all(p.rules.affinity == rules.affinity for p in drawing) else ()
    return with_rules(pod, replace(rules, affinity=affinity, spread=spread))


def shared_keys(views: Iterable[NodeView], keys: Collection[str]) -> Sequence[str]:
    """Return the label keys of which two nodes have one value, as of a zone but not a hostname."""
    labels = Counter(label for view in views for label in view.node.labels if label[0] in keys)
    return sorted({key for (key, _), count in labels.items() if count > 1})


def domain_of(view: NodeView, keys: Iterable[str]) -> Domain:
    return tuple(map(dict(view.node.labels).get, keys))


def repelling_keys(pod: Pod, other: Pod) -> set[str]:
    """Return the node labels of which the pod may not share a value with one that is bound."""
    own, theirs = pod.constraints.peers, other.constraints.peers
    if own is None or theirs is None:
        return set()
    pairs = (own.rules.anti_affinity, theirs), (theirs.repels or theirs.rules.anti_affinity, own)
    return {term.key for terms, peer in pairs for term in terms if term.pods in peer.selected_by}


def conflict_on(view: NodeView, pod: Pod, other: Pod) -> bool:
    """Tell whether the other pod, if it ran on this node, would keep the pod off it."""
    if (peers := pod.constraints.peers) is None:
        return False
    if (keys := repelling_keys(pod, other)) and any(key in keys for key, _ in view.node.labels):
        return True
    return bool(peers.rules.ports and port_in_use(replace(view, pods=(other,)), peers.rules.ports))


def blockers_on(view: NodeView, pod: Pod) -> list[Pod]:
    """Return the node's pods that must all leave before the pod may go there."""
    return (
        [one for one in view.pods if conflict_on(view, pod, one)] if pod.constraints.peers else []
    )


class Repellers:
    """The bound pods that keep one pod out of their zones or other domains."""

    def __init__(self, views: Iterable[NodeView], pod: Pod) -> None:
        self._by_label: dict[tuple[str, str], list[tuple[Pod, str]]] = {}
        for view in views if pod.constraints.peers else ():
            for other in view.pods:
                keys = repelling_keys(pod, other)
                for label in view.node.labels if keys else ():
                    if label[0] in keys:
                        self._by_label.setdefault(label, []).append((other, view.node.name))

    def around(self, view: NodeView) -> list[tuple[Pod, str]]:
        """Return those on other nodes that keep it off this one, each with its node."""
        near = (one for label in view.node.labels for one in self._by_label.get(label, ()))
        return list({p.key: (p, node) for p, node in near if node != view.node.name}.values())
