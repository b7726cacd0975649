"""What kube-scheduler's requests show of its queue.

It takes pods by priority, and then by the time of their last try. So a pod that we have retried
may come back only after all that were waiting already, which can take minutes.
"""

from collections import deque
from typing import NamedTuple

from numawise.model.pod import Pod

RETURN_SECONDS = 120.0
"""How long a retried pod is awaited with no sign of a queue. We are not asked about every pod."""
_RECENT_SECONDS, _RECENT_TRIES = 10.0, 100
_FEWEST_TRIES = 5  # fewer are pods that events woke one by one, and show no queue


class _Try(NamedTuple):
    time: float
    priority: int
    queued_at: float


class Backlog:
    def __init__(self) -> None:
        self._queued_at: dict[str, float] = {}
        """By waiting pod, when we were last asked about it, or else first saw it."""
        self._tries: deque[_Try] = deque(maxlen=_RECENT_TRIES)

    def put_pod(self, pod: Pod, now: float) -> None:
        if pod.is_waiting:
            self._queued_at.setdefault(pod.key, now)
        else:
            self._queued_at.pop(pod.key, None)

    def note_try(self, pod: Pod, now: float) -> None:
        if pod.key in self._queued_at:
            self._tries.append(_Try(now, pod.priority, self._queued_at[pod.key]))
            self._queued_at[pod.key] = now

    def holds_up(self, priority: int, queued_at: float, now: float) -> bool:
        """Tell whether kube-scheduler is busy with pods that are ahead of one queued by that time.

        Pods that came later do not count, whatever their priority, so this cannot last forever.
        """
        since, ahead = max(queued_at, now - _RECENT_SECONDS), 0
        for one in reversed(self._tries):
            if one.time <= since or ahead == _FEWEST_TRIES:
                break
            ahead += one.priority >= priority and one.queued_at <= queued_at
        return ahead == _FEWEST_TRIES
