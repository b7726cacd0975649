"""The whole managing agent, in this process, on a made-up node."""

import errno
import json
import logging
import os

import pytest

from numawise.agent.manage import enforcer, service
from numawise.agent.manage.manager import KubeletPins
from numawise.agent.manage.release import release
from numawise.colocation.cores import Allowance
from numawise.formats.machines.machine import read_machine
from numawise.model.errors import InputError
from numawise.model.idset import IdSet
from numawise.model.resources import RECLAIMED_MEMORY, RECLAIMED_MILLICPU
from tests.agent.fake_runtime import Failed
from tests.agent.managed_node import managed_node, pod
from tests.builders import GPU
from tests.kube.fake_api import in_loop, until

BATCH = {RECLAIMED_MILLICPU: "2000", RECLAIMED_MEMORY: "64Mi"}
STATIC_POLICY = json.dumps({"policyName": "static", "defaultCpuSet": "0-7"})


@pytest.fixture
def folder(socket_folder, monkeypatch):
    monkeypatch.setattr(service, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(service, "_LIST_SECONDS", 0.2)
    monkeypatch.setattr("numawise.agent.service.RETRY_SECONDS", 0.02)
    return socket_folder


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(enforcer, "POD_WAIT_SECONDS", 0)


async def known(node, *pods):
    seen = node.managing.manager.pods
    for one in pods:
        before = seen.seen
        node.cluster.store(one)
        await until(lambda before=before: seen.seen is not before)


def granted(one, cpu):
    allocated = {"name": "app", "allocatedResources": {"cpu": str(cpu), "memory": "64Mi"}}
    return one | {"status": {"startTime": "2026-01-01T00:00:00Z", "containerStatuses": [allocated]}}


@in_loop
async def test_pools_make_way_for_a_dedicated_pod_and_come_back(folder):
    async with managed_node(folder) as node:
        await node.start()
        runtime = node.runtime
        await known(node, batch := pod("batch", level="reclaimed", **BATCH))
        await node.run(pod("web"), batch, pod("system", level="system"))
        assert node.cpus() == {"web": "1-7", "batch": "1-7", "system": "0"}
        assert runtime.read("batch", "cpu.max") == "200000 100000"
        assert runtime.read("batch", "memory.max") == str(64 << 20)
        assert runtime.read("batch", "cpu.idle", of_pod=True) == "1"

        await node.run(pod("db", 4, "dedicated", memory="numa_binding"))
        during = {"web": "1-3", "batch": "1-3", "system": "0", "db": "4-7"}
        assert node.cpus() == during == {n: spec["cpus"] for n, spec in runtime.specs.items()}
        assert runtime.read("db", "cpuset.mems") == "1"
        assert all(runtime.read("db", "cpu.max", of).startswith("max") for of in (True, False))
        await until(lambda: node.report() and node.report().holders)
        (held,) = node.report().state.pods
        assert node.report().state.setup.managed
        assert (
            held.containers
            == node.managing.manager.reconcile().state.allocation("uid-db").containers
        )

        await runtime.exit("db")  # a crash: its CPUs wait for it
        await node.run(pod("late"), runtime.pods["db"])
        assert node.cpus() == during | {"late": "1-3"}
        await node.delete("db")
        await until(lambda: node.cpus()["batch"] == "1-7" and not node.report().holders)


@in_loop
async def test_batch_work_without_its_class_is_confined_from_its_start(folder):
    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("batch", **BATCH | {RECLAIMED_MILLICPU: "3"}))
        assert node.runtime.read("batch", "cpu.max") == "1000 100000"
        assert node.runtime.read("batch", "memory.max") == str(64 << 20)
        assert node.runtime.read("batch", "cpu.idle", of_pod=True) == "1"


