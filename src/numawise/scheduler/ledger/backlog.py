"""What kube-scheduler's requests show of its queue.

It takes pods by priority, and then by the time of their last try. So a pod that we have retried
comes back only after all that were waiting already, which can take minutes.
"""

from collections import deque
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import NamedTuple

from numawise.model.pod import Pod

RETURN_SECONDS = 120.0
"""How long a retried pod is awaited with no sign of a queue. We are not asked about every pod."""
_RECENT_SECONDS = 10.0
_FEWEST_TRIES = 5  # fewer are pods that events woke one by one, and show no queue


class _Try(NamedTuple):
    time: float
    priority: int
    queued_at: float


class Backlog:
    def __init__(self) -> None:
        self._queued_at: dict[str, float] = {}
        """By waiting pod, when it was last tried, or else first seen."""
        self._tries: deque[_Try] = deque()

    def put_pod(self, pod: Pod, now: float) -> None:
        if pod.is_waiting:
            self._queued_at.setdefault(pod.key, now)
        else:
            self._queued_at.pop(pod.key, None)

    def restart(self, now: float) -> None:
        """Forget the order, as a kube-scheduler that begins to lead has its own."""
        self._queued_at = dict.fromkeys(self._queued_at, now)

    def note_try(self, pod: Pod, now: float) -> None:
        while self._tries and self._tries[0].time < now - _RECENT_SECONDS:
            self._tries.popleft()
        if pod.key in self._queued_at:
            self._tries.append(_Try(now, pod.priority, self._queued_at[pod.key]))
            self._queued_at[pod.key] = now

    def holds_up(self, pods: Iterable[Pod], now: float) -> bool:
        """Tell whether kube-scheduler is busy with pods that are ahead of the last of these.

        Pods that came later do not count, whatever their priority, so this cannot last forever.
        """
        places = ((-pod.priority, self._queued_at.get(pod.key, now)) for pod in pods)
        if (last := max(places, default=None)) is None:
            return False
        priority, queued_at = -last[0], last[1]
        since = max(queued_at, now - _RECENT_SECONDS)
        recent = takewhile(lambda one: one.time > since, reversed(self._tries))
        ahead = (one for one in recent if one.priority >= priority and one.queued_at <= queued_at)
        return len(list(islice(ahead, _FEWEST_TRIES))) == _FEWEST_TRIES
