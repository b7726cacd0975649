"""Kubernetes Events. They are best effort, so a Recorder's callers do not wait for one."""

import asyncio
import logging
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from numawise.formats.objects.kinds import EVENTS
from numawise.kube.client import Api, ApiError

log = logging.getLogger(__name__)

AGENT_COMPONENT, SCHEDULER_COMPONENT = "numawise-agent", "numawise-scheduler"
NODE_EVENTS_NAMESPACE = "default"
BURST, PER_SECOND = 100, 10.0
REPEAT_SECONDS = 300.0
_REMEMBERED = 4096
_LONGEST_MESSAGE = 1024


async def create_event(
    api: Api,
    component: str,
    involved: Mapping[str, str],
    suffix: str,
    reason: str,
    message: str,
    warning: bool,
) -> None:
    """Create an Event named after the object and `suffix`, or raise ApiError."""
    moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"name": f"{involved['name'][:200].rstrip('.-')}.{suffix}"},
        "involvedObject": involved,
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "type": "Warning" if warning else "Normal",
        "source": {"component": component},
        "firstTimestamp": moment,
        "lastTimestamp": moment,
        "count": 1,
    }
    path = EVENTS.path(involved.get("namespace") or NODE_EVENTS_NAMESPACE)
    await api.request("POST", path, event, timeout=10)


class Recorder:
    def __init__(self, api: Api, component: str) -> None:
        self._api, self._component = api, component
        self._sent: dict[tuple[object, ...], float] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._allowance, self._allowance_at = float(BURST), time.monotonic()

    def record(
        self, involved: Mapping[str, str], reason: str, message: str, warning: bool = False
    ) -> None:
        """Record an Event. `involved` has `apiVersion`, `kind`, `name`, `uid` and any `namespace`.

        A repeat within five minutes is dropped, and so is what exceeds the rate.
        """
        now = time.monotonic()
        key = (*map(involved.get, ("kind", "namespace", "name", "uid")), reason, message)
        if now < self._sent.get(key, now - REPEAT_SECONDS) + REPEAT_SECONDS or not self._spend(now):
            return
        self._sent.pop(key, None)
        self._sent[key] = now
        while (
            len(self._sent) > _REMEMBERED or next(iter(self._sent.values())) < now - REPEAT_SECONDS
        ):
            del self._sent[next(iter(self._sent))]
        task = asyncio.create_task(self._send(key, dict(involved), reason, message, warning))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _spend(self, now: float) -> bool:
        self._allowance = min(BURST, self._allowance + (now - self._allowance_at) * PER_SECOND)
        self._allowance_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    async def _send(
        self,
        key: tuple[object, ...],
        involved: dict[str, str],
        reason: str,
        message: str,
        warning: bool,
    ) -> None:
        try:
            unique = f"{time.time_ns():x}"
            await create_event(
                self._api, self._component, involved, unique, reason, message, warning
            )
        except ApiError as error:
            self._sent.pop(key, None)
            log.warning("cannot record an event", extra={"reason": reason, "error": str(error)})