@in_loop
async def test_a_surplus_goes_to_an_admitted_pod_that_requests_it_and_comes_back(folder):
    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("tiny", "1m", "dedicated"))
        alone = node.cpus()
        await known(node, pod("never-admitted", "99500m"), db := pod("db", "6500m"))
        assert node.managing.manager.reconcile().state.taken_cpus == IdSet.parse(alone["tiny"])
        await node.run(db)
        assert node.cpus()["tiny"] == node.cpus()["db"] != alone["tiny"]
        await until(lambda: "SurplusTakenBack" in str(node.cluster.written["events"]))
        await node.delete("db")
        await until(lambda: node.cpus() == alone)


@in_loop
async def test_cruns_child_cgroup_follows_a_pool_an_allowance_and_a_release(folder):
    async with managed_node(folder) as node:
        runtime = node.runtime
        runtime.child = "container"

        def both(name, file="cpuset.cpus"):
            return {runtime.read(name, file), runtime.read(name, f"container/{file}")}

        await node.start()
        await known(node, batch := pod("batch", level="reclaimed", **BATCH))
        await node.run(pod("web"), batch, pod("db", 4, "dedicated", memory="numa_binding"))
        assert both("web") == {"1-3"}
        await node.delete("db")
        await until(lambda: both("web") == {"1-7"})
        node.managing.manager.confine(Allowance())
        await until(lambda: both("batch", "cpu.max") == {"1000 100000"})
        node.managing.manager.confine(None)
        await until(lambda: both("batch", "cpu.max") == {"200000 100000"})
        await node.kill()
        runtime.broken |= {"web", "batch"}
        await release(node.options(), read_machine(folder))
        assert both("web") == {"0-7"} and both("batch", "cpu.max") == {"max"}


@pytest.mark.parametrize("heeds_start", [True, False])
@in_loop
async def test_a_failed_move_is_repaired_or_stops_the_start(folder, heeds_start):
    async with managed_node(folder) as node:
        node.runtime.heeds_start = heeds_start
        await node.start()
        await node.run(pod("web"))
        node.runtime.broken.add("web")
        await node.run(pod("a", 1))
        assert node.cpus() == {"web": "2-7", "a": "1"}
        (file := node.runtime.file("web", "cpuset.cpus")).unlink()
        file.mkdir()  # which can be neither read nor written
        with pytest.raises(Failed, match="cannot move default/web/app off CPUs 2"):
            await node.run(pod("b", 1))


@in_loop
async def test_a_pod_that_cannot_be_placed_fails_alone_until_there_is_room(folder):
    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("first", 6))
        with pytest.raises(Failed, match="numawise: cannot place the pod"):
            await node.run(pod("second", 4))
        with pytest.raises(Failed, match="dedicatd_cores"):
            await node.run(pod("typo", 1, "dedicatd"))
        await node.run(pod("web"))
        await until(lambda: len(node.cluster.written["events"]) == 2)
        assert {e["involvedObject"]["name"] for e in node.cluster.written["events"]} == {
            "second",
            "typo",
        }
        await node.delete("first")
        await until(lambda: not node.managing.manager.refusal("uid-second"))
        await node.run(node.runtime.pods["second"])
        assert len(IdSet.parse(node.cpus()["second"])) == 4


@in_loop
async def test_pods_are_placed_in_bind_order_beside_their_devices(folder, impatient):
    async with managed_node(folder) as node:
        await node.start()
        await known(node, trainer := pod("trainer", 4, **{GPU: "1"}), after := pod("after", 3))
        assert not node.managing.manager.reconcile().state.pods
        with pytest.raises(Failed, match="no devices"):
            await node.runtime.run(trainer)
        node.give_gpus(trainer=1)
        await node.run(after, trainer)
        assert node.cpus() == {"trainer": "4-7", "after": "1-3"}
        assert node.runtime.read("trainer", "cpuset.mems") == "1"


