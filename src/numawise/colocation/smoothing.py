"""An offer that falls at once and rises slowly."""

from msgspec import Struct


class Level(Struct, frozen=True):
    value: int = 0
    higher_since: float | None = None
    """The time since which every measurement has been above `value`."""
    lowest: int = 0
    """The least of those measurements."""

    def after(self, measured: int, now: float, rise_seconds: float) -> "Level":
        """Fall at once, but rise only to what was spare for a whole period, to ignore jitter."""
        if measured <= self.value:
            return Level(measured)
        if self.higher_since is None:
            return Level(self.value, now, measured)
        lowest = min(self.lowest, measured)
        if now - self.higher_since >= rise_seconds:
            return Level(lowest)
        return Level(self.value, self.higher_since, lowest)
