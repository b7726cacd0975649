"""Why a pod was refused, in words that depend on the cluster and not on kube-scheduler's sample.

kube-scheduler writes the pod's status, and tries the pod again, whenever these words change.
"""

import time
from collections.abc import Collection

from msgspec import Struct

from numawise.model.pod import Pod
from numawise.scheduler.ledger.cluster import Ledger

EXPLAINED_NODES = 5  # an event is cut at 1,024 characters
_STEADY_SECONDS = 10.0  # in a busy cluster, the figures would change with every try
_NO_ROOM = "had no room that their kubelet would admit the pod to"
_NO_HEADROOM = "had no headroom or room for the pod"


class Refusal(Struct, frozen=True):
    message: str
    permanent: bool = False
    """Whether kube-scheduler should not look for victims on the node."""


_HAS_ROOM = Refusal("node(s) had room, but kube-scheduler did not offer them")


class Refusals:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._said: dict[str, tuple[float, dict[str, Refusal]]] = {}

    def forget(self, key: str) -> None:
        self._said.pop(key, None)

    def among(self, pod: Pod, refused: Collection[str]) -> dict[str, Refusal]:
        """Refuse these nodes, with figures for the nearest."""
        refusals = dict.fromkeys(refused, Refusal(f"node(s) {_lack(pod)}")) | self._nearest(
            pod, refused
        )
        return {name: one for name, one in refusals.items() if one is not _HAS_ROOM}

    def waiting(self, pod: Pod, offered: list[str], *, sampled: bool) -> dict[str, Refusal]:
        """Refuse all that was offered to a pod that now waits.

        For a sample the answer covers every node, as kube-scheduler's own counts would vary too.
        """
        if sampled:
            rest = Refusal(f"node(s) were ruled out, or {_lack(pod)}", permanent=True)
            refusals = dict.fromkeys([*self._ledger.names(), *offered], rest)
        else:
            refusals = dict.fromkeys(offered, Refusal(f"node(s) {_lack(pod)}"))
        now, (until, nearest) = time.monotonic(), self._said.get(pod.key, (0, {}))
        if now > until or len(nearest) < EXPLAINED_NODES or not nearest.keys() <= refusals.keys():
            nearest = self._nearest(pod, refusals)
            self._said[pod.key] = now + _STEADY_SECONDS, nearest
        if sampled:
            return refusals | {name: Refusal(one.message, True) for name, one in nearest.items()}
        if self._ledger.lowest_priority >= pod.priority:
            return refusals | nearest
        # kube-scheduler finds no victim where its own filters pass, and lists such nodes in a new
        # order each time. It must still see that a nominee's victims are leaving.
        return {
            name: Refusal(one.message, one.permanent or name != pod.nominated_node)
            for name, one in (refusals | nearest).items()
        }

    def _nearest(self, pod: Pod, among: Collection[str]) -> dict[str, Refusal]:
        few = len(among) <= EXPLAINED_NODES
        refusals = {}
        for name in among if few else self._ledger.index().nearest(pod, EXPLAINED_NODES, among):
            if (found := self._ledger.why_not(pod, name)) is None:
                refusals[name] = Refusal("node(s) were not yet known to numawise")
            elif found.fits:
                refusals[name] = _HAS_ROOM
            else:
                message = f"{found.reason}: {found.message} (node {name})"
                refusals[name] = Refusal(message, found.permanent)
        return refusals


def _lack(pod: Pod) -> str:
    return _NO_HEADROOM if pod.shape.uses_headroom else _NO_ROOM
