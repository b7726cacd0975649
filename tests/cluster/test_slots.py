"""Which pods that are yet to be created get GPU slots, and on which container."""

import pytest

from numawise.cluster.view import node_views
from numawise.model.dra import GPU_SLOTS, SLOT
from numawise.placement.fit import fit
from tests import dra_files
from tests.cluster_files import cluster, container, node, nrt, pod
from tests.dra_files import GPUS, NICS, claim, claiming, device, device_class, request, template
from tests.slot_files import slot_node

USUAL = [*dra_files.classes(), template()]
ONE = claiming(pod(), "gpu")


def slots(new, *objects, on=None):
    found = cluster(new, *objects, *(on or slot_node())).pods[0]
    return {one.name: one.limits[SLOT] for one in found.shape.containers if SLOT in one.limits}


def labelled(one, value):
    return one | {"metadata": one["metadata"] | {"labels": {GPU_SLOTS: value}}}


def test_slots_steer_a_new_pod_and_the_answer_says_so():
    held = dra_files.allocated(claim("old", request(count=4)), "a", *(f"gpu-{n}" for n in range(4)))
    found = cluster(ONE, held, *USUAL, *slot_node(free=(0, 4)))
    answer = fit(node_views(found)[0], found.pods[0])
    assert (list(answer.numa), answer.aligned) == ([1], True)
    assert any(SLOT in one and "default/new" in one for one in found.warnings)


def test_only_gpus_are_counted():
    both = template("both", request(count=2), request("nic", 2, of=NICS))
    assert slots(claiming(claiming(pod(), "both"), "gpu", name="more"), both, *USUAL) == {"app": 3}
    assert slots(claiming(pod(), claim="own"), claim("own"), *USUAL) == {"app": 1}


def test_containers_that_split_a_claim_each_get_their_own():
    containers = [container(2, name=name) for name in "ab"]
    for one in containers:
        one["resources"]["claims"] = [{"name": "c", "request": one["name"]}]
    new = pod(containers=containers, resourceClaims=[{"name": "c", "resourceClaimName": "own"}])
    assert slots(new, claim("own", request("a"), request("b", 2)), *USUAL) == {"a": 1, "b": 2}


def with_own_slots():
    one = claiming(pod(), "gpu")
    one["spec"]["containers"].append({"name": "side", "resources": {"limits": {SLOT: "0"}}})
    return one


NAMED = claiming(pod(), claim="own")
WITHOUT = {
    "created": [claiming(pod(metadata={"uid": "u"}), "gpu")],
    "declining": [claiming(pod(metadata={"annotations": {GPU_SLOTS: "false"}}), "gpu")],
    "another scheduler's": [claiming(pod(schedulerName="volcano"), "gpu")],
    "with a limit of its own": [with_own_slots()],
    "lacking a template": [claiming(ONE, "absent", name="more")],
    "allocated": [NAMED, dra_files.allocated(claim("own"), "a", "gpu-0")],
    "shared": [NAMED, claim("own"), claiming(pod("other"), claim="own")],
    "not modelled": [NAMED, claim("own", request(adminAccess=True))],
    "wider than a NUMA node": [NAMED, claim("own", request(count=5))],
}


@pytest.mark.parametrize("case", WITHOUT)
def test_pods_that_get_none(case):
    assert "app" not in slots(*WITHOUT[case], *USUAL)


def test_none_where_no_node_serves_them():
    assert slots(ONE, *USUAL, on=[node(), nrt(), *dra_files.slices()]) == {}


def test_a_label_opts_a_class_in_or_out():
    assert slots(ONE, template(), labelled(device_class(), "false")) == {}
    nic = claiming(pod(), "nic"), template("nic", request(of=NICS))
    assert slots(*nic, labelled(device_class(NICS), "true")) == {"app": 1}


@pytest.mark.parametrize("odd", [{"type": "mig"}, {"type": "vfio"}])
def test_none_for_a_class_whose_devices_have_no_slot(odd):
    devices = [device("whole", 0, type="gpu"), device("odd", 0, **odd)]
    on = slot_node(slices=[dra_files.resource_slice("a", GPUS, devices)])
    selector = f"device.attributes['{GPUS}'].type == '{odd['type']}'"
    objects = device_class("gpu.odd", selector), template("odd", request(of="gpu.odd")), *USUAL
    assert slots(claiming(pod(), "odd"), *objects, on=on) == {}
    assert slots(ONE, *objects, on=on) == {"app": 1}


@pytest.mark.parametrize(
    ("users", "holder"),
    [
        ("small", "small"),
        ("small big", "big"),
        ("side", "side"),
        ("init small", "small"),
        ("init", "big"),
        ("", "big"),
    ],
)
def test_one_container_holds_a_claims_slots(users, holder):
    def made(name, cpu):
        one = container(cpu, name=name)
        one["resources"]["claims"] = [{"name": "c"}] * (name in users.split())
        return one

    new = pod(
        initContainers=[made("init", 6), made("side", 1) | {"restartPolicy": "Always"}],
        containers=[made("small", "2500m"), made("big", 2)],
        resourceClaims=[{"name": "c", "resourceClaimTemplateName": "gpu"}],
    )
    assert slots(new, *USUAL) == {holder: 1}
