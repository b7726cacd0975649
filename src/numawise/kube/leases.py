"""When a Lease that another holds runs out."""

import time
from datetime import UTC, datetime

from msgspec import Struct

from numawise.formats.leases import LeaseSpec, WireLease
from numawise.formats.wire import decode_json


class Sighting(Struct, frozen=True):
    spec: LeaseSpec
    expires: float
    """By our monotonic clock."""


def sight(raw: bytes, earlier: Sighting | None) -> Sighting:
    """A renewal that we witness counts from now, so that clocks need not agree."""
    spec = decode_json(raw, WireLease).spec or LeaseSpec()
    if earlier is None:
        return Sighting(spec, time.monotonic() + spec.seconds_left(datetime.now(UTC)))
    if spec.renew_time == earlier.spec.renew_time:
        return Sighting(spec, earlier.expires)
    return Sighting(spec, time.monotonic() + spec.seconds)
