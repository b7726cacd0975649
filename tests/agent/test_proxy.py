"""The pinning CRI proxy, in this process, on a made-up node."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from grpclib.const import Status
from grpclib.exceptions import GRPCError

from numawise.agent.manage import service
from numawise.agent.proxy.service import PinOptions, serve_pinning
from numawise.agent.service import Options
from numawise.host.grpc import Client
from numawise.kube.client import connect_with
from numawise.kube.credentials import Credentials
from numawise.model.cluster import ReportKind
from numawise.model.kubelet import AffinityRule, OperatingSystem
from numawise.model.resources import RECLAIMED_MILLICPU
from tests.agent.managed_node import pod
from tests.agent.proxied_node import EXITED, SERVICE, UNKNOWN_FIELD, proxied_node, write_machine
from tests.kube.fake_api import in_loop, until

NODES = range(4), range(4, 8)


@pytest.fixture
def folder(socket_folder, monkeypatch):
    monkeypatch.setattr(service, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(service, "_LIST_SECONDS", 0.1)
    return socket_folder


@asynccontextmanager
async def proxy(node, ready=True):
    async def load():
        return Credentials(node.cluster.url, f"Bearer {node.cluster.token}")

    agent = Options(
        node_name="n",
        host_root=node.machine,
        kubelet_dir=node.folder,
        kubelet_config=node.folder / "config.json",
        kubeconfig=None,
        listen="127.0.0.1:0",
        namespace="numawise",
        lease_seconds=30,
        reports=(ReportKind.NODE_TOPOLOGY,),
    )
    system = OperatingSystem.WINDOWS if node.runtime.windows else OperatingSystem.LINUX
    options = PinOptions(
        agent=agent, state_dir=node.folder / "state", system=system, rule=AffinityRule.EXCLUSIVE
    )
    written = node.cluster.written["nodetopologies"]
    written.clear()
    async with connect_with(load, patient=True) as api:
        runtime = Client(node.runtime_socket, SERVICE)
        task = asyncio.create_task(serve_pinning(api, node.socket, runtime, options))
        try:
            await until(lambda: task.done() or (written if ready else Path(node.socket).exists()))
            assert not task.done(), task.result()
            yield
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def failure(call):
    with pytest.raises(GRPCError) as caught:
        await call
    return caught.value


@in_loop
async def test_batch_work_is_in_its_pool_with_or_without_its_class(folder):
    asks = {RECLAIMED_MILLICPU: "1000"}
    async with proxied_node(folder, NODES) as node, proxy(node):
        await node.run(pod("named", 2, "shared", pool="a"), pod("web"))
        await node.run(pod("batch", level="reclaimed", **asks), pod("bare", **asks))
        assert node.runtime.cpus() == {"named": "1-2", "web": "3-7", "batch": "1-7", "bare": "1-7"}


@in_loop
async def test_the_pool_leaves_cpus_before_they_are_given_and_gets_them_back(folder):
    async with proxied_node(folder, NODES) as node, proxy(node):
        await node.run(pod("web"))
        assert node.runtime.cpus() == {"web": "1-7"}
        late = await node.create(node.cluster.store(pod("late")))
        await node.run(pod("db", 3))
        await node.call("StartContainer", {1: late})
        assert node.runtime.cpus() == {"web": "4-7", "late": "4-7", "db": "1-3"}
        calls = node.runtime.calls
        assert calls.index(("update", "web")) < calls.index(("create", "db"))
        await until(lambda: node.report().holders == (("uid-db", "default/db"),))
        node.delete("db")
        await until(lambda: node.runtime.cpus()["web"] == "1-7")


@in_loop
async def test_creates_and_updates_keep_every_other_field(folder):
    async with proxied_node(folder, NODES) as node, proxy(node):
        await node.run(pod("db", 2))
        asked = {1: "db", 2: {3: 2048, 4: 99, 6: "0-7"} | UNKNOWN_FIELD} | UNKNOWN_FIELD
        await node.call("UpdateContainerResources", asked)
    create, update = node.runtime.requests["db"], node.runtime.updates["db"]
    linux = create.child(2).child(15)
    for message in (create, create.child(2), linux, linux.child(1), update, update.child(2)):
        assert message.text(999) == UNKNOWN_FIELD[999]
    assert (update.child(2).texts(6), update.child(2).number(4)) == (["1-2"], 99)


@in_loop
async def test_a_refusal_gives_its_cause_and_a_dead_member_is_no_obstacle(folder):
    async with proxied_node(folder, NODES) as node, proxy(node):
        assert (await failure(node.call("CreateContainer", {}))).status is Status.INVALID_ARGUMENT
        assert "need 9" in (await failure(node.run(pod("huge", 9)))).message
        await node.run(pod("web"))
        node.runtime.stuck = {"web"}
        error = await failure(node.run(pod("db", 2)))
        assert error.status is Status.FAILED_PRECONDITION
        assert "default/web/app off CPUs 1-2" in error.message and "deaf" in error.message
        assert set(node.runtime.requests) == {"web"}
        node.runtime.states["web"], node.runtime.stuck = EXITED, {"db"}
        error = await failure(node.create(pod("db", 2)))
        assert (error.status, error.message) == (Status.ALREADY_EXISTS, "the name is taken")
        node.runtime.stuck = set()
        await node.create(pod("db", 2))
        assert node.runtime.cpus()["db"] == "1-2"


@pytest.mark.parametrize(("windows", "checkpoint"), [(False, True), (False, False), (True, False)])
@in_loop
async def test_a_restart_finds_the_containers_and_moves_none(folder, windows, checkpoint):
    async with proxied_node(folder, (range(3), range(3, 7)), windows) as node:
        async with proxy(node):
            await node.run(pod("first", 1), pod("db", 1))
            node.delete("first")
            await until(lambda: len(node.report().holders) == 1)
            await node.run(pod("web"))
        if not checkpoint:
            shutil.rmtree(folder / "state")
        node.runtime.calls.clear()
        async with proxy(node):
            await node.run(pod("next", 1))
            assert node.runtime.calls == [("update", "web"), ("create", "next"), ("start", "next")]
            seen = node.runtime.masks("web") if windows else node.runtime.cpus()["web"]
            assert seen == ([(0, 0b1111000)] if windows else "3-6")


@in_loop
async def test_a_missing_numa_node_fails_that_create_alone(folder):
    async with proxied_node(folder, NODES, windows=True) as node:
        bound = node.cluster.store(pod("db", 4, "dedicated", memory="numa_binding"))
        async with proxy(node):
            await until(lambda: node.report().holders)
        node.cluster.nodes.delete("n")  # so that only the checkpoint describes the machine
        node.machine = write_machine(folder / "smaller", NODES[:1])
        async with proxy(node, ready=False):
            error = await failure(node.create(bound))
            assert "no NUMA node 1: the machine has 0" in error.message
            assert node.runtime.calls == []
            await node.run(pod("web"))
            assert node.runtime.masks("web") == [(0, 0b1110)]


@in_loop
async def test_before_the_node_is_known_only_pods_that_need_pins_wait(folder):
    async with proxied_node(folder, NODES) as node:
        own = node.cluster.nodes.objects["n"]
        node.cluster.nodes.delete("n")
        async with proxy(node, ready=False):
            await node.run(pod("api", 1, annotations={"kubernetes.io/config.source": "file"}))
            assert node.runtime.cpus() == {"api": ""}
            assert "not known yet" in (await failure(node.create(pod("db", 1)))).message
            node.cluster.nodes.put("n", status=own["status"])
            await until(lambda: node.runtime.cpus() == {"api": "1"})


@in_loop
async def test_it_only_relays_once_the_kubelet_pins(folder, caplog):
    async with proxied_node(folder, NODES) as node, proxy(node):
        static = {"policyName": "static", "defaultCpuSet": "0-7"}
        (folder / "cpu_manager_state").write_text(json.dumps(static))
        await until(lambda: "no longer pinning" in caplog.text)
        assert "cpuManagerPolicy is static" in caplog.records[-1].error
        await node.run(pod("db", 2))
        assert node.runtime.cpus() == {"db": ""}
