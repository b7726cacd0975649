"""Choosing and guarding claimed devices. The tests play kube-scheduler."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from msgspec.structs import replace

from numawise.formats.objects.allocations import FINALIZER, _Envelope
from numawise.formats.rpc.protobuf import decode
from numawise.scheduler import service
from numawise.scheduler.dra import choices, guard
from numawise.scheduler.ledger.backlog import RETURN_SECONDS
from tests import dra_files
from tests.cluster_files import GPU, pod
from tests.dra_files import GPUS, claiming, request
from tests.kube.fake_api import in_loop, status, until
from tests.scheduler.rig import Cluster, scheduling

EITHER = {"name": "gpu", "firstAvailable": [{"name": "any", "deviceClassName": GPUS}]}

RACK = {"weight": 1, "preference": {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}}
SOFT = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [RACK]}}


class WithClaims(Cluster):
    def __init__(self):
        super().__init__()
        self.refusals = []
        """The codes with which the next writes of a claim's status fail."""

    async def handle(self, asked):
        name, _, part = asked.path.partition("/resourceclaims/")[2].partition("/")
        if not name:
            return await super().handle(asked)
        stored = self.claim(name)
        if asked.method == "GET":
            return web.Response(body=b"k8s\0")
        if part:
            body = await asked.json()
            version, changes = body["metadata"]["resourceVersion"], {"status": body["status"]}
        else:
            own = decode((await asked.read())[4:], _Envelope).claim.metadata
            marks = {"annotations": dict(own.annotations), "finalizers": [*own.finalizers]}
            version, changes = own.resource_version, {"metadata": stored["metadata"] | marks}
        if part and self.refusals:
            return status(self.refusals.pop())
        if version not in ("", stored["metadata"]["resourceVersion"]):
            return status(409)
        return web.json_response(self.put("resourceclaims", stored | changes))

    def claim(self, name):
        return self.kind("resourceclaims").objects[name]

    def gpus(self, name):
        allocation = self.claim(name).get("status", {}).get("allocation")
        return [one["device"] for one in allocation["devices"]["results"]] if allocation else []

    async def claiming(self, name, *requests, **fields):
        self.put("resourceclaims", dra_files.claim(name, *requests))
        made = pod(name, **{"schedulerName": "numawise"} | fields)
        made = self.put("pods", claiming(made, claim=name))
        await until(
            lambda: name in self.ledger.pods and self.ledger.claims.of(self.ledger.pods[name])
        )
        return made

    def give(self, one, *devices, node="a"):
        """Allocate the pod's claim, as a kube-scheduler would."""
        claim = self.claim(one["metadata"]["name"])
        self.put("resourceclaims", dra_files.allocated(claim, node, *devices, pods=[one]))

    def say(self, one, message):
        """End a try at the pod, as kube-scheduler does."""
        said = {"type": "PodScheduled", "status": "False", "message": message}
        self.put("pods", one | {"status": {"conditions": [said]}})

    async def passed(self, one, *nodes):
        return (await self.filter(one, *nodes or "a"))["NodeNames"]

    async def event(self, reason):
        def said():
            return [body["message"] for _, body in self.writes if body.get("reason") == reason]

        await until(said)
        return said()[0]


@asynccontextmanager
async def choosing(on=True, **spec):
    """Nodes `a` and `b` have 7 and 8 CPUs free, and two GPUs beside each lot."""
    free = {"a": (7, 8), "b": (7, 8)}
    async with scheduling(cluster=WithClaims(), choose_devices=on, **free) as cluster:
        cluster.put("deviceclasses", dra_files.device_class(**spec))
        for name in free:
            cluster.put("resourceslices", dra_files.slices(name, (2, 2), ())[0])
        cluster.elect("here_1")
        await until(lambda: cluster.scheduler._leading and cluster.ledger.entry("b").view().dra)
        yield cluster


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(choices, "_PATIENCE", 0.1)
    monkeypatch.setattr(guard, "_SWEEP_SECONDS", 0.01)
    monkeypatch.setattr(guard, "TAKEOVER_SECONDS", 0)
    monkeypatch.setattr(service, "_TICKS_PER_HOUSEKEEPING", 1)


@pytest.fixture
def _sweeping(monkeypatch):
    monkeypatch.setattr(guard, "_IDLE_SECONDS", 0)


