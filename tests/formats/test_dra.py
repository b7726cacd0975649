"""DRA objects in files: their versions, their faults, and what is missing among them."""

import copy
import json

import pytest
from msgspec.structs import replace

from numawise.cluster.dra.cel.program import compiled
from numawise.cluster.dra.inventory import Inventory
from numawise.cluster.dra.offers import offer_of
from numawise.cluster.view import node_views
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item, objects_in
from numawise.formats.objects.kinds import decode
from numawise.model.dra import Claim, DeviceClass, TaintRule, Version
from numawise.model.errors import InputError
from numawise.placement.fit import fit
from tests.cluster_files import cluster, from_snapshot, node, nrt, pod
from tests.dra_files import (
    GPUS,
    NUMA,
    allocated,
    claim,
    claiming,
    classes,
    device,
    device_class,
    request,
    resource_slice,
    slices,
    taint_rule,
    template,
)

BASE = node(), nrt(), *classes(), *slices(), template()
WAITING = claiming(pod(), "gpu")
SLICE = resource_slice("a", GPUS, [device("gpu-0", 0), device("gpu-1", 1)])
CLAIM = claim("c", match=NUMA)
EXACTLY = "spec.devices.requests.0.exactly"


def from_file(*objects):
    return parse_cluster(objects_in("in.json", json.dumps(objects).encode()))


def changed(document, path, value):
    """A copy with the value at this dotted path. None takes the key out."""
    found = at = copy.deepcopy(document)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        at = at[key]
    at[last] = value
    if value is None:
        del at[last]
    return found


def value_of(document):
    return decode(Item(document["kind"], document))


def answer(found):
    return fit(node_views(found)[0], found.pods[-1])


def test_the_beta_versions_read_as_v1_does():
    old = {"apiVersion": "resource.k8s.io/v1beta1"}
    basic = [
        {"name": d["name"], "basic": {"attributes": d["attributes"]}}
        for d in SLICE["spec"]["devices"]
    ]
    flat = [{"name": "gpu", **request()["exactly"]}]
    assert value_of(changed(SLICE, "spec.devices", basic) | old) == value_of(SLICE)
    assert value_of(changed(CLAIM, "spec.devices.requests", flat) | old) == value_of(CLAIM)
    assert value_of(CLAIM | {"apiVersion": "resource.k8s.io/v1beta2"}) == value_of(CLAIM)


def test_the_alpha_and_other_projects_kinds_are_skipped_aloud():
    alpha, other = ({"apiVersion": v} for v in ("resource.k8s.io/v1alpha3", "example.com/v1"))
    found = from_file(node(), SLICE | alpha, CLAIM | other)
    assert not found.others
    assert "v1alpha3 is not read" in found.warnings[0] and "not read" in found.warnings[1]


