"""The expiry of Leases that other processes hold."""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct

from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import LEASES
from numawise.formats.objects.leases import LeaseSpec, WireLease


class LeaseState(Struct, frozen=True):
    spec: LeaseSpec
    expires: float
    """The expiry time, on our monotonic clock."""


def lease_state(lease: Item, earlier: LeaseState | None) -> LeaseState:
    """Compute the expiry. An observed renewal counts from now, so that clocks need not agree."""
    spec = lease.read(WireLease).spec or LeaseSpec()
    if earlier is None:
        return LeaseState(spec, time.monotonic() + spec.seconds_left(datetime.now(UTC)))
    if spec.renew_time == earlier.spec.renew_time:
        return LeaseState(spec, earlier.expires)
    return LeaseState(spec, time.monotonic() + spec.seconds)


class AgentLeases:
    """A tracker of the agents' Leases, which calls `on_liveness(node, alive)`."""

    def __init__(self, on_liveness: Callable[[str, bool], None]) -> None:
        self._on_liveness = on_liveness
        self._states: dict[str, LeaseState] = {}

    def on_change(self, key: str, raw: bytes | None) -> None:
        node = key.rpartition("/")[2]
        earlier = self._states.pop(node, None)
        if raw is not None:
            self._states[node] = lease_state(Item(LEASES.kind, raw), earlier)
        self._on_liveness(node, raw is not None and self._states[node].expires > time.monotonic())

    def expire(self) -> None:
        now = time.monotonic()
        for node, state in self._states.items():
            self._on_liveness(node, state.expires > now)