@in_loop
async def test_the_node_is_passed_on_the_try_after_the_write():
    async with choosing() as cluster:
        one = await cluster.claiming("p", request(count=2))
        first = await cluster.filter(one, "a", "b")
        assert not first["NodeNames"] and len(first["FailedAndUnresolvableNodes"]) == 2
        stored = cluster.claim("p")
        assert cluster.gpus("p") == ["gpu-0", "gpu-1"]
        assert stored["metadata"]["finalizers"] == [FINALIZER]
        assert [user["uid"] for user in stored["status"]["reservedFor"]] == ["p"]
        assert await cluster.passed(one) == ["a"] and await cluster.bind("p", "a") == ""
        assert cluster.wrote("binding") == ["p"] and not cluster.ledger.reservations


@in_loop
async def test_a_nominee_is_refused_for_the_rest_of_the_try_that_read_its_claim_unallocated():
    async with choosing() as cluster:
        one = await cluster.claiming("p") | {"status": {"nominatedNodeName": "a"}}
        assert [await cluster.passed(one) for _ in range(3)] == [[], [], ["a"]]


@in_loop
async def test_a_pod_waits_for_the_one_whose_devices_were_chosen_first():
    async with choosing() as cluster:
        pods = [await cluster.claiming(name) for name in "pq"]
        for one in (*pods, *reversed(pods)):
            await cluster.passed(one)
        assert (cluster.gpus("p"), cluster.gpus("q")) == (["gpu-0"], ["gpu-2"])
        second = asyncio.create_task(cluster.bind("q", "a"))
        await asyncio.sleep(0.05)
        assert [await cluster.bind("p", "a"), await second] == ["", ""]
        assert cluster.wrote("binding") == ["p", "q"]


@in_loop
async def test_devices_are_chosen_again_if_the_pod_would_land_elsewhere():
    async with choosing() as cluster:
        one = await cluster.claiming("p")
        await cluster.passed(one)
        await cluster.create("first", cpu=4)
        assert await cluster.bind("first", "a") == ""
        assert await cluster.passed(one) == ["a"]
        assert "chosen again" in await cluster.bind("p", "a") and not cluster.gpus("p")
        assert [await cluster.passed(one) for _ in range(2)] == [[], ["a"]]
        assert await cluster.bind("p", "a") == "" and cluster.gpus("p") == ["gpu-2"]


@in_loop
async def test_kube_scheduler_and_we_take_turns_on_a_node():
    async with choosing() as cluster:
        theirs, ours = await cluster.claiming("theirs", EITHER, cpu=1), await cluster.claiming("p")
        assert await cluster.passed(theirs) == ["a"]
        assert await cluster.passed(ours) == [] and not cluster.gpus("p")
        cluster.give(theirs, "gpu-0")
        assert await cluster.bind("theirs", "a") == ""
        assert await cluster.passed(ours) == [] and cluster.gpus("p") == ["gpu-1"]
        late = await cluster.claiming("late", EITHER, cpu=1)
        assert await cluster.passed(late) == [] and await cluster.passed(late, "b") == ["b"]


@in_loop
async def test_a_write_without_an_answer_keeps_its_node_closed():
    async with choosing() as cluster:
        lost, other = await cluster.claiming("lost"), await cluster.claiming("p")
        cluster.refusals.append(504)
        assert await cluster.passed(lost) == await cluster.passed(other) == []
        assert not cluster.gpus("p")
        cluster.give(lost, "gpu-2")
        await until(lambda: cluster.ledger.claims.inventory.claims_on("a"))
        await cluster.passed(other)
        assert cluster.gpus("p") == ["gpu-3"]


@in_loop
async def test_without_the_right_to_write_the_choice_is_left_to_kube_scheduler():
    async with choosing() as cluster:
        cluster.refusals.append(403)
        assert await cluster.passed(await cluster.claiming("p")) == ["a"]
        assert "403" in await cluster.event("DevicesNotChosen")


@pytest.mark.parametrize("on", [True, False])
@in_loop
async def test_a_pod_is_not_bound_with_a_device_that_another_claim_has(on):
    async with choosing(on) as cluster:
        theirs = await cluster.claiming("theirs", cpu=1, on="a", schedulerName="default-scheduler")
        ours = await cluster.claiming("p", cpu=1)
        cluster.give(theirs, "gpu-0")
        cluster.give(ours, "gpu-0")
        assert "gpu-0, which another claim has" in await cluster.bind("p", "a")
        assert cluster.gpus("p") == ([] if on else ["gpu-0"]) and cluster.gpus("theirs")
        cluster.give(ours, "gpu-1")
        await asyncio.sleep(0.05)
        assert await cluster.bind("p", "a") == ""
        assert "default-scheduler and numawise" in await cluster.event("RivalSchedulers")


