"""Every decision recorded from a real kubelet, replayed through the engine."""

import json
from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from numawise.admission.books import release
from numawise.admission.engine import admit
from numawise.admission.setup import empty_node, node_setup
from numawise.formats.devices import parse_devices
from numawise.formats.kubelet_config import parse_kubelet_config
from numawise.formats.machine import read_machine
from numawise.formats.pods import parse_pod
from numawise.model.decision import Admitted
from numawise.model.errors import InputError
from numawise.model.resources import Resources
from tests.paths import KUBELET_CASES


@cache
def machine(name):
    return read_machine(KUBELET_CASES / "machines" / f"{name}.tar.gz")


def setup_of(case):
    config = parse_kubelet_config(case["kubeletConfig"])
    config = replace(config, version=case.get("kubeletVersion", ""))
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


CASES = sorted([*KUBELET_CASES.glob("cases/*.json"), *KUBELET_CASES.glob("faults/*.json")])
STARTS = json.loads((KUBELET_CASES / "startup.json").read_text())
# Which gates exist changes with every release, so only those that matter are known by name.
STARTS = [start for start in STARTS if "unrecognized feature gate" not in start["kubeletMessage"]]


@pytest.mark.parametrize("start", STARTS, ids=lambda start: start["name"])
def test_settings_are_refused_where_the_kubelet_does_not_start(start):
    if start["starts"]:
        assert setup_of(start).allocatable == Resources.parse(start["allocatable"])
    else:
        with pytest.raises(InputError):
            setup_of(start)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_decisions_equal_the_kubelets(path):
    assert replay_case(path)


def replay_case(path):
    """Check every decision of a case; how many there were."""
    case = json.loads(path.read_text())
    setup = setup_of(case)
    assert setup.allocatable == Resources.parse(case["allocatable"])
    state = empty_node(setup)
    for event in case["events"]:
        pod = parse_pod(event["object"])
        if "fault" in event:
            expected = "crash" if event["fault"].startswith("panic") else "loop forever"
            assert f"the kubelet would {expected}" in admit(state, pod).message
        elif event["type"] == "ADDED":
            decision = admit(state, pod)
            assert as_recorded(decision) == event["expect"], pod.name
            state = decision.state
        else:
            state = release(state, pod.key)
    return sum(event["type"] == "ADDED" for event in case["events"])
