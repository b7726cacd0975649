"""Leader election, which follows kube-scheduler's Lease."""

import time

from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import LEASES
from numawise.kube.leases import LeaseState, lease_state

# kube-scheduler itself gives up at 10 s of 15, well before another takes over.
_TRUSTED_SHARE = 2 / 3


class Election:
    """Our leadership, which lasts while the kube-scheduler beside us (HOSTNAME_UUID) leads."""

    def __init__(self, identity: str) -> None:
        self.term = 0
        """A number that rises whenever someone else may have bound pods."""
        self._prefix = f"{identity}_"
        self._seen: LeaseState | None = None

    def on_lease(self, _: str, raw: bytes | None) -> None:
        holder = self._holder
        self._seen = lease_state(Item(LEASES.kind, raw), self._seen) if raw else None
        self.term += holder != self._holder

    @property
    def _holder(self) -> str | None:
        return (self._seen.spec.holder_identity or "") if self._seen else None

    def blocked_reason(self) -> str:
        """Return why we must not bind now, or "" if we lead. No Lease means no election."""
        if self._seen is None:
            return ""
        if not (self._holder or "").startswith(self._prefix):
            return f"the Lease is held by {self._holder or 'nobody'}, not by {self._prefix}*"
        margin = self._seen.spec.seconds * (1 - _TRUSTED_SHARE)
        if time.monotonic() > self._seen.expires - margin:
            return f"{self._holder} has not renewed the Lease in time"
        return ""
