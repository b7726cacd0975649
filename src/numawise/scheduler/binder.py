"""Binding, one pod at a time per node: a kubelet admits in the order that bindings are stored."""

import asyncio
import logging
import time
from collections.abc import Callable
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from numawise.formats.objects.kinds import PODS
from numawise.formats.objects.prediction import prediction_annotations
from numawise.kube.client import Api, ApiError
from numawise.kube.events import SCHEDULER_COMPONENT, Recorder
from numawise.model.pod import Pod
from numawise.placement.prediction import predict
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.lookup import Lookup
from numawise.scheduler.metrics import Metrics

log = logging.getLogger(__name__)

_PAUSE = 0.5
_MOST_REFUSALS = 6  # a broken webhook answers 500 for good


class BindRequest(Struct, frozen=True):
    pod_name: str
    pod_namespace: str
    pod_uid: str
    """The pod's UID; empty for whichever pod has the name."""
    node: str


class Binder:
    def __init__(
        self,
        api: Api,
        ledger: Ledger,
        lookup: Lookup,
        metrics: Metrics,
        blocked_reason: Callable[[], str],
    ) -> None:
        self._api, self._ledger, self._metrics = api, ledger, metrics
        self._lookup, self._blocked_reason = lookup, blocked_reason
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._events = Recorder(api, SCHEDULER_COMPONENT)

    async def bind(self, request: BindRequest) -> str:
        """Bind the pod and return "", or return why it was not bound. Do not cancel this."""
        async with self._turns.setdefault(request.node, asyncio.Lock()):
            try:
                error = await self._bind(request)
                result = "declined" if error else "bound"
            except ApiError as failure:
                error, result = str(failure), "failed"
        return self.finish(request, error, result)

    def finish(self, request: BindRequest, error: str, result: str) -> str:
        self._metrics.bindings.labels(result).inc()
        if error:
            self._ledger.reservations.release(request.pod_uid)
            pod = f"{request.pod_namespace}/{request.pod_name}"
            log.info("not bound", extra={"pod": pod, "node": request.node, "why": error})
        return error

    async def _bind(self, request: BindRequest) -> str:
        ledger, node = self._ledger, request.node
        pod = await self._lookup.find(request.pod_namespace, request.pod_name, request.pod_uid)
        if pod is None:
            return "there is no such pod"
        if at := ledger.node_of(pod.key) or pod.node_name:
            return "" if at == node else f"the pod is already bound to {at}"
        # Nothing is awaited from here until the pod is in the ledger.
        if reason := self._blocked_reason():
            return reason
        entry = ledger.entry(node)
        if entry is None or (found := entry.check(pod)) is None:
            return f"node {node} is not known"
        if not found.fits:
            return f"{found.reason} on {node}: {found.message}"
        report = entry.report
        prediction = predict(found, report.version if report and not report.is_exact else "")
        bound = replace(pod, node_name=node, nominated_node="", prediction=prediction)
        ledger.assume(bound, time.monotonic())
        try:
            await self._store(bound)
        except ApiError:
            ledger.unassume(pod.key)
            raise
        involved = PODS.reference(pod.namespace, pod.name, pod.uid)
        if found.unpinned:
            self._events.record(involved, "NotPinned", found.unpinned)
        if pod.claims and (rivals := ledger.claims.rivals(entry.view())):
            message = (
                f"the DRA pods of {node} come from {' and '.join(rivals)}, which can give a device"
                " twice: have them all use one scheduler"
            )
            self._metrics.rivals.inc()
            self._events.record(involved, "RivalSchedulers", message, warning=True)
        return ""

    async def _store(self, pod: Pod) -> None:
        """Send the binding until there is a clear answer, as without one it may yet be stored."""
        annotations = prediction_annotations(pod.prediction, pod.uid)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": annotations},
            "target": {"kind": "Node", "name": pod.node_name},
        }
        path, refusals = PODS.path(pod.namespace, pod.name, "binding"), 0
        while True:
            try:
                await self._api.request("POST", path, binding)
                return
            except ApiError as error:
                if error.status != 409 and error.is_refusal:
                    raise
                refusals += error.status >= 500
                if error.status == 409 or refusals >= _MOST_REFUSALS:
                    landed = await self._has_landed(pod)
                    if landed:
                        return
                    if landed is not None:
                        raise
                await asyncio.sleep(_PAUSE)
                if self._blocked_reason():
                    raise

    async def _has_landed(self, pod: Pod) -> bool | None:
        """Tell whether the binding was stored, or return None if the API server cannot say."""
        try:
            stored = await self._lookup.read(pod.namespace, pod.name, pod.uid)
        except ApiError as error:
            return False if error.status == 403 else None
        return stored is not None and stored.node_name == pod.node_name
