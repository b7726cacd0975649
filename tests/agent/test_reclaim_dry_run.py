"""`agent --manage --reclaim --dry-run`, in the whole agent on a made-up node."""

import asyncio
import logging
import tempfile
from pathlib import Path

from numawise.agent import reclaim
from numawise.agent.reclaim import Reclaimer, ReclaimOptions
from numawise.colocation.thresholds import Thresholds
from numawise.model.resources import RECLAIMED_MILLICPU
from tests.agent.managed_node import managed_node, pod
from tests.agent.test_reclaim import Api, Meter
from tests.kube.fake_api import in_loop, until


@in_loop
async def test_it_says_what_it_would_offer_and_evict_and_does_neither(monkeypatch, caplog):
    monkeypatch.setattr(reclaim, "ROUND_SECONDS", 0.01)
    monkeypatch.setattr(reclaim, "HURRIED_SECONDS", 0.01)
    caplog.set_level(logging.INFO)
    with tempfile.TemporaryDirectory() as short:
        async with managed_node(Path(short)) as node:
            await node.start(dry_run=True)
            job = pod("job", level="reclaimed", **{RECLAIMED_MILLICPU: "4000"})
            await node.run(pod("web"), pod("db", 1), job)
            api, meter = Api(), Meter()
            options = ReclaimOptions(Thresholds(rise_seconds=0, evict_seconds=0))
            loop = asyncio.create_task(Reclaimer(api, node.managing, meter, options).run())
            value = node.managing.metrics.registry.get_sample_value
            slot = {"resource": "reclaimed_millicpu", "numa": "1"}
            await until(lambda: value("numawise_agent_would_offer", slot) == 3000)
            assert value("numawise_agent_headroom", slot) is None
            assert value("numawise_agent_batch_cpus") == 0
            meter.web = 7000
            await until(lambda: {"would offer", "WouldEvict"} <= set(caplog.messages))
            await until(node.report)
            loop.cancel()
            await asyncio.gather(loop, return_exceptions=True)
            assert node.cpus() == {"web": "", "db": "", "job": ""}
            assert not (api.evicted or api.events or node.cluster.written["events"])
            assert node.report().headroom is None and not node.report().state.setup.managed
