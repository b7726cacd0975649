"""Every decision recorded from a real kubelet, replayed through the engine."""

import json
from collections import Counter
from functools import cache

import pytest

from numawise.admission.books import release
from numawise.admission.engine import admit
from numawise.admission.setup import empty_node, node_setup
from numawise.formats.devices import parse_devices
from numawise.formats.kubelet_config import parse_kubelet_config
from numawise.formats.machine import read_machine
from numawise.formats.pods import parse_pod
from numawise.model.decision import Admitted
from numawise.model.resources import Resources
from tests.paths import KUBELET_CASES


@cache
def machine(name):
    return read_machine(KUBELET_CASES / "machines" / f"{name}.tar.gz")


def setup_of(case):
    config = parse_kubelet_config(case["kubeletConfig"])
    return node_setup(machine(case["machine"]), config, parse_devices(case.get("devices", [])))


def as_recorded(decision):
    if not isinstance(decision, Admitted):
        return {
            "admitted": False,
            "reason": getattr(decision, "reason", decision),
            "containers": {},
        }
    containers = {}
    for container in decision.placement.containers:
        devices = {}
        for device in container.devices:
            devices.setdefault(device.resource, Counter()).update(map(str, device.numa or [-1]))
        containers[container.name] = {
            "cpus": str(container.cpus) or None,
            "mems": ",".join(map(str, container.mems)) or None,
            "devices": devices,
        }
    return {"admitted": True, "reason": None, "containers": containers}


@pytest.mark.parametrize("path", sorted(KUBELET_CASES.glob("cases/*.json")), ids=lambda p: p.stem)
def test_decisions_equal_the_kubelets(path):
    case = json.loads(path.read_text())
    setup = setup_of(case)
    assert setup.allocatable == Resources.parse(case["allocatable"])
    state = empty_node(setup)
    for event in case["events"]:
        pod = parse_pod(event["object"])
        if event["type"] == "ADDED":
            decision = admit(state, pod)
            assert as_recorded(decision) == event["expect"], pod.name
            state = decision.state
        else:
            state = release(state, pod.key)
