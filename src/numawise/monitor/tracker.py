"""Holds findings back until they have outlasted the grace period."""

from numawise.audit.freshness import STALE_FINGERPRINT
from numawise.audit.rules import FindingKey, finding_keys
from numawise.model.finding import Finding

# A pod with nothing exclusive changes a fingerprint, and exporters see that only when they poll.
_GRACE_FACTORS = {STALE_FINGERPRINT: 3}
RECHECK_SECONDS = 30.0


class FindingTracker:
    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._raise_at: dict[str, dict[FindingKey, float]] = {}
        self._next_check: dict[str, float] = {}

    def update(self, node: str, findings: list[Finding], now: float) -> list[Finding]:
        """Take a node's current findings, and return those that have outlasted the grace period."""
        earlier = self._raise_at.pop(node, {})
        self._next_check.pop(node, None)
        if not findings:
            return []
        raise_at = self._raise_at[node] = {
            key: earlier.get(key, now + self._grace * _GRACE_FACTORS.get(one.rule, 1))
            for one in findings
            for key in finding_keys(one)
        }
        self._next_check[node] = min(
            [now + RECHECK_SECONDS, *(t for t in raise_at.values() if t > now)]
        )
        return [one for one in findings if any(raise_at[key] <= now for key in finding_keys(one))]

    def due(self, now: float) -> list[str]:
        """Return the nodes to check again although nothing has changed."""
        return [node for node, moment in self._next_check.items() if moment <= now]
