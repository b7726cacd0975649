"""When a Lease that another holds runs out."""

import time
from datetime import UTC, datetime

from msgspec import Struct

from numawise.formats.files.wire import decode_json
from numawise.formats.objects.leases import LeaseSpec, WireLease


class LeaseState(Struct, frozen=True):
    spec: LeaseSpec
    expires: float
    """By our monotonic clock."""


def lease_state(raw: bytes, earlier: LeaseState | None) -> LeaseState:
    """A renewal that we witness counts from now, so that clocks need not agree."""
    spec = decode_json(raw, WireLease).spec or LeaseSpec()
    if earlier is None:
        return LeaseState(spec, time.monotonic() + spec.seconds_left(datetime.now(UTC)))
    if spec.renew_time == earlier.spec.renew_time:
        return LeaseState(spec, earlier.expires)
    return LeaseState(spec, time.monotonic() + spec.seconds)
