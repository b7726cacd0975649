"""The whole managing agent with DRA claims, on a made-up node with CPUs 1-3 and 4-7."""

import asyncio
import json

import pytest

from numawise.agent.manage import claims
from numawise.formats.kubelet.prepared import DRA_FILE, parse_prepared
from numawise.model.errors import InputError
from tests import dra_files
from tests.agent.fake_runtime import Failed
from tests.agent.managed_node import managed_node, pod
from tests.agent.test_manage import folder, known  # noqa: F401
from tests.dra_files import GPUS
from tests.kube.fake_api import in_loop, status, until

# ruff: noqa: F811
VERSION = "checkpoint.dra.kubelet.k8s.io/v1"


def checkpoint(version=VERSION, **devices_by_pod):
    """Each pod has a claim of its own name."""
    listed = [
        {"ClaimName": name, "Namespace": "default", "PodUIDs": {f"uid-{name}": {}}}
        | {"DriverState": {GPUS: {"Devices": [{"PoolName": "n", "DeviceName": d} for d in own]}}}
        for name, own in devices_by_pod.items()
    ]
    return json.dumps({"Data": json.dumps({"apiVersion": version, "ClaimInfoStateList": listed})})


def prepare(node, **devices_by_pod):
    (node.kubelet_dir / DRA_FILE).write_text(checkpoint(**devices_by_pod))


def publish(node, *more):
    """gpu-0 and gpu-1 are on NUMA node 0, and gpu-2 and gpu-3 on 1."""
    spec = dra_files.slices("n", gpus=(2, 2), nics=())[0]["spec"]
    node.cluster.slices.put("gpus", spec=spec | {"devices": [*spec["devices"], *more]})


def claiming(name, cpu=None, **options):
    return dra_files.claiming(pod(name, cpu, **options), claim=name)


def places(node):
    return {
        name: (cpus, node.runtime.read(name, "cpuset.mems")) for name, cpus in node.cpus().items()
    }


async def event(node):
    await until(lambda: node.cluster.written["events"])
    first = node.cluster.written["events"][0]
    return first["reason"], first["message"]


@in_loop
async def test_pods_of_each_kind_run_beside_their_devices_and_stay_after_a_restart(folder):
    async with managed_node(folder) as node:
        publish(node)
        await node.start()
        await node.run(pod("plain", 1))
        assert not node.cluster.slices.requests, "no pod has had a claim"
        extended = pod("extended", 1, **{"nvidia.com/gpu": "1"})
        extended["status"] = {"extendedResourceClaimStatus": {"resourceClaimName": "extended"}}
        prepare(node, db=["gpu-2"], web=["gpu-0"], extended=["gpu-3"])
        await node.run(claiming("db", 2), claiming("web"), extended)
        wanted = {"plain": ("1", ""), "db": ("4-5", "1"), "web": ("2-3", "0")}
        assert places(node) == (wanted := wanted | {"extended": ("6", "1")})
        assert not node.cluster.written["events"]
        assert node.cluster.slices.requests[0].query["fieldSelector"] == "spec.nodeName=n"

        stored = node.checkpoint.read_bytes()
        await node.kill()
        node.cluster.slices.delete("gpus")  # as a kubelet does when it starts
        await node.start()
        assert places(node) == wanted
        assert node.checkpoint.read_bytes() == stored
        assert not node.cluster.written["events"]

        await node.kill()
        node.checkpoint.unlink()
        publish(node)
        await node.start()
        assert places(node) == wanted


@in_loop
async def test_without_room_beside_them_a_pod_is_told_so_or_refused_if_strict(folder):
    async with managed_node(folder) as node:
        publish(node)
        await node.start()
        prepare(node, big=["gpu-0"], strict=["gpu-1"])
        strict = {"numawise.io/topology-policy": "single-numa-node"}
        with pytest.raises(Failed, match="its devices are on NUMA 0"):
            await node.run(claiming("strict", 4, annotations=strict))
        node.cluster.remove("strict")
        await node.run(claiming("big", 4))
        await until(lambda: any(e["reason"] == "Unaligned" for e in node.cluster.written["events"]))
        assert "beside its devices on NUMA 0: too few CPUs" in str(node.cluster.written["events"])


@pytest.mark.parametrize(
    ("devices", "answer", "cause"),
    [
        (["gpu-2"], 403, "no ResourceSlice with gpu.nvidia.com/n/gpu-2"),
        (["gpu-2"], 500, "no ResourceSlice with gpu.nvidia.com/n/gpu-2"),
        (["odd"], None, "no NUMA node of this machine for gpu.nvidia.com/n/odd"),
        ([], None, "gpu.nvidia.com named no device"),
        (None, None, "dra_manager_state lacks claim devices"),
    ],
)
@in_loop
async def test_unknown_devices_leave_a_pod_pinned_as_any_other(
    folder, monkeypatch, devices, answer, cause
):
    monkeypatch.setattr(claims, "LIST_SECONDS", 0.05 if answer == 500 else 60)
    async with managed_node(folder) as node:
        publish(node, dra_files.device("odd", numa=2**40))
        node.cluster.slices.intercept = lambda _: answer and status(answer)
        await node.start()
        prepare(node, db=devices or [])
        if devices is None:
            (node.kubelet_dir / DRA_FILE).write_text("{")
        await node.run(claiming("db", 2))
        assert places(node) == {"db": ("1-2", "")}
        reason, message = await event(node)
        assert reason == "AlignmentUnknown" and cause in message


@in_loop
async def test_a_slow_driver_holds_up_no_pod_and_loses_no_predicted_room(folder):
    async with managed_node(folder) as node:
        publish(node)
        await node.start()
        recorded = {"numawise.io/numa-nodes": "0", "numawise.io/pod-uid": "uid-slow"}
        prepare(node, slow=[])
        slow = claiming("slow", 3, annotations=recorded)
        slow["spec"] |= {"schedulerName": "numawise", "nodeName": "n"}
        await known(node, slow)
        await node.run(pod("quick", 1))
        await until(node.report)
        assert "uid-slow" not in dict(node.report().holders)
        prepare(node, slow=["gpu-0"])
        await node.runtime.run(slow)
        assert places(node) == {"quick": ("4", ""), "slow": ("1-3", "0")}


@in_loop
async def test_a_create_waits_for_a_pod_that_only_the_kubelet_knows_to_have_claims(folder):
    async with managed_node(folder) as node:
        publish(node)
        await node.start()
        prepare(node, web=["gpu-2"])
        web = claiming("web")
        web["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "500m"}
        created = asyncio.create_task(node.runtime.run(web))
        await until(lambda: node.managing.enforcer.containers)
        node.cluster.store(web)
        await created
        assert places(node) == {"web": ("4-7", "1")}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{}", "missing required field Data"),
        ('{"Data": "[]"}', "Data: expected object"),
        (checkpoint("v2"), "Data: apiVersion: this numawise reads"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_says_why(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_prepared(text.encode())
