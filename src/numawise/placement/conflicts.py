"""Which pods cannot run near each other, by anti-affinity or a host port."""

from collections.abc import Iterable

from msgspec.structs import replace

from numawise.cluster.view import NodeView
from numawise.model.pod import Pod
from numawise.placement.peers import port_in_use


def repelling_keys(pod: Pod, other: Pod) -> set[str]:
    """Return the node labels of which the two pods may not share a value."""
    own, theirs = pod.constraints.peers, other.constraints.peers
    if own is None or theirs is None:
        return set()
    pairs = (own, theirs), (theirs, own)
    return {t.key for a, b in pairs for t in a.rules.anti_affinity if t.pods in b.selected_by}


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
