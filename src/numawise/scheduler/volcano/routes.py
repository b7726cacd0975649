"""Volcano's verbs `predicate` and `prioritize`, under /volcano and beside kube-scheduler's."""

import logging
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler

from numawise.formats.files.wire import decode_json
from numawise.model.errors import located
from numawise.model.pod import Pod
from numawise.scheduler.refusals import Refusal
from numawise.scheduler.service import Scheduler
from numawise.scheduler.verbs import check_pod, too_large, verb_handler
from numawise.scheduler.volcano import wire
from numawise.scheduler.volcano.adviser import Adviser

log = logging.getLogger(__name__)

MAX_PRIORITIZE_BYTES = 64 << 20
_NOT_READY = Refusal("numawise is still reading the cluster", permanent=True)


class VolcanoRoutes:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._adviser = scheduler, Adviser(scheduler.ledger)
        self._predicate = verb_handler(scheduler, "volcano/predicate", self._answer_predicate)
        self._prioritize = verb_handler(scheduler, "volcano/prioritize", self._answer_prioritize)

    def alone(self) -> list[web.RouteDef]:
        """Return the routes for a port of Volcano's own. None of them changes anything."""
        return [*self.beside(()), web.post("/prioritize", self._prioritize)]

    def beside(self, others: Iterable[web.RouteDef]) -> list[web.RouteDef]:
        """Add our routes to kube-scheduler's, whose /prioritize then serves both protocols."""
        return [
            *(self._shared(one) if one.path == "/prioritize" else one for one in others),
            web.post("/predicate", self._predicate),
            web.post("/volcano/predicate", self._predicate),
            web.post("/volcano/prioritize", self._prioritize),
        ]

    def _shared(self, route: web.RouteDef) -> web.RouteDef:
        theirs: Handler = route.handler

        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                body = await request.read()
            except web.HTTPRequestEntityTooLarge:
                return too_large("prioritize")
            return await (self._prioritize if wire.is_volcanos(body) else theirs)(request)

        return web.post(route.path, handle)

    async def _answer_predicate(self, request: web.Request) -> object:
        asked = decode_json(await request.read(), wire.PredicateRequest)
        pod = self._pod(asked.task)
        if not self._scheduler.ready:
            return wire.predicate_reply(asked, _NOT_READY)
        refusal = await self._adviser.predicate(pod, asked.node, asked.vacancy)
        return wire.predicate_reply(asked, refusal)

    async def _answer_prioritize(self, request: web.Request) -> object:
        """After an error Volcano would place the task nowhere, so it gets no scores instead."""
        if request.can_read_body:  # otherwise `_shared` has read it
            request = request.clone(client_max_size=MAX_PRIORITIZE_BYTES)
        try:
            body = await request.read()
        except web.HTTPRequestEntityTooLarge:
            why = f"the body is past the limit of {MAX_PRIORITIZE_BYTES >> 20} MiB"
            log.warning("the nodes were not scored", extra={"why": why})
            return wire.prioritize_reply({})
        asked = decode_json(body, wire.PrioritizeRequest)
        pod = self._pod(asked.task)
        if not self._scheduler.ready:
            return wire.prioritize_reply({})
        return wire.prioritize_reply(await self._adviser.prioritize(pod, asked.nodes or ()))

    def _pod(self, task: wire.Task) -> Pod:
        with located("task"):
            return check_pod(self._scheduler, task.pod(self._scheduler.ledger.pods))
