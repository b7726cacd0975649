"""The node's pods from the API server's watch, keyed by the kubelet's UIDs."""

import logging
import time
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from numawise.agent.snapshots import SeenPod
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import PODS
from numawise.formats.objects.pods import decode_pod
from numawise.model.errors import InputError

log = logging.getLogger(__name__)

_REMEMBER_SECONDS = 60.0  # a lagging kubelet may still admit a pod that is deleted


class NodePods:
    def __init__(self) -> None:
        self.seen: dict[str, SeenPod] = {}
        """The pods by UID. Each change replaces the dict and never mutates it."""
        self._uids: dict[str, str] = {}  # by namespace/name, for the objects that exist

    def on_change(self, key: str, raw: bytes | None) -> None:
        if raw is None:
            self._deleted(self._uids.pop(key, ""))
            return
        try:
            found = decode_pod(Item(PODS.kind, raw, live=True))
            pod, awaits_resize = found.pod, found.awaits_resize
            if pod.unreadable:
                raise InputError(pod.constraints.invalid)
        except InputError as error:
            # Whatever it holds is still found, through podresources.
            log.warning("cannot read a pod", extra={"pod": key, "error": str(error)})
            self._forget([self._uids.pop(key, "")])
            return
        uid, now = self._claim(key, found.kubelet_uid, pod.key), time.monotonic()
        if not ((before := self.seen.get(uid)) and before.pod):
            # Until the kubelet has decided on a pod, its last write was its binding.
            order = (
                not found.is_decided,
                pod.created if found.is_decided else "",
                found.version or 0,
            )
            before = SeenPod(pod, False, now, None, order)
        ended = (before.ended or now) if pod.finished else None
        # A mirror pod is made only for a static pod that was admitted.
        decided = found.is_decided or pod.finished or pod.mirror
        after = SeenPod(pod, decided, before.arrived, ended, before.bind_order, awaits_resize)
        if after != self.seen.get(uid):
            self.seen = self.seen | {uid: after}

    def note_absent(self, uids: Iterable[str]) -> None:
        """Mark pods as deleted, after a list that began after the kubelet checkpointed them."""
        now = time.monotonic()
        self.seen = {uid: SeenPod(None, True, now, now) for uid in uids} | self.seen

    def prune(self, recorded: Collection[str]) -> None:
        old, kept = time.monotonic() - _REMEMBER_SECONDS, {*recorded, *self._uids.values()}
        self._forget(
            [uid for uid, one in self.seen.items() if uid not in kept and (one.ended or 0) < old]
        )

    def _claim(self, key: str, uid: str, own: str) -> str:
        """Return the UID to file a pod under. Any author can call a pod the mirror of another."""
        rival = next((k for k, claimed in self._uids.items() if claimed == uid and k != key), None)
        if rival and uid == own:
            self._forget([self._uids.pop(rival)])
        elif rival:
            uid = own
        self._uids[key] = uid
        return uid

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
