"""kube-scheduler's four verbs, each translated into one call to the scheduler."""

import logging
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from numawise.formats.objects.pod_checks import exceeded_limit
from numawise.model.errors import InputError
from numawise.model.pod import Pod
from numawise.scheduler.extender import wire
from numawise.scheduler.service import Scheduler
from numawise.service.listen import MAX_REQUEST_BYTES

log = logging.getLogger(__name__)

_TOO_LARGE = f"the body is past the limit of {MAX_REQUEST_BYTES >> 20} MiB: is nodeCacheCapable on?"


def extender_routes(scheduler: Scheduler) -> list[web.RouteDef]:
    def checked(pod: Pod) -> Pod:
        """Reject a malformed pod, unless the API server has it: that one gets a refusal."""
        if (pod.unreadable or exceeded_limit(pod.shape)) and not scheduler.knows(pod):
            raise InputError(f"Pod: {pod.constraints.invalid}")
        return pod

    async def filter_nodes(body: bytes) -> object:
        request = wire.parse_nodes_request(body)
        choice = await scheduler.choose(checked(request.pod), request.names)
        return wire.filter_reply(request, choice)

    async def prioritize(body: bytes) -> object:
        request = wire.parse_nodes_request(body)
        return wire.prioritize_reply(await scheduler.score(checked(request.pod), request.names))

    async def bind(body: bytes) -> object:
        return wire.bind_reply(await scheduler.bind(wire.parse_bind_request(body)))

    async def preempt(body: bytes) -> object:
        pod, proposed = wire.parse_preempt_request(body)
        uids = {node: victims.uids for node, victims in proposed.items()}
        return wire.preempt_reply(proposed, await scheduler.review(checked(pod), uids))

    verbs = {"filter": filter_nodes, "prioritize": prioritize, "bind": bind, "preempt": preempt}
    return [_route(scheduler, verb, answer) for verb, answer in verbs.items()]


def _route(
    scheduler: Scheduler, verb: str, answer: Callable[[bytes], Awaitable[object]]
) -> web.RouteDef:
    seconds = scheduler.metrics.seconds.labels(verb)

    async def handle(request: web.Request) -> web.Response:
        with seconds.time():
            try:
                reply = await answer(await request.read())
            except InputError as error:
                return _bad_request(verb, 400, str(error))
            except web.HTTPRequestEntityTooLarge:
                return _bad_request(verb, 413, _TOO_LARGE)
        return web.Response(body=msgspec.json.encode(reply), content_type="application/json")

    return web.post(f"/{verb}", handle)


def _bad_request(verb: str, status: int, cause: str) -> web.Response:
    """Log the cause and reply with it. kube-scheduler shows only such a reply's status."""
    log.warning("bad request", extra={"verb": verb, "error": cause})
    return web.json_response({"Error": cause}, status=status)
