"""Events on the agent's Node, which say why it cannot work and what to set."""

import asyncio
import hashlib
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from numawise.agent.obstacles import REMEDIES, Blocked, Obstacle, is_denial
from numawise.formats.files.filetree import FolderTree
from numawise.formats.kubelet.folders import SOCKET, running_dir
from numawise.formats.objects.kinds import NODES
from numawise.host.grpc import RpcError
from numawise.kube.client import Api, ApiError, connect
from numawise.kube.events import AGENT_COMPONENT, create_event
from numawise.model.errors import InputError

log = logging.getLogger(__name__)

GRACE_SECONDS = 8.0
"""A shorter failure gets no event, as kubelets and runtimes restart."""
AGAIN_SECONDS = 600.0
"""How often a lasting failure is sent again, in case its event has expired."""
_CHECK_SECONDS, _EXIT_SECONDS = 1.0, 10.0
_LONGEST_CAUSE = 600  # leaves room for the remedy
_EXISTS = 409


class NodeEvents:
    def __init__(self, node_name: str, kubelet_dir: Path, host_root: Path | None) -> None:
        self._node_name, self._kubelet_dir = node_name, kubelet_dir
        self._host = FolderTree(host_root or Path("/"))

    async def keep(self, api: Api, troubles: Callable[[], Mapping[str, Exception]]) -> None:
        """Record each trouble that lasts, for ever. Their keys say what the agent cannot do."""
        due: dict[Obstacle, float] = {}
        while True:
            now = time.monotonic()
            current = {self._obstacle(e): f"cannot {what}: {e}" for what, e in troubles().items()}
            due = {obstacle: due.get(obstacle, now + GRACE_SECONDS) for obstacle in current}
            for obstacle, cause in current.items():
                if now >= due[obstacle]:
                    sent = await self._record(api, obstacle, cause)
                    due[obstacle] = now + (AGAIN_SECONDS if sent else AGAIN_SECONDS / 10)
            await asyncio.sleep(_CHECK_SECONDS)

    @contextmanager
    def on_exit(self, kubeconfig: str | None) -> Iterator[None]:
        """Record the failure that ends the block, if the API server can be reached."""
        try:
            yield
        except InputError as error:
            obstacle = error.obstacle if isinstance(error, Blocked) else Obstacle.ARGUMENTS
            self._record_exit(kubeconfig, obstacle, str(error))
            raise
        except SystemExit:
            self._record_exit(kubeconfig, Obstacle.CRASH, "an unexpected error")
            raise

    def _record_exit(self, kubeconfig: str | None, obstacle: Obstacle, cause: str) -> None:
        async def record() -> None:
            async with asyncio.timeout(_EXIT_SECONDS), connect(kubeconfig, patient=True) as api:
                await self._record(api, obstacle, f"has exited: {cause}")

        # A mistyped command must not write to whichever cluster its user last worked with.
        if self._node_name and (kubeconfig or "KUBERNETES_SERVICE_HOST" in os.environ):
            with suppress(InputError, TimeoutError):  # the caller prints the cause in any case
                asyncio.run(record())

    def _obstacle(self, error: BaseException) -> Obstacle:
        error = error.__cause__ or error
        if isinstance(error, Blocked):
            return error.obstacle
        if is_denial(error):
            return Obstacle.DENIED
        if isinstance(error, RpcError):
            has_socket = os.path.exists(self._kubelet_dir / SOCKET)  # noqa: PTH110 - never raises
            return Obstacle.PODRESOURCES if has_socket else Obstacle.NO_KUBELET
        return Obstacle.KUBELET_STATE

    async def _record(self, api: Api, obstacle: Obstacle, cause: str) -> bool:
        remedy = REMEDIES[obstacle]
        misplaced = obstacle in (Obstacle.NO_KUBELET, Obstacle.PODRESOURCES)
        if misplaced and (folder := running_dir(self._host)):
            remedy += f" This node's is /{folder}."
        # An event's name follows from its cause, so an agent that keeps exiting makes only one.
        suffix = hashlib.sha256(ascii((obstacle.value, sys.argv[1:])).encode()).hexdigest()[:16]
        node = NODES.reference("", self._node_name, self._node_name)  # the kubelet's form of UID
        message = f"numawise's agent {cause[:_LONGEST_CAUSE].rstrip('.')}. {remedy}"
        try:
            await create_event(api, AGENT_COMPONENT, node, suffix, obstacle, message, warning=True)
        except ApiError as error:
            if error.status != _EXISTS:
                log.info("cannot record an event", extra={"reason": obstacle, "error": str(error)})
                return False
        return True
