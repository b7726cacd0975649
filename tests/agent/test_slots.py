"""Which slots the agent lists. tests/e2e/test_slots.py serves them to a real kubelet."""

import json
import random
import time
from collections import Counter

import pytest

from numawise.agent.pods import NodePods
from numawise.agent.slices import NodeSlices
from numawise.agent.slots.count import Holder, count_slots
from numawise.agent.slots.service import ADMISSION_SECONDS, GONE_SECONDS, NOTICE_SECONDS, SlotKeeper
from numawise.formats.reports.node_topology import decode_node_topology, node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.dra import GPU_SLOTS, SLOT, DeviceId
from numawise.model.idset import IdSet
from tests import dra_files
from tests.builders import make_node
from tests.cluster_files import nrt, pod, view
from tests.dra_files import GPUS, device

MACHINE = view(nrt()).state.setup.machine


def test_each_numa_node_has_as_many_free_slots_as_free_gpus():
    rng = random.Random(1)
    gpus = {DeviceId(GPUS, "a", f"gpu-{n}"): IdSet.of([n // 4]) for n in range(8)}
    holders, spares = [], 0
    for _ in range(500):
        slots = count_slots(gpus, holders)
        held = {slot for one in holders for slot in one.slots}
        free = [slot for slot in slots.healthy if slot not in held]
        idle = sorted(gpus.keys() - {gpu for one in holders for gpu in one.gpus})
        assert held <= set(slots.healthy)
        assert Counter(slot.numa for slot in free) == Counter(gpus[gpu] for gpu in idle)
        listed = slots.healthy + slots.unhealthy
        assert len({slot.id for slot in listed}) == len(listed) >= 8
        spares += len(listed) > 8
        if not idle or (holders and rng.random() < 0.4):
            holders.pop(rng.randrange(len(holders)))
            continue
        size = rng.randint(1, min(2, len(idle)))
        own = frozenset(rng.sample(free, rng.choice((0, size))))
        assert count_slots(gpus, [*holders, Holder(own)]) == slots  # until its GPUs are prepared
        holders.append(Holder(own, frozenset(rng.sample(idle, size))))
    assert spares > 50


class Node:
    def __init__(self, root, steers=True):
        self.folder, self.pods, self.slices = root / "var/lib/kubelet", NodePods(), NodeSlices()
        (self.folder / "device-plugins").mkdir(parents=True)
        self.keeper = SlotKeeper(self.folder, root, self.pods, self.slices, steers)
        self.publish(device("gpu-0", 0), device("gpu-1", 0), device("gpu-2", 1))

    def publish(self, *devices):
        self.slices.on_change(
            "s", json.dumps(dra_files.resource_slice("a", GPUS, devices)).encode()
        )

    def prepare(self, uid, gpu):
        state = {GPUS: {"Devices": [{"PoolName": "a", "DeviceName": gpu}]}}
        claim = {"ClaimName": "c", "PodUIDs": {uid: {}}, "DriverState": state}
        data = {"apiVersion": "checkpoint.dra.kubelet.k8s.io/v1", "ClaimInfoStateList": [claim]}
        (self.folder / "dra_manager_state").write_text(json.dumps({"Data": json.dumps(data)}))

    def allocate(self, uid, numa, slot):
        entry = {"PodUID": uid, "ContainerName": "app", "ResourceName": SLOT}
        data = {"PodDeviceEntries": [entry | {"DeviceIDs": {numa: [slot]}}]}
        file = self.folder / "device-plugins/kubelet_internal_checkpoint"
        file.write_text(json.dumps({"Data": data}))

    def bind(self, uid, phase, slots=0):
        one = pod(uid, on="a", metadata={"uid": uid}, phase=phase)
        one["spec"]["containers"][0]["resources"]["limits"][SLOT] = slots
        self.pods.on_change(f"default/{uid}", json.dumps(one).encode())

    def report(self):
        """What the agent would publish, if the kubelet had the slots as they are listed."""
        state = make_node(devices=self.keeper.plugin.slots.healthy)
        return self.keeper.marked(Report(ReportKind.NODE_TOPOLOGY, "a", state))

    def healthy(self, later=0, announced=NOTICE_SECONDS):
        self.keeper.step(MACHINE, time.monotonic() + later)
        self.keeper.published(self.report(), time.monotonic() - announced)
        self.keeper.step(MACHINE, time.monotonic() + later)
        return [slot.id for slot in self.keeper.plugin.slots.healthy]


ALL = ["numa0-0", "numa0-1", "numa1-0"]


@pytest.fixture
def node(tmp_path):
    made = Node(tmp_path)
    assert made.healthy() == ALL
    return made


def test_a_pod_without_a_slot_takes_one_away_until_it_ends(node):
    node.bind("p", "Running")
    node.prepare("p", "gpu-1")
    assert node.healthy() == ["numa0-0", "numa1-0"]
    node.bind("p", "Succeeded")
    assert node.healthy() == ALL


def test_a_change_waits_until_the_scheduler_has_been_told(node):
    before = node.report()
    node.prepare("p", "gpu-1")
    assert node.healthy(announced=-60) == ALL
    told = decode_node_topology(node_topology(node.report()))
    assert told.slots_changing and not before.slots_changing
    assert node.healthy() == ["numa0-0", "numa1-0"]
    assert node.keeper.marked(before).slots_changing and not node.report().slots_changing


@pytest.mark.parametrize("is_admitted", [True, False])
def test_nothing_changes_under_a_pod_that_is_on_its_way(node, is_admitted):
    node.bind("new", "Pending", slots=1)
    node.prepare("p", "gpu-1")
    assert node.healthy() == ALL
    if is_admitted:
        node.allocate("new", 0, "numa0-1")
        assert node.healthy() == ["numa0-1", "numa1-0"]
    else:
        assert node.healthy(ADMISSION_SECONDS) == ["numa0-0", "numa1-0"]


def test_slots_outlast_their_slices_and_a_held_one_stays(node):
    node.allocate("p", 1, "numa1-0")
    node.slices.on_change("s", None)
    assert node.healthy() == node.healthy(GONE_SECONDS - 1) == ALL
    assert node.healthy(GONE_SECONDS + 1) == ["numa1-0"]


def test_only_whole_and_countable_gpus_have_slots(node):
    counted = device("part", 0) | {"consumesCounters": [{"counterSet": "gpu-0"}]}
    node.publish(device("m", 0, type="mig"), device("v", 1, type="vfio"), counted, device("g", 1))
    assert node.healthy() == ["numa1-0"]
    opted_out = dra_files.device_class()
    opted_out["metadata"]["labels"] = {GPU_SLOTS: "false"}
    node.keeper.on_class(GPUS, json.dumps(opted_out).encode())
    assert node.healthy() == []


@pytest.mark.parametrize(("steers", "numa"), [(False, 1), (True, None), (True, 7)])
def test_slots_that_cannot_all_steer_name_no_numa_node(tmp_path, steers, numa):
    node = Node(tmp_path, steers)
    node.publish(device("gpu-0", 0), device("gpu-1", numa))
    assert node.healthy() == ["any-0", "any-1"]
    assert not any(slot.numa for slot in node.keeper.listed())