@in_loop
async def test_a_resize_waits_for_the_kubelet_and_may_be_refused(folder):
    async with managed_node(folder) as node:
        await node.start()
        runtime = node.runtime
        await node.run(pod("web"), granted(pod("a", 1), 1))
        await known(node, larger := granted(pod("a", 3), 1))
        assert node.managing.manager.reconcile().state.taken_cpus == IdSet.parse("1")
        await runtime.resize(larger)
        assert node.cpus() == {"web": "4-7", "a": "1-3"}
        await until(lambda: runtime.read("a", "cpu.max", of_pod=True).startswith("max"))

        await known(node, huge := granted(pod("a", 9), 3))
        with pytest.raises(Failed, match="cannot resize"):
            await runtime.resize(huge)
        assert node.cpus() == {"web": "4-7", "a": "1-3"}

        await runtime.resize(small := granted(pod("a", "500m"), "500m"))  # ahead of the watch
        await known(node, small)
        await until(lambda: node.cpus() == {"web": "1-7", "a": "1-7"})
        assert runtime.read("a", "cpu.max") == "50000 100000"


@pytest.mark.parametrize("damage", ["none", "missing", "torn"])
@in_loop
async def test_a_restart_pins_newcomers_and_moves_nothing_that_is_right(folder, damage):
    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("gap", 1), pod("a", 2), pod("b", 2, "dedicated", memory="numa_binding"))
        await node.delete("gap")
        await node.kill()
        before, torn = node.cpus(), node.checkpoint.read_bytes()[:-9]
        await node.run(pod("0-newcomer", 2))
        if damage != "none":
            node.checkpoint.write_bytes(torn) if damage == "torn" else node.checkpoint.unlink()
        node.runtime.updated.clear()
        node.runtime.part_size = 2
        await node.start()
        await until(lambda: len(IdSet.parse(node.cpus()["0-newcomer"])) == 2)
        assert node.cpus() == before | {"0-newcomer": "1,6"}
        assert set(node.runtime.updated) <= {"0-newcomer"}
        aside = [file.read_bytes() for file in node.checkpoint.parent.glob("*corrupt*")]
        assert aside == [torn] * (damage == "torn")


@in_loop
async def test_it_reconnects_and_repairs_drift(folder, monkeypatch):
    monkeypatch.setattr(enforcer, "READ_BACK_SECONDS", 0.02)
    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("a", 1))
        node.runtime.hang_up()
        await node.run(pod("meanwhile"))
        await until(lambda: node.cpus() == {"a": "1", "meanwhile": "2-7"})
        node.runtime.file("a", "cpuset.cpus").write_text("0-7")
        await until(lambda: node.cpus()["a"] == "1")
        assert node.managing.metrics.registry.get_sample_value("numawise_agent_drift_repairs_total")
        with pytest.raises(Failed, match=r"^12: "):
            await node.runtime.call("PostUpdatePodSandbox", {})


@in_loop
async def test_with_the_api_server_down_only_unknown_pinned_pods_wait(folder, impatient):
    async with managed_node(folder) as node:
        await node.start()
        await known(node, pod("a", 2))
        await node.runtime.run(pod("a", 2))
        await node.kill()
        await node.cluster.stop()
        await node.start()
        await node.runtime.exit("a")
        static = pod("static", 1, annotations={"kubernetes.io/config.source": "file"})
        for one in (pod("a", 2), pod("web"), pod("half", "500m"), static):
            await node.runtime.run(one)
        assert node.cpus() == {"a": "1-2", "web": "3-7", "half": "3-7", "static": "3-7"}
        with pytest.raises(Failed, match="has not told of the pod"):
            await node.runtime.run(pod("unknown", 1))

        mirror = {"uid": "mirror", "annotations": {"kubernetes.io/config.mirror": "uid-static"}}
        node.cluster.store(static | {"metadata": static["metadata"] | mirror})
        await node.cluster.start()
        await until(
            lambda: node.cpus()["static"] == "3" and "mirror" in dict(node.report().holders)
        )


