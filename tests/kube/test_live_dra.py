"""DRA objects from an API server, in whichever version it serves."""

import asyncio

import pytest
from aiohttp import web

from numawise.formats.host.collected import dra_of_node
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import SLICES, Purpose
from numawise.kube.live import live_objects
from numawise.kube.watch import Watch
from numawise.model.dra import Slice
from tests.cluster_files import node, pod
from tests.dra_files import allocated, claim, claiming, classes, slices, template
from tests.kube.fake_api import fake_api, in_loop, status

WAITING = claiming(pod(), "gpu")
DRA = {
    "deviceclasses": classes(),
    "resourceslices": slices(),
    "resourceclaimtemplates": [template()],
}


def serving(version, served):
    def answer(request):
        *group, plural = request.path.split("/")
        found = served.get(plural, 404)
        if "resource.k8s.io" in group and version not in group and found != 403:
            found = 404
        if isinstance(found, int):
            return status(found)
        items = [{k: v for k, v in one.items() if k not in ("kind", "apiVersion")} for one in found]
        return web.json_response({"metadata": {"resourceVersion": "1"}, "items": items})

    return answer


@pytest.fixture
def read(monkeypatch):
    async def run(pods, served, version="v1", **options):
        async with fake_api(monkeypatch) as (server, _):
            server.intercept = serving(version, {"nodes": [node()], "pods": pods} | served)
            found = await asyncio.to_thread(lambda: parse_cluster(live_objects(None, **options)))
        return found, {
            r.path.rpartition("/")[2]: r.query.get("fieldSelector") for r in server.requests
        }

    return run


@pytest.mark.parametrize("version", ["v1", "v1beta2"])
@in_loop
async def test_the_served_version_is_listed(read, version):
    found, _ = await read([WAITING], DRA, version)
    assert found.pods[0].constraints.claims[0].requests and not found.warnings


@in_loop
async def test_forbidden_kinds_are_one_warning_and_only_if_a_pod_is_affected(read):
    forbidden = dict.fromkeys((*DRA, "resourceclaims"), 403)
    assert (await read([pod()], forbidden))[0].warnings == ()
    for served in forbidden, DRA | {"resourceclaims": 403}:
        found, _ = await read([WAITING], served)
        [warning] = found.warnings
        assert "ResourceClaim" in warning and "forbidden" in warning
        assert found.pods[0].constraints.unevaluated == ("resourceClaims",)


@in_loop
async def test_one_nodes_slices_are_selected_by_their_node(read):
    found, selectors = await read([], DRA, purpose=Purpose.AUDIT, node="a")
    assert len(found.all(Slice)) == 2
    assert (selectors["resourceslices"], selectors["resourceclaims"]) == ("spec.nodeName=a", None)


@in_loop
async def test_a_watch_finds_the_served_version():
    async with fake_api() as (server, api):
        server.intercept, seen = serving("v1beta2", DRA), []
        watch = Watch(api, SLICES, lambda key, _: seen.append(key))
        task = asyncio.create_task(watch.run())
        await watch.synced.wait()
        task.cancel()
    assert (len(seen), watch.kind.version) == (2, "v1beta2")


def test_a_collected_node_keeps_only_the_claims_that_concern_it():
    claims = allocated(claim("here"), "a", "gpu-0"), allocated(claim("there"), "b", "gpu-0")
    objects = *slices(nics=(0,)), *claims, template(), template("other")
    kept = dra_of_node([Item(one["kind"], one, live=True) for one in objects], [WAITING])
    assert [one["metadata"]["name"] for one in kept] == ["a-gpu.nvidia.com", "here", "gpu"]
