"""The admission webhooks that set our scheduler's name and add GPU slots. They deny nothing."""

import asyncio
import base64
import logging
import ssl
from collections.abc import Awaitable, Callable, Sequence

import msgspec
from aiohttp import web
from msgspec import Struct
from prometheus_client import Counter

from numawise.formats.files.wire import Wire, decode_json
from numawise.formats.objects.opt_in import (
    ClaimingPod,
    NewPod,
    patch_for,
    slot_candidate,
    slots_patch,
)
from numawise.model.errors import InputError
from numawise.model.pod import Pod
from numawise.scheduler.slots import SlotLookup

log = logging.getLogger(__name__)

_MAX_REVIEW_BYTES = 4 << 20  # the API server takes no object over 3 MiB


class WebhookSettings(Struct, frozen=True):
    listen: str
    tls: ssl.SSLContext
    own_namespace: str
    all_pods: bool
    gpu_slots: bool = False


class _Kind(Wire):
    group: str = ""
    kind: str = ""


class _Request(Wire):
    uid: str
    kind: _Kind
    operation: str
    namespace: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")

    @property
    def creates_pod(self) -> bool:
        """What we set cannot change later, so a patch to an update would make that update fail."""
        return self.operation == "CREATE" and self.kind == _Kind(kind="Pod")


class _Review(Wire):
    request: _Request


_Changes = dict[str, object]


def webhook_routes(settings: WebhookSettings, reviews: Counter) -> list[web.RouteDef]:
    def changes(asked: _Request) -> _Changes:
        try:
            patch = _patch(asked, settings)
        except InputError as error:
            _malformed(reviews, "opt-in", str(error))
            return {"warnings": [f"numawise cannot read this pod, and leaves it alone: {error}"]}
        reviews.labels("taken" if patch else "left").inc()
        return _patched(patch)

    # Reading a pod of thousands of containers must not hold up the scheduler.
    return [_route("opt-in", lambda asked: asyncio.to_thread(changes, asked), reviews)]


def slot_routes(
    settings: WebhookSettings, lookup: SlotLookup, reviews: Counter
) -> list[web.RouteDef]:
    def read(asked: _Request) -> tuple[ClaimingPod, Pod | None]:
        wire = decode_json(asked.object, ClaimingPod)
        return wire, slot_candidate(wire, asked.namespace, own_namespace=settings.own_namespace)

    async def changes(asked: _Request) -> _Changes:
        patch = []
        try:
            if asked.creates_pod:
                wire, pod = await asyncio.to_thread(read, asked)
                patch = slots_patch(wire, await lookup.slots(pod)) if pod else []
        except InputError as error:
            reviews.labels("failed").inc()
            log.warning("no GPU slots", extra={"namespace": asked.namespace, "error": str(error)})
            return {"warnings": [f"numawise adds no GPU slots to this pod: {error}"]}
        reviews.labels("added" if patch else "left").inc()
        return _patched(patch)

    return [_route("gpu-slots", changes, reviews)]


def _route(
    verb: str, changes: Callable[[_Request], Awaitable[_Changes]], reviews: Counter
) -> web.RouteDef:
    async def review(request: web.Request) -> web.Response:
        try:
            body = await request.clone(client_max_size=_MAX_REVIEW_BYTES).read()
            asked = decode_json(body, _Review).request
        except InputError as error:
            status, cause = 400, f"not an AdmissionReview: {error}"
        except web.HTTPRequestEntityTooLarge:
            status, cause = 413, f"the body is past the limit of {_MAX_REVIEW_BYTES >> 20} MiB"
        else:
            response = {"uid": asked.uid, "allowed": True, **await changes(asked)}
            kind = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
            return web.json_response({**kind, "response": response})
        _malformed(reviews, verb, cause)
        return web.json_response({"Error": cause}, status=status)

    return web.post(f"/{verb}", review)


def _malformed(reviews: Counter, verb: str, cause: str) -> None:
    reviews.labels("malformed").inc()
    log.warning("bad request", extra={"verb": verb, "error": cause})


def _patched(patch: Sequence[object]) -> _Changes:
    encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
    return {"patchType": "JSONPatch", "patch": encoded} if patch else {}


def _patch(asked: _Request, settings: WebhookSettings) -> list[dict[str, str]]:
    if not asked.creates_pod:
        return []
    return patch_for(
        decode_json(asked.object, NewPod),
        asked.namespace,
        own_namespace=settings.own_namespace,
        all_pods=settings.all_pods,
    )
