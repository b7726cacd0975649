"""Lease objects."""

from datetime import datetime

from numawise.formats.wire import Wire


class LeaseSpec(Wire):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None

    def seconds_left(self, now: datetime) -> float:
        """By the holder's clock against ours, so best used only for a Lease at first sight."""
        if self.renew_time is None:
            return 0
        age = max((now - self.renew_time).total_seconds(), 0)
        return (self.lease_duration_seconds or 0) - age


class WireLease(Wire):
    spec: LeaseSpec | None = None
