"""Lookups of pods that a request names before our watch has delivered them, if it ever does."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import PODS
from numawise.formats.objects.pods import decode_pod
from numawise.kube.client import Api, ApiError
from numawise.model.pod import Pod
from numawise.scheduler.ledger.cluster import Ledger

RECHECK_SECONDS = 10.0
_TIMEOUT = 2.0  # kube-scheduler is waiting


class Lookup:
    def __init__(self, api: Api, ledger: Ledger) -> None:
        self._api, self._ledger = api, ledger
        self._unseen: dict[str, Pod] = {}

    async def find(self, namespace: str, name: str, uid: str) -> Pod | None:
        """Find the pod in the ledger or the API server. An empty UID matches any."""
        if pod := self._ledger.pods.get(uid):
            return pod if (pod.namespace, pod.name) == (namespace, name) else None
        pod = await self.read(namespace, name, uid)
        if pod and pod.key not in self._ledger.pods:
            self._unseen[pod.key] = pod
        return pod

    async def read(self, namespace: str, name: str, uid: str) -> Pod | None:
        """Read the pod from the API server, or return None if it is not there."""
        try:
            raw = await self._api.request("GET", PODS.path(namespace, name), timeout=_TIMEOUT)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        pod = decode_pod(Item(PODS.kind, raw, live=True)).pod
        return pod if uid in ("", pod.uid) else None

    def is_waiting(self, key: str) -> bool:
        """Tell whether the pod still waits, by our watch or else by an earlier `find`."""
        pod = self._ledger.pods.get(key) or self._unseen.get(key)
        return pod is not None and pod.is_waiting

    def on_pod(self, pod: Pod) -> None:
        self._unseen.pop(pod.key, None)

    async def run(self, on_gone: Callable[[Pod], None]) -> None:
        """Poll unwatched pods: a watch that relists misses any that came and went meanwhile."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            for pod in list(self._unseen.values()):
                with suppress(ApiError):
                    if pod.key in self._unseen and not await self.read(
                        pod.namespace, pod.name, pod.uid
                    ):
                        on_gone(replace(pod, finished=True))
