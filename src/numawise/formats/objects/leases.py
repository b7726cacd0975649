from datetime import datetime

from numawise.formats.files.wire import Wire


class LeaseSpec(Wire):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    renew_time: datetime | None = None

    @property
    def seconds(self) -> int:
        """The duration from the last renewal, or 0 for a released Lease, whose holder is empty."""
        return 0 if self.holder_identity == "" else self.lease_duration_seconds or 0

    def seconds_left(self, now: datetime) -> float:
        """Return the time left. This trusts the holder's clock, so use it only at first sight."""
        if self.renew_time is None:
            return 0
        age = max((now - self.renew_time).total_seconds(), 0)
        return self.seconds - age


class WireLease(Wire):
    spec: LeaseSpec | None = None