@in_loop
async def test_the_last_gpu_of_an_extended_resource_is_counted_once():
    async with choosing(False, extendedResourceName=GPU) as cluster:
        one = await cluster.create("p", gpus=4)
        assert await cluster.passed(one) == ["a"]
        cluster.put("resourceclaims", dra_files.claim("p"))
        cluster.give(one, *(f"gpu-{n}" for n in range(4)))
        binding = asyncio.create_task(cluster.bind("p", "a"))
        await asyncio.sleep(0.05)
        made = {"extendedResourceClaimStatus": {"resourceClaimName": "p"}}
        cluster.put("pods", one | {"status": made})
        assert await binding == ""


@pytest.mark.usefixtures("_sweeping")
@in_loop
async def test_only_the_claims_of_pods_that_lost_their_room_are_cleared():
    async with choosing() as cluster:
        for name in "bound", "held", "idle":
            await cluster.passed(await cluster.claiming(name, cpu=1))
        cluster.give(await cluster.claiming("by-hand"), "gpu-3")
        assert await cluster.bind("bound", "a") == "" and cluster.gpus("idle")
        cluster.ledger.reservations.release("idle")
        await until(lambda: not cluster.gpus("idle"))
        await asyncio.sleep(0.05)
        assert all(map(cluster.gpus, ("bound", "held", "by-hand")))


@pytest.mark.usefixtures("_sweeping")
@in_loop
async def test_devices_are_freed_once_their_pod_cannot_come_back_for_them():
    async with choosing() as cluster:
        names = "queued", "filtered", "unclaimed", "leaving"
        pods = {name: await cluster.claiming(name, cpu=1) for name in names}
        for one in pods.values():
            answer = await cluster.filter(one, "a")
            cluster.say(one, "0/2 nodes are available: said before the write")
            cluster.say(one, f"0/2 nodes are available: {answer['FailedAndUnresolvableNodes']}")
        assert all(map(cluster.gpus, names))
        cluster.say(pods["filtered"], "0/2 nodes are available: 1 didn't have free ports")
        deleted = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
        for kind, one in ("resourceclaims", cluster.claim("unclaimed")), ("pods", pods["leaving"]):
            cluster.put(kind, one | {"metadata": one["metadata"] | deleted})
        await until(lambda: not any(map(cluster.gpus, names[1:])))
        assert cluster.gpus("queued") and len(cluster.ledger.reservations) == 1


@pytest.mark.parametrize("ahead", [True, False])
@in_loop
async def test_a_pod_keeps_its_devices_behind_a_long_queue(ahead):
    async with choosing() as cluster:
        others = await cluster.too_large() if ahead else None
        await cluster.passed(await cluster.claiming("p"))
        assert cluster.gpus("p")
        await cluster.work_through(others or await cluster.too_large(), RETURN_SECONDS)
        assert bool(cluster.ledger.reservations.of("p")) == ahead


@in_loop
async def test_a_pod_is_not_bound_with_a_device_that_was_withdrawn():
    async with choosing() as cluster:
        one = await cluster.claiming("p", cpu=1)
        await cluster.passed(one)
        rest = [dra_files.device("gpu-1", 0)]
        cluster.put("resourceslices", dra_files.resource_slice("a", GPUS, rest, generation=2))
        await until(lambda: len(cluster.ledger.entry("a").view().dra.offer.devices) == 1)
        assert await cluster.passed(one) == ["a"]
        assert "gpu-0 is no longer offered" in await cluster.bind("p", "a")
        await cluster.passed(one)
        assert cluster.gpus("p") == ["gpu-1"]


@pytest.mark.parametrize("picked", ["gpu-0", "gpu-2"])
@in_loop
async def test_kube_scheduler_picks_the_node_of_a_pod_with_preferences(picked):
    async with choosing() as cluster:
        one = await cluster.claiming("p", cpu=8, affinity=SOFT)
        first, second = await cluster.passed(one, "a", "b")
        cluster.give(one, picked, node=second)
        if picked == "gpu-0":  # only NUMA 1 has the CPUs
            assert "closer devices" in await cluster.bind("p", second)
            assert await cluster.passed(one, first, second) == []
            assert await cluster.passed(one, second) == [second]
        assert await cluster.bind("p", second) == "" and cluster.gpus("p") == ["gpu-2"]