@in_loop
async def test_a_full_disk_loses_no_pin(folder, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("a", 2), pod("b", 1))
        stored = node.checkpoint.read_bytes()
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            with pytest.raises(Failed, match="No space left"):
                await node.run(pod("new", 1))
            await node.run(pod("web"))
            assert [file.read_bytes() for file in node.checkpoint.parent.iterdir()] == [stored]
            await node.kill()
            node.checkpoint.unlink()
            await node.start()
            assert node.cpus() == {"a": "1-2", "b": "3", "web": "4-7"}
        await node.run(node.runtime.pods["new"])
        assert node.cpus() == {"a": "1-2", "b": "3", "new": "4", "web": "5-7"}


@in_loop
async def test_it_never_writes_where_the_kubelet_pins(folder):
    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("web"))
        (node.kubelet_dir / "cpu_manager_state").write_text(STATIC_POLICY)
        node.runtime.file("web", "cpuset.cpus").write_text("2-3")
        with pytest.raises(ExceptionGroup) as raised:
            await node.task
        assert raised.group_contains(KubeletPins)
        with pytest.raises(InputError, match="cpuManagerPolicy is static, so the kubelet owns"):
            await node.start()
        assert node.cpus() == {"web": "2-3"}


@in_loop
async def test_a_dry_run_only_logs(folder, caplog):
    caplog.set_level(logging.INFO)
    async with managed_node(folder) as node:
        await node.start(dry_run=True)
        await known(node, a := pod("a", 2))
        await node.run(a, pod("typo", 1, "dedicatd"))
        said = [r.limits for r in caplog.records if r.msg == "would write" and r.pod == "default/a"]
        assert said == ["quota=-1", "cpus=1-2 quota=-1"]
        assert node.cpus() == {"a": "", "typo": ""} and not node.checkpoint.parent.exists()
        await until(node.report)
        assert not node.report().state.setup.managed and not node.cluster.written["events"]


@in_loop
async def test_release_resets_every_cgroup(folder):
    async with managed_node(folder) as node:
        await node.start()
        runtime, machine = node.runtime, read_machine(folder)
        batch = pod("batch", level="reclaimed", **BATCH)
        await node.run(batch, pod("db", 2, "dedicated", memory="numa_binding"))
        with pytest.raises(InputError, match="another numawise is using it"):
            await release(node.options(), machine)
        await node.kill()
        await release(node.options(), machine)
        await until(lambda: {spec["cpus"] for spec in runtime.specs.values()} == {"0-7"})
        assert runtime.read("db", "cpuset.mems") == "0-1"
        assert {runtime.read("db", "cpu.max", of) for of in (True, False)} == {"200000 100000"}
        assert [runtime.read("batch", f, of_pod=True) for f in ("cpu.idle", "cpu.weight")] == [
            "0",
            "1",
        ]
        assert not node.checkpoint.exists()
        runtime.stop()
        with pytest.raises(InputError, match="cannot reach the runtime"):
            await release(node.options(), machine)


@in_loop
async def test_a_creation_never_waits_past_the_runtimes_time_out(folder, monkeypatch):
    monkeypatch.setattr(enforcer, "POD_WAIT_SECONDS", 3600)
    async with managed_node(folder) as node:
        await node.start()
        node.runtime.timeout = 50_000_000
        with pytest.raises(Failed, match="has not told of the pod"):
            await node.runtime.run(pod("unknown", 1))


@in_loop
async def test_newer_runtimes_give_each_notice_a_call_of_its_own(folder):
    async with managed_node(folder) as node:
        await node.start()
        await node.run(pod("stopped"), pod("removed"), pod("web"))
        for method, name in (("Start", "web"), ("Stop", "stopped"), ("Remove", "removed")):
            await node.runtime.call(f"{method}Container", {2: {1: name}})
        await node.run(pod("a", 1))
        assert node.runtime.updated == ["web"]
