"""Which reading of the kubelet's records may be published. Pure: times are arguments.

The memory manager's books cannot be wound back exactly, so a reading that shows a pod still in
doubt is not corrected. It waits until the API server has the kubelet's verdict, and meanwhile an
earlier reading stands. As the kubelet admits one pod at a time, each holds a prefix of its work.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from numawise.admission.kubelet.restore import is_checkpointed
from numawise.model.pod import Pod
from numawise.model.records import Checkpoints, ListedPod
from numawise.model.state import NodeSetup

_RELIST_SECONDS = 0.1  # a list delivers its pods in no useful order, within this long


class Reading(Struct, frozen=True):
    setup: NodeSetup
    checkpoints: Checkpoints
    listed: tuple[ListedPod, ...] | None = None
    """Asked for only while the checkpoints have a pod that the API server has not."""


class SeenPod(Struct, frozen=True):
    """What the API server has said of one of the kubelet's UIDs."""

    pod: Pod | None
    """None if it has no such pod. One that was deleted counts as finished."""
    decided: bool
    arrived: float
    ended: float | None = None
    bind_order: tuple[bool, str, int] = (False, "", 0)
    awaits_resize: bool = False


def has_first_list(listed: Iterable[ListedPod], seen: Mapping[str, SeenPod]) -> bool:
    """Whether a kubelet has had its pods from the API server, as far as can be told.

    It admits that first list with the checkpoints unswept, so pods that are long gone count.
    """
    bound = {
        one.pod.full_name
        for uid, one in seen.items()
        if one.pod and one.ended is None and one.pod.uid == uid  # a static pod's UIDs differ
    }
    return not bound or any(pod.full_name in bound for pod in listed)


def is_settled(reading: Reading, latest: Reading, seen: Mapping[str, SeenPod]) -> bool:
    """`seen` must be older than `latest`, so that a pod admitted by then shows in it."""
    held = {pod.key: pod for pod in reading.checkpoints.pods}
    if any(uid not in seen or not seen[uid].decided for uid in held):
        return False
    if reading.listed is None and any(seen[uid].pod is None for uid in held):
        return False
    held_now = {pod.key: pod for pod in latest.checkpoints.pods}
    awaited = {
        uid: one.arrived
        for uid, one in seen.items()
        if one.pod
        and one.ended is None
        and not is_checkpointed(reading.setup, one.pod.shape, held.get(uid))
        # Admitted and yet not whole even now: released, and the API server will hear of it.
        and (not one.decided or is_checkpointed(latest.setup, one.pod.shape, held_now.get(uid)))
    }
    if not awaited:
        return True
    # A pod bound before another ended may be admitted around what that one held.
    first = min(awaited.values()) - _RELIST_SECONDS
    endings = (seen[uid].ended for uid in held)
    return held.keys().isdisjoint(awaited) and all(end is None or end < first for end in endings)