@in_loop
async def test_a_claim_of_no_requests_does_not_leave_the_others_to_kube_scheduler(monkeypatch):
    monkeypatch.setattr(choices, "_SKEW_SECONDS", 0)
    async with choosing() as cluster:
        cluster.put("resourceclaims", dra_files.claim("empty") | {"spec": {"devices": {}}})
        one = claiming(await cluster.claiming("p", cpu=8), claim="empty", name="empty")
        cluster.put("pods", one)
        await until(lambda: len(cluster.ledger.pods["p"].claims) == 2)
        assert [await cluster.passed(one) for _ in range(2)] == [[], ["a"]]
        assert cluster.gpus("p") == ["gpu-2"]


@in_loop
async def test_a_pod_is_retried_once_we_see_the_claim_that_kube_scheduler_saw():
    async with choosing(False) as cluster:
        one = cluster.put("pods", claiming(pod("p", schedulerName="numawise"), claim="late"))
        assert await cluster.passed(one) == [] == cluster.wrote("status")
        cluster.put("resourceclaims", dra_files.claim("late"))
        await until(lambda: cluster.wrote("status") == ["p"])


@in_loop
async def test_nothing_is_kept_for_a_pod_that_goes_while_it_is_answered():
    async with choosing() as cluster:
        await cluster.passed(await cluster.claiming("theirs", EITHER, cpu=1))
        answer = asyncio.create_task(cluster.passed(await cluster.claiming("p")))
        await until(lambda: cluster.ledger.reservations.of("p"))
        cluster.delete("p")
        assert await answer == [] and "p" not in cluster.scheduler._waiting


@in_loop
async def test_nobody_is_evicted_for_a_pod_that_only_waits_its_turn_to_allocate():
    async with choosing() as cluster:
        for node in "ab":
            await cluster.passed(await cluster.claiming(f"on-{node}", cpu=1, priority=0), node)
        cluster.put("pods", pod("low", cpu=4, on="a", priority=0))
        one = await cluster.claiming("p", EITHER, cpu=1, priority=9, affinity=SOFT)
        assert await cluster.passed(one, "a", "b") == []
        assert await cluster.scheduler.review(cluster.ledger.pods["p"], {"a": ["low"]}) == {}


@in_loop
async def test_nobody_is_evicted_for_devices_that_are_being_freed():
    async with choosing() as cluster:
        for number in range(2):
            low = await cluster.claiming(f"low-{number}", request(count=2), cpu=1, on="a")
            cluster.give(low, f"gpu-{2 * number}", f"gpu-{2 * number + 1}")
        cluster.kind("nodes").delete("b")
        entry = cluster.ledger.entry("a")
        await until(lambda: len(entry.view().dra.taken) == 4 and not cluster.ledger.entry("b"))
        cluster.delete("low-0")
        one = await cluster.claiming("p", request(count=2), cpu=1, priority=9)
        assert await cluster.passed(one) == []
        await until(lambda: cluster.ledger.reservations.of("p"))
        assert not cluster.ledger.reservations.of("p").victims


@in_loop
async def test_a_preemptor_does_not_wait_for_victims_that_have_gone(monkeypatch):
    monkeypatch.setattr(guard, "_TURN_SECONDS", 1000)
    async with choosing() as cluster:
        one = await cluster.claiming("p", request(count=3), cpu=1, priority=9)
        own, gone = cluster.ledger.pods["p"], replace(cluster.ledger.pods["p"], uid="gone")
        cluster.ledger.reservations.reserve_for_preemptor(own, "a", time.monotonic(), [gone])
        assert [await cluster.passed(one) for _ in range(2)] == [[], ["a"]]
        assert await cluster.bind("p", "a") == ""


@pytest.mark.usefixtures("_sweeping")
@in_loop
async def test_what_kube_scheduler_allocated_for_a_released_gang_is_cleared():
    async with choosing() as cluster:
        pods = []
        for name in "pq":
            one = await cluster.claiming(name, EITHER, cpu=1)
            marks = {"labels": {"numawise.io/gang": "g"}}
            marks["annotations"] = {"numawise.io/gang-size": "2"}
            pods.append(cluster.put("pods", one | {"metadata": one["metadata"] | marks}))
        await until(lambda: cluster.ledger.pods["q"].gang)
        [node] = await cluster.passed(pods[0], "a", "b")
        cluster.give(pods[0], "gpu-0", node=node)
        binding = asyncio.create_task(cluster.bind("p", node))
        await asyncio.sleep(0.05)
        assert cluster.gpus("p")
        cluster.delete("q")
        assert "gang" in await binding
        await until(lambda: not cluster.gpus("p"))
