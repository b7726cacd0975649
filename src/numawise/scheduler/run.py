"""The scheduler's process, which serves each front end's routes."""

import asyncio
from contextlib import nullcontext

from numawise.kube.client import connect
from numawise.scheduler.extender.routes import extender_routes
from numawise.scheduler.service import Scheduler, Settings
from numawise.scheduler.slots import SlotLookup
from numawise.scheduler.volcano.routes import VolcanoRoutes
from numawise.scheduler.webhook import WebhookSettings, slot_routes, webhook_routes
from numawise.service import serve, status_routes


async def run_scheduler(settings: Settings, webhook: WebhookSettings | None = None) -> None:
    async with connect(settings.kubeconfig, settings.context) as api, asyncio.TaskGroup() as tasks:
        scheduler = Scheduler(api, settings, tasks)
        status = status_routes(scheduler.metrics.registry, lambda: scheduler.ready)
        volcano, for_volcano = VolcanoRoutes(scheduler), settings.volcano_listen
        verbs = volcano.beside(extender_routes(scheduler))
        reviews = webhook_routes(webhook, scheduler.metrics.reviews) if webhook else []
        if webhook and webhook.gpu_slots:
            lookup = SlotLookup(api, scheduler.ledger)
            reviews += slot_routes(webhook, lookup, scheduler.metrics.slot_reviews)
        opting_in = webhook and serve(reviews, webhook.listen, webhook.tls)
        async with (
            serve([*verbs, *status], settings.listen, settings.tls),
            serve(volcano.alone(), for_volcano) if for_volcano else nullcontext(),
            serve(status, settings.status_listen) if settings.status_listen else nullcontext(),
            opting_in or nullcontext(),
        ):
            await scheduler.run()
