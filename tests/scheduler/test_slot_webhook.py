"""The webhook that adds GPU slots. tests/cluster/test_slots.py has the rule's cases."""

import base64
import json
import ssl
from contextlib import asynccontextmanager

import aiohttp

from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import CLAIM_TEMPLATES, DEVICE_CLASSES, KINDS
from numawise.kube.client import ApiError
from numawise.model.cluster import ReportKind
from numawise.model.dra import SLOT
from numawise.placement.index.strategy import DEFAULT_STRATEGY
from numawise.scheduler.ledger.cluster import Ledger
from numawise.scheduler.metrics import Metrics
from numawise.scheduler.slots import SlotLookup
from numawise.scheduler.webhook import WebhookSettings, slot_routes
from numawise.service import serve
from tests import dra_files
from tests.cluster_files import cluster, pod
from tests.dra_files import GPUS, claiming
from tests.kube.fake_api import in_loop
from tests.scheduler.test_webhook import review
from tests.slot_files import slot_node

OURS = claiming(pod(schedulerName="numawise"), "gpu")


class Stored:
    """An API server with objects that no watch has brought yet."""

    def __init__(self):
        self.objects = {
            CLAIM_TEMPLATES.path("ml", "gpu"): dra_files.template()
            | {"metadata": {"name": "gpu", "namespace": "ml"}},
            DEVICE_CLASSES.path(name=GPUS): dra_files.device_class(),
        }

    async def request(self, method, path, timeout):
        if path.endswith("/forbidden"):
            raise ApiError(403, "Forbidden", "no right")
        if path not in self.objects:
            raise ApiError(404, "NotFound", "")
        return json.dumps(self.objects[path]).encode()


@asynccontextmanager
async def webhook():
    ledger, (node, report, *slices) = Ledger(DEFAULT_STRATEGY, "numawise"), slot_node()
    found = cluster(node, report)
    ledger.put_node("a", found.nodes[0])
    ledger.put_report(ReportKind.NODE_RESOURCE_TOPOLOGY, "a", found.reports[0], 0)
    for one in slices:
        decoded = KINDS[one["kind"]].decode(Item(one["kind"], one))
        ledger.put_other(one["kind"], one["metadata"]["name"], decoded)
    settings = WebhookSettings("", ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "numawise", False)
    routes = slot_routes(settings, SlotLookup(Stored(), ledger), Metrics().slot_reviews)
    async with (
        serve(routes, "127.0.0.1:0") as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):

        async def post(one, **changes):
            async with session.post("/gpu-slots", data=review(one, **changes)) as reply:
                response = (await reply.json())["response"]
            assert (response.pop("uid"), response.pop("allowed")) == ("u", True)
            return response

        yield post


@in_loop
async def test_a_slot_is_added_once_to_a_pod_of_ours_that_is_being_created():
    async with webhook() as post:
        [change] = json.loads(base64.b64decode((await post(OURS))["patch"]))
        resources = {
            "limits": {"cpu": 4, "memory": "1Gi", SLOT: "1"},
            "requests": {SLOT: "1"},
            "claims": [{"name": "devices"}],
        }
        assert change == {"op": "add", "path": "/spec/containers/0/resources", "value": resources}
        for more in (
            {"containers": [{"name": "app", "resources": resources}]},
            {"schedulerName": "default-scheduler"},
            {"nodeName": "a"},
            {"resourceClaims": []},
        ):
            assert await post(OURS | {"spec": OURS["spec"] | more}) == {}
        for changes in {"operation": "UPDATE"}, {"namespace": "kube-system"}:
            assert await post(OURS, **changes) == {}


@in_loop
async def test_it_fails_open_and_says_why():
    causes = {"absent": "is not found", "forbidden": "no right", "../x": "is not the name"}
    async with webhook() as post:
        for name, cause in causes.items():
            [(key, [warning])] = (await post(claiming(OURS, name, name="more"))).items()
            assert key == "warnings"
            assert cause in warning
        for bad in None, {}, OURS | {"spec": OURS["spec"] | {"containers": []}}:
            assert list(await post(bad)) == ["warnings"]
