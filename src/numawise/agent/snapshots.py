"""Decides which reading of the kubelet's checkpoints is safe to publish.

The memory manager's state cannot be rolled back exactly, so a reading with an undecided pod is not
corrected. An earlier reading is used until the API server has the kubelet's verdict. The kubelet
admits one pod at a time, so each reading is a prefix of its work.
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
    """The podresources list, fetched only while the API server lacks a checkpointed pod."""


class SeenPod(Struct, frozen=True):
    """The API server's view of one of the kubelet's pod UIDs."""

    pod: Pod | None
    """The pod, or None if the API server has none. A deleted pod counts as finished."""
    decided: bool
    arrived: float
    ended: float | None = None
    bind_order: tuple[bool, str, int] = (False, "", 0)
    awaits_resize: bool = False


def has_first_list(listed: Iterable[ListedPod], seen: Mapping[str, SeenPod]) -> bool:
    """Tell whether the kubelet seems to have received its first pod list from the API server.

    The kubelet admits that list before it prunes its checkpoints, so deleted pods still count.
    """
    bound = {
        one.pod.full_name
        for uid, one in seen.items()
        if one.pod and one.ended is None and one.pod.uid == uid  # a static pod's UIDs differ
    }
    return not bound or any(pod.full_name in bound for pod in listed)


def is_settled(reading: Reading, latest: Reading, seen: Mapping[str, SeenPod]) -> bool:
    """Tell whether `reading` is safe. `latest` must postdate `seen`, to show its admissions."""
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
        # An admitted pod that is still incomplete was released; its status will follow.
        and (not one.decided or is_checkpointed(latest.setup, one.pod.shape, held_now.get(uid)))
    }
    if not awaited:
        return True
    # A pod bound before another ended may be admitted around what that one held.
    first = min(awaited.values()) - _RELIST_SECONDS
    endings = (seen[uid].ended for uid in held)
    return held.keys().isdisjoint(awaited) and all(end is None or end < first for end in endings)
