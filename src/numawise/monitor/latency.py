"""The time from a pod's binding to its first appearance in a report."""

from collections import deque
from collections.abc import Iterator

from numawise.audit.freshness import fingerprinted
from numawise.audit.node_data import NodeData, belongs_in
from numawise.model.pod import Pod


class LatencyTimers:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._started: dict[str, dict[str, float]] = {}  # by node and pod key
        self._deadlines: deque[tuple[float, str]] = deque()

    def start(self, pod: Pod, now: float) -> None:
        self._started.setdefault(pod.node_name, {})[pod.key] = now
        self._deadlines.append((now + self._timeout, pod.node_name))

    def due(self, now: float) -> Iterator[str]:
        while self._deadlines and self._deadlines[0][0] <= now:
            if (node := self._deadlines.popleft()[1]) in self._started:
                yield node

    def read(self, node_data: NodeData, now: float) -> list[tuple[Pod, float | None]]:
        """Stop finished timers. Return each pod with its seconds, or with None if it timed out."""
        started = self._started.pop(node_data.name, None)
        if not started:
            return []
        shown, waiting = _shown(node_data), {}
        done: list[tuple[Pod, float | None]] = []
        for pod in node_data.running:
            if (since := started.get(pod.key)) is None:
                continue
            if pod.key in shown:
                done.append((pod, now - since))
            elif now < since + self._timeout:
                waiting[pod.key] = since
            elif _is_awaited(node_data, pod):
                done.append((pod, None))
        if waiting:
            self._started[node_data.name] = waiting
        return done


def _shown(node_data: NodeData) -> set[str]:
    listed = {pod.key for _, held in node_data.listings for _, pod in held if pod}
    covered = (fingerprinted(node_data, report) or () for report in node_data.reports)
    return listed.union(pod.key for pods in covered for pod in pods)


def _is_awaited(node_data: NodeData, pod: Pod) -> bool:
    """Tell whether a report should show the pod. Most pods have nothing that one would show."""
    return any(
        belongs_in(one, pod)
        for one in node_data.reports
        if one.holders is not None or one.fingerprint
    )
