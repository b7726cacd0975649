"""Lease objects."""

from datetime import datetime

from numawise.formats.files.wire import Wire


class LeaseSpec(Wire):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None

    @property
    def seconds(self) -> int:
        """How long it lasts from its renewal. One that was given up has an empty holder."""
        return 0 if self.holder_identity == "" else self.lease_duration_seconds or 0

    def seconds_left(self, now: datetime) -> float:
        """By the holder's clock against ours, so best used only for a Lease at first sight."""
        if self.renew_time is None:
            return 0
        age = max((now - self.renew_time).total_seconds(), 0)
        return self.seconds - age


class WireLease(Wire):
    spec: LeaseSpec | None = None