@pytest.mark.parametrize(
    ("document", "path", "value", "cause"),
    [
        (SLICE, "spec.nodename", "a", "spec: unknown key 'nodename': did you mean nodeName?"),
        (SLICE, "spec.nodeName", None, "spec: give exactly one of nodeName"),
        (SLICE, "spec.pool.resourceSliceCount", 0, "resourceSliceCount: must be at least 1"),
        (SLICE, "spec.devices.1.name", "gpu-0", "spec.devices: 2 are named 'gpu-0'"),
        (SLICE, "spec.devices.1.atributes", {}, "devices[1]: unknown key 'atributes'"),
        (SLICE, "spec.devices.0.attributes.x", 1, "attributes: x: give the value under its type"),
        (SLICE, "spec.devices.0.attributes.x", {"int": 0, "bool": True}, "x: give exactly one"),
        (SLICE, "spec.devices.0.attributes.x", {"version": "1.2"}, "'1.2' is not a version"),
        (SLICE, "spec.devices.0.capacity", {"m": {"value": "1 GB"}}, "devices[0]: capacity: m"),
        (SLICE, "spec.devices.0.allNodes", True, "if the slice has perDeviceNodeSelection"),
        (SLICE, "spec.devices", [{"name": f"d{n}"} for n in range(129)], "limit of 128 devices"),
        (SLICE, "apiVersion", "resource.k8s.io/v1beta1", "belongs under basic"),
        (CLAIM, f"{EXACTLY}.count", 0, "requests[0].exactly.count: must be at least 1"),
        (CLAIM, f"{EXACTLY}.count", -1, "count: must be at least 1"),
        (CLAIM, f"{EXACTLY}.cuont", 2, "did you mean count?"),
        (CLAIM, f"{EXACTLY}.allocationMode", "all", "'all' is not one of ExactCount, All"),
        (CLAIM, f"{EXACTLY}.deviceClassName", None, "deviceClassName is missing"),
        (CLAIM, f"{EXACTLY}.selectors", [{"cel": {"expression": "a" * 10241}}], "10,240"),
        (CLAIM, "spec.devices.requests.0.count", 2, "go under exactly"),
        (CLAIM, "spec.devices.requests", [request()] * 2, "requests: 2 are named 'gpu'"),
        (CLAIM, "spec.devices.constraints.0.requests", ["nic"], "no request is named 'nic'"),
        (CLAIM, "spec.devices.constraints.0.matchAttribute", "numa", "needs its domain"),
        (CLAIM, "spec.requests", [request()], "spec: requests belongs under devices"),
        (CLAIM, "status", {"alocation": {}}, "did you mean allocation?"),
        (template(), "spec", CLAIM["spec"], "devices belongs under spec.spec"),
        (device_class(), "spec.selector", [], "did you mean selectors?"),
        (device_class(), "spec.extendedResourceName", "gpu", "with a vendor's domain"),
        (taint_rule(), "spec.taint.effect", "noschedule", "spec.taint.effect"),
        (WAITING, "spec.resourceClaims.0.resourceClaimName", "c", "[0]: give exactly one of"),
        (WAITING, "spec.resourceClaims.0", {"name": "devices"}, "[0]: give exactly one of"),
        (WAITING, "spec.resourceClaims.0.name", "gpu", "resourceClaims has no 'devices'"),
        (WAITING, "spec.resourceClaims", None, "container app: resources.claims"),
        (claiming(WAITING, "gpu"), "kind", "Pod", "resourceClaims: 2 are named 'devices'"),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_field(document, path, value, cause):
    with pytest.raises(InputError, match=f"^in.json: {document['kind']} ") as error:
        from_file(node(), changed(document, path, value))
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("document", "path", "value", "cause"),
    [
        (SLICE, "spec.devices.0.consumesCounters", [{"counterSet": "a"}], "shared counters"),
        (SLICE, "spec.devices.0.taints", [{"effect": "NoExecute"}], "tainted"),
        (SLICE, "spec.devices.0.allowMultipleAllocations", True, "several times"),
        (SLICE, "spec.devices.0.bindingConditions", ["a"], "binding conditions"),
        (SLICE, "spec.devices.0.nodeAllocatableResourceMappings", {"cpu": {}}, "node's CPU"),
        (SLICE, "spec.devices.0.warpFactor", 9, "'warpFactor'"),
        (SLICE, "spec.warpFactor", 9, "'warpFactor'"),
        (CLAIM, f"{EXACTLY}.tolerations", [{"operator": "Exists"}], "tolerates"),
        (CLAIM, f"{EXACTLY}.adminAccess", True, "admin access"),
        (CLAIM, f"{EXACTLY}.capacity", {"requests": {"memory": "1Gi"}}, "a share"),
        (CLAIM, f"{EXACTLY}.warpFactor", 9, "'warpFactor'"),
        (CLAIM, EXACTLY, {"deviceClassName": GPUS, "allocationMode": "All"}, "all devices"),
        (CLAIM, "spec.devices.constraints.0", {"distinctAttribute": NUMA}, "constraint"),
        (CLAIM, "metadata.ownerReferences", [{"kind": "PodGroup"}], "PodGroup"),
        (
            *(CLAIM, "spec.devices.requests.0"),
            {"name": "gpu", "firstAvailable": [{"name": "big", "deviceClassName": GPUS}]},
            "firstAvailable",
        ),
    ],
)
def test_what_is_not_modelled_leaves_alignment_unknown(document, path, value, cause):
    objects = {"ResourceSlice": SLICE, "ResourceClaim": CLAIM}
    objects[document["kind"]] = changed(document, path, value)
    given = node(), nrt(), *classes(), *objects.values(), claiming(pod(), claim="c")
    for found in map(answer, (from_file(*given), from_snapshot(*given))):
        assert (found.fits, found.aligned) == (True, None)
        assert cause in found.message


def test_a_podgroup_shares_the_claim_of_its_template():
    claims = [{"name": "devices", "resourceClaimTemplateName": "gpu"}]
    group = {
        "apiVersion": "scheduling.k8s.io/v1alpha2",
        "kind": "PodGroup",
        "metadata": {"name": "g"},
        "spec": {"schedulingPolicy": {"basic": {}}, "resourceClaims": claims},
    }
    assert "PodGroup" in from_file(*BASE, group, WAITING).pods[0].constraints.claims[0].unknown


@pytest.mark.parametrize(
    ("rule", "aligned"),
    [
        (taint_rule(driver=GPUS, device="gpu-7"), None),
        (taint_rule(), None),
        (taint_rule(pool="b"), True),
        (taint_rule("None"), True),
    ],
)
def test_a_device_that_a_rule_taints_is_not_taken_for_free(rule, aligned):
    assert answer(from_file(*BASE, rule, WAITING)).aligned is aligned


def test_a_device_stays_tainted_until_its_last_rule_has_gone():
    inventory = Inventory([value_of(SLICE)])
    first, second = (TaintRule(name, GPUS, "a", "gpu-1") for name in "12")
    steps = (None, first), (None, second), (first, None), (second, replace(second, repels=False))
    for step, expected in zip(steps, [["gpu-1"]] * 3 + [[]], strict=True):
        inventory.change(*step)
        assert [one.id.name for one in inventory.published("a") if one.unmodelled] == expected


def test_a_slice_belongs_to_the_one_node_that_it_names_in_any_way():
    bare = changed(SLICE, "spec.nodeName", None)
    selector = allocated(CLAIM, "a")["status"]["allocation"]["nodeSelector"]
    each = changed(bare, "spec.perDeviceNodeSelection", True)

    def on(*nodes):
        devices = [{"name": f"d{n}", "nodeName": name} for n, name in enumerate(nodes)]
        return value_of(changed(each, "spec.devices", devices)).node

    assert value_of(changed(bare, "spec.nodeSelector", selector)) == value_of(SLICE)
    assert value_of(changed(bare, "spec.allNodes", True)).node == ""
    assert (on("a", "a"), on("a", "b")) == ("a", "")


def test_attributes_keep_their_types_and_like_values_share_objects():
    written = {
        "a": {"bool": True},
        "b": {"int": 1},
        "c": {"versions": ["1.0.0"]},
        "d": {"string": ""},
    }
    one = changed(SLICE, "spec.devices.0.attributes", written)
    first, second = (value_of(copy.deepcopy(one)).devices[0] for _ in range(2))
    assert repr(list(first.values.values())) == repr([True, 1, (Version("1.0.0"),), ""])
    assert first.attributes is second.attributes
    assert value_of(claim("a")).spec is value_of(claim("b")).spec


@pytest.mark.parametrize(
    "bad",
    [
        changed(slices()[0], "spec.devices.0.attributes.x", {"float": 1.5}),
        changed(template(), "spec.spec.devices.requests", "many"),
        changed(device_class(), "spec.selectors", [{"rego": "a"}]),
        changed(taint_rule(), "spec.taint", 1),
    ],
    ids=lambda one: one["kind"],
)
def test_a_live_object_that_cannot_be_read_leaves_alignment_unknown(bad):
    rest = [o for o in BASE if (o["kind"], o["metadata"]) != (bad["kind"], bad["metadata"])]
    found = cluster(*rest, bad, WAITING)
    assert (answer(found).fits, answer(found).aligned) == (True, None)
    assert bad["kind"] in found.warnings[0] and "alignment is unknown" in found.warnings[0]


def test_a_live_claim_that_cannot_be_read_still_holds_its_devices():
    found = cluster(*BASE, changed(allocated(CLAIM, "a", "gpu-3"), "spec.devices", 1))
    assert [one.name for one in node_views(found)[0].dra.taken] == ["gpu-3"]


@pytest.mark.parametrize("given", [[], [template()], [template(), *classes()]])
def test_without_slices_claims_stay_unevaluated(given):
    found = from_file(node(), nrt(), *given, WAITING)
    assert found.pods[0].constraints.unevaluated == ("resourceClaims",)
    assert answer(found).fits and "add deviceclasses,resourceslices," in found.warnings[0]


def test_missing_slices_and_nodes_are_named():
    part = changed(SLICE, "spec.pool.resourceSliceCount", 2)
    assert from_file(node(), part, *slices("b")).warnings == (
        "ResourceSlices for nodes that are not given are ignored: b",
        f"pools that do not have all their ResourceSlices offer no devices: {GPUS}/a (1 of 2)",
    )
    assert not from_file(*BASE, WAITING).warnings


def test_a_bound_pod_without_its_claim_holds_what_its_template_asks():
    four = template("four", request(count=4))
    bound = [claiming(pod(name, cpu=1, on="a"), "four") for name in ("x", "y")]
    found = from_file(*BASE, four, *bound, WAITING)
    assert not answer(found).fits and len(found.all(Claim)) == 2
    assert "assumed to hold the first devices that suit them: default/x" in found.warnings[0]

    found = from_file(*BASE, *bound, WAITING)
    assert answer(found).fits and "their devices look free: default/x" in found.warnings[0]


@pytest.mark.parametrize("name", ["nvidia.com/gpu", "deviceclass.resource.kubernetes.io/gpu"])
def test_an_extended_resource_that_a_class_serves_is_placed(name):
    served = changed(
        device_class("gpu", extendedResourceName="nvidia.com/gpu"), "spec.selectors", None
    )

    def asking(count):
        limits = {"cpu": "500m", "memory": "1Gi", name: count}
        wants = changed(pod(), "spec.containers.0.resources.limits", limits)
        return answer(from_file(node(), served, resource_slice("a", GPUS, [{"name": "g"}]), wants))

    assert (asking(1).fits, asking(1).aligned, asking(2).fits) == (True, None, False)


def test_files_have_a_limit_of_classes_and_a_live_cluster_has_none():
    many = [device_class(f"class-{n}") for n in range(257)]
    assert len(from_file(*many[:256], many[0]).others) >= 256
    with pytest.raises(InputError, match=r"in\.json: DeviceClass class-256: past the limit of 256"):
        from_file(*many)
    assert len(parse_cluster(Item("DeviceClass", one, live=True) for one in many).others) >= 257
    assert len(from_snapshot(*many, live=True).others) >= 257


def test_many_classes_are_compiled_once_for_all_nodes():
    many = [DeviceClass(f"c{n}", (f'device.driver == "d{n}.example.com"',)) for n in range(256)]
    devices = value_of(SLICE).devices
    offer_of(devices, None, many)
    compiled.cache_clear()
    offer_of(devices, None, many)
    assert compiled.cache_info().misses == 0
