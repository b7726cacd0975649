"""The node's pods as the API server tells of them, under the kubelet's UIDs."""

import logging
import time
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from numawise.agent.snapshots import SeenPod
from numawise.formats.files.wire import decode_json
from numawise.formats.kubelet.state import KubeletPod
from numawise.formats.objects.pods import WirePod, pod_from_wire
from numawise.model.errors import InputError

log = logging.getLogger(__name__)

_REMEMBER_SECONDS = 60.0  # a lagging kubelet may still admit a pod that is deleted


class NodePods:
    def __init__(self) -> None:
        self.seen: dict[str, SeenPod] = {}
        """Replaced at each change, never changed in place."""
        self._uids: dict[str, str] = {}  # by namespace/name, for the objects that exist

    def on_change(self, key: str, raw: bytes | None) -> None:
        if raw is None:
            self._deleted(self._uids.pop(key, ""))
            return
        try:
            tie, pod = decode_json(raw, KubeletPod), pod_from_wire(decode_json(raw, WirePod))
            awaits_resize = tie.awaits_resize(pod)
        except InputError as error:
            # Whatever it holds is still found, through podresources.
            log.warning("cannot read a pod", extra={"pod": key, "error": str(error)})
            self._forget([self._uids.pop(key, "")])
            return
        uid, now = tie.static_uid or pod.uid, time.monotonic()
        self._uids[key] = uid
        before = self.seen.get(uid)
        before = (
            before if before and before.pod else SeenPod(pod, False, now, None, tie.bind_order(pod))
        )
        ended = (before.ended or now) if pod.finished else None
        # A mirror pod is made only for a static pod that was admitted.
        decided = tie.decided or pod.finished or bool(tie.static_uid)
        after = SeenPod(pod, decided, before.arrived, ended, before.bind_order, awaits_resize)
        if after != self.seen.get(uid):
            self.seen = self.seen | {uid: after}

    def note_absent(self, uids: Iterable[str]) -> None:
        """Call it after a list that began later than the kubelet recorded these."""
        now = time.monotonic()
        self.seen = {uid: SeenPod(None, True, now, now) for uid in uids} | self.seen

    def prune(self, recorded: Collection[str]) -> None:
        old, kept = time.monotonic() - _REMEMBER_SECONDS, {*recorded, *self._uids.values()}
        self._forget(
            [uid for uid, one in self.seen.items() if uid not in kept and (one.ended or 0) < old]
        )

    def _deleted(self, uid: str) -> None:
        one = self.seen.get(uid)
        if one is None or one.pod is None:
            return
        if one.pod.uid != uid:
            self._forget([uid])  # a static pod outlives its mirror
            return
        pod, ended = replace(one.pod, finished=True), one.ended or time.monotonic()
        self.seen = self.seen | {uid: SeenPod(pod, True, one.arrived, ended)}

    def _forget(self, uids: list[str]) -> None:
        if uids:
            self.seen = {uid: one for uid, one in self.seen.items() if uid not in uids}
