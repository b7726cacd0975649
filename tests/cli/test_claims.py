"""DRA claims in `place`, `explain`, `capacity`, `defrag` and `simulate`."""

import json

import pytest

from numawise.model.dra import SLOT
from tests.cluster_files import GPU, node, nrt, pod
from tests.command import invoke
from tests.dra_files import (
    GPUS,
    allocated,
    claim,
    claiming,
    classes,
    device,
    device_class,
    request,
    resource_slice,
    slices,
    template,
)

TEMPLATES = template("one"), template("two", request(count=2))
OWNER = {"ownerReferences": [{"kind": "ReplicaSet", "name": "r", "controller": True}]}


def machine(name, gpus=(2, 2), **report):
    return [node(name), nrt(name, **report), *slices(name, gpus, ())]


def running(name, on, *devices, of="one"):
    """A pod that is not pinned, and the claim that was made for it."""
    own = claiming(pod(name, "500m", on=on, metadata=OWNER | {"uid": name}), of)
    own["status"] = {"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": name}]}
    return [own, allocated(claim(name, request(count=len(devices))), on, *devices, pods=[own])]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(command, *objects, own=(), output="json"):
        for name, items in ("own.json", own), ("all.json", (*classes(), *TEMPLATES, *objects)):
            (tmp_path / name).write_text(json.dumps({"kind": "List", "items": items}))
        arguments = [*command.split(), "all.json", "-o", output]
        result = invoke(*arguments)
        return json.loads(result.stdout) if output == "json" else " ".join(result.output.split())

    return call


def devices(entry):
    return [(d["pool"], d["device"]) for one in entry["claims"] for d in one["devices"]]


def test_place_lists_each_pods_devices_and_prefers_the_node_that_aligns(run):
    objects = *machine("a", (0, 2)), *machine("b", (1, 1)), claiming(pod(), "one"), pod("plain", 1)
    answer = run("place", *objects)
    first, plain = answer["pods"]
    gpu = {"driver": GPUS, "pool": "b", "device": "gpu-0", "numa": 0}
    assert (first["aligned"], first["claims"]) == (True, [{"name": "devices", "devices": [gpu]}])
    assert (plain["claims"], answer["warnings"]) == ([], [])
    assert answer["summary"]["resources"][GPUS] == {"requested": 1, "allocatable": 4}
    assert "devices gets gpu-0" in run("place", *objects, output="table")


def test_a_node_where_alignment_is_known_comes_before_one_where_it_is_not(run):
    unknown = machine("a")
    for one in unknown[-1]["spec"]["devices"]:
        one["attributes"] = {}
    answer = run("explain new", *unknown, *machine("b", (4, 4)), claiming(pod(), "one"))
    verdicts = [
        (n["name"], n["aligned"], n["claims"][0]["devices"][0]["numa"]) for n in answer["nodes"]
    ]
    assert verdicts == [("b", True, 0), ("a", None, None)]


def test_small_claims_leave_a_numa_node_whole_for_a_larger_one(run):
    small = [claiming(pod(f"s{n}", "500m"), "one") for n in range(2)]
    nodes = *machine("a", (2, 0)), *machine("b", (1, 1))
    answer = run("place", *nodes, *small, claiming(pod("large", "500m"), "two"))
    assert [one["node"] for one in answer["pods"]] == ["b", "b", "a"]


@pytest.mark.parametrize("command", ["place", "explain new"])
def test_a_pod_far_from_its_devices_is_told_of_the_chart_value(run, command):
    text = run(command, *machine("a", (0, 2)), claiming(pod(), "one"), output="table")
    assert "not aligned" in text and "dra.chooseDevices, whose slots" in text


def test_slots_are_not_advised_for_devices_that_no_numa_node_has_together(run):
    answer = run("explain new", *machine("a", (1, 1)), claiming(pod(), "two"))
    assert (answer["nodes"][0]["aligned"], answer["advice"]) == (False, None)


def test_a_manifest_gets_slots_where_nodes_serve_them_and_so_every_replica_is_aligned(run):
    served = [node(gpus=4), nrt(gpus=((2, 2), (2, 2)))]
    served = json.loads(json.dumps(served).replace(GPU, SLOT)) + slices("a", (2, 2), ())
    own = [claiming(pod(cpu=1), "one")]
    answer = run("capacity own.json", *served, own=own)
    assert answer["replicas"] == 4 and SLOT in answer["warnings"][0]
    assert "not be aligned" not in run("capacity own.json", *served, own=own, output="table")
    text = run("capacity own.json", *machine("a"), own=own, output="table")
    assert "2 of the replicas would not be aligned" in text


def test_a_manifests_claims_are_looked_up_in_its_file_and_in_the_cluster(run):
    own = [claiming(claiming(pod(), "mine", name="more"), "one"), template("mine")]
    answer = run("explain own.json", *machine("a"), own=own)
    assert sorted(devices(answer["nodes"][0])) == [("a", "gpu-0"), ("a", "gpu-1")]
    assert answer["warnings"] == []
    answer = run("explain own.json", *machine("a"), own=own[:1])
    assert not answer["fits"] and "create ResourceClaimTemplate mine" in answer["advice"]


def test_the_clusters_allocation_outranks_the_manifests_claim(run):
    own = [claiming(pod(), claim="kept"), claim("kept")]
    kept = allocated(claim("kept"), "b", "gpu-1")
    answer = run("explain own.json", *machine("a"), *machine("b"), kept, own=own)
    assert [devices(one) for one in answer["nodes"]] == [[("b", "gpu-1")], []]


def test_a_bound_pod_is_explained_with_its_named_claim_and_a_new_one_from_its_template(run):
    old = claiming(claiming(pod("old", on="a"), claim="kept", name="kept"), "one")
    kept = allocated(claim("kept"), "a", "gpu-0", pods=[old])
    (entry,) = run("explain old", *machine("a"), old, kept)["nodes"]
    assert devices(entry) == [("a", "gpu-0"), ("a", "gpu-1")]


def test_one_more_pod_of_a_workload_gets_a_claim_of_its_own(run):
    spec = {"replicas": 2, "template": {"spec": claiming(pod(cpu=2), "two")["spec"]}}
    workload = {"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    assert run("explain own.json", *machine("a"), own=[workload])["replicas"]["fit"] == 2
    answer = run("capacity old", *machine("a"), *running("old", "a", "gpu-0"))
    assert devices(answer["nodes"][0]) == [("a", f"gpu-{n}") for n in (1, 2, 3)]


def test_pods_that_share_a_claim_go_to_one_node_and_hold_its_devices_once(run):
    sharers = [claiming(pod(f"s{n}", 6), claim="ours") for n in range(3)]
    objects = *machine("a"), *machine("b"), claim("ours"), *sharers
    answer = run("place", *objects)
    assert [one["node"] for one in answer["pods"]] == ["a", "a", None]
    assert "the nearest is a" in answer["pods"][2]["message"]
    assert answer["summary"]["resources"][GPUS]["requested"] == 1
    own = [claiming(pod(cpu=2), claim="ours"), claim("ours")]
    answer = run("capacity own.json", *machine("a"), *machine("b"), own=own)
    assert [(n["replicas"], devices(n)) for n in answer["nodes"]] == [
        (7, [("a", "gpu-0")]),
        (0, []),
    ]


def test_a_claim_that_is_not_modelled_is_placed_uncounted_where_there_are_devices(run):
    every = template("all", request(allocationMode="All", count=None))
    objects = node("a"), nrt("a"), *machine("b"), every, claiming(pod(), "all")
    (entry,) = run("place", *objects)["pods"]
    assert (entry["node"], entry["aligned"], entry["claims"]) == ("b", None, [])
    assert "it asks for all devices; its devices were not counted" in entry["message"]
    assert "were not counted" in " ".join(run("capacity new", *objects)["warnings"])


def test_capacity_counts_devices_that_are_free_but_out_of_reach(run):
    answer = run("capacity new", *machine("a", (3, 0)), claiming(pod(cpu=5), "one"))
    assert (answer["replicas"], answer["byTotals"]) == (2, 3)
    assert answer["stranded"][0]["resources"][GPUS] == "1"


def test_the_remedy_for_held_devices_is_the_exit_of_their_holder(run):
    held = *running("old", "a", "gpu-0"), pod("other", 1, on="a")
    answer = run("explain new", *machine("a", (1, 0)), *held, claiming(pod(), "one"))
    assert [(one["kind"], one["pods"]) for one in answer["remedies"]] == [
        ("remove-pods", ["default/old"])
    ]


def test_no_remedy_is_offered_that_the_claim_would_defeat(run):
    answer = run("explain new", *machine("a", (1, 0)), claiming(pod(cpu=9), "two"))
    assert answer["remedies"] == [] and "ask for fewer devices" in answer["advice"]


def test_defrag_moves_a_pod_only_to_where_its_new_claim_finds_devices(run):
    nodes = node("c"), nrt("c"), *machine("a", (2, 0)), *machine("b", (1, 0))
    old, held = running("old", "a", "gpu-0")
    answer = run("defrag new", *nodes, old, held, claiming(pod(), "two"))
    assert [(one["from"]["node"], one["to"]["node"]) for one in answer["moves"]] == [("a", "b")]
    named = claiming(pod("old", "500m", on="a", metadata=old["metadata"]), claim="old")
    answer = run("defrag new --move-unevaluated", *nodes, named, held, claiming(pod(), "two"))
    assert (answer["found"], answer["fixed"]) == (False, {"a named ResourceClaim": 1})


def test_defrag_counts_the_claimed_devices_that_the_whole_cluster_lacks(run):
    nodes = *machine("a", (2, 0)), *machine("b", (1, 0))
    held = *running("x", "a", "gpu-0"), *running("y", "b", "gpu-0")
    text = run("defrag new", *nodes, *held, claiming(pod(), "two"), output="table")
    assert f"too little left in total (matching {GPUS} devices: need 2, free 1)" in text


def test_defrag_frees_a_scarce_device_whose_holder_can_do_with_another(run):
    scarce = template("scarce", request("gpu", 1, "device.attributes['gpu.nvidia.com'].big"))
    own = resource_slice("a", GPUS, [device("gpu-0", 0, big=True)])
    other = resource_slice("b", GPUS, [device("gpu-0", 0, big=False)])
    objects = *machine("a", (0, 0)), *machine("b", (0, 0)), own, other, scarce
    answer = run("defrag new", *objects, *running("old", "a", "gpu-0"), claiming(pod(), "scarce"))
    assert [one["to"]["node"] for one in answer["moves"]] == ["b"]


def test_defrag_says_that_a_pod_stays_for_lack_of_its_template(run):
    nodes = *machine("a", (2, 0)), *machine("b", (1, 0))
    objects = *nodes, *running("old", "a", "gpu-0", of="gone"), claiming(pod(), "two")
    answer = run("defrag new", *objects)
    assert not answer["found"]
    assert answer["fixed"] == {"ResourceClaimTemplate gone is not found": 1}


def test_a_numa_node_is_not_whole_while_one_of_its_devices_is_claimed(run):
    objects = *machine("a"), *running("one", "a", "gpu-0"), *running("two", "a", "gpu-2")
    answer = run("defrag --free-numa 1", *objects)
    assert (answer["found"], answer["proven"], len(answer["moves"])) == (True, True, 1)
    assert len(answer["freed"]) == 1
    full = *machine("a", (1, 1)), *running("one", "a", "gpu-0"), *running("two", "a", "gpu-1")
    assert not run("defrag --free-numa 1", *full)["found"]


def test_simulate_says_that_it_ignores_claims(run):
    text = run("simulate", *machine("a"), claiming(pod(), "one"), output="table")
    assert "DRA is not simulated. Pods with claims (1)" in text
    assert "CannotAllocateClaims" not in text
    assert "not evaluated" not in run(
        "simulate", *machine("a"), *running("old", "a", "gpu-0"), output="table"
    )


def test_simulate_leaves_pods_with_claims_out_of_the_aligned_share(run):
    answer = run("simulate", *machine("a"), pod("plain", 2), claiming(pod("new", 2), "one"))
    figures = {(one["alignedShare"], one["alignmentUnknown"]) for one in answer["variants"]}
    assert figures == {(1, 0)}


EVERY = template("all", request(allocationMode="All", count=None))
REQUIRED = {"annotations": {"numawise.io/alignment": "required"}}


@pytest.mark.parametrize(
    "objects",
    [
        [device_class("whole", "true", extendedResourceName=GPU), pod(gpus=1)],
        [claim("ours"), *(claiming(pod(name, 1), claim="ours") for name in ("new", "other"))],
        [EVERY, claiming(claiming(pod(), "all", name="more"), "one")],
    ],
)
def test_devices_that_kube_scheduler_will_pick_are_neither_named_nor_judged(run, objects):
    objects = *machine("a", (0, 2)), *objects
    answer = run("place", *objects)
    assert {(one["node"], one["aligned"], *one["claims"]) for one in answer["pods"]} == {
        ("a", None)
    }
    assert answer["warnings"] == [] and answer["summary"]["resources"][GPUS]["requested"] == 1
    for command in "place", "explain new", "capacity new":
        text = run(command, *objects, output="table")
        assert "alignment unknown" in text and "gpu-0" not in text and "would choose" not in text


def test_an_allocated_claim_is_named_beside_one_that_is_left_open(run):
    own = claiming(claiming(pod(), "all", name="more"), claim="old")
    held = allocated(claim("old"), "a", "gpu-3")
    (entry,) = run("place", *machine("a"), EVERY, held, own)["pods"]
    assert (entry["aligned"], devices(entry)) == (False, [("a", "gpu-3")])


def test_capacity_is_only_a_bound_where_devices_are_not_counted(run):
    objects = *machine("a"), EVERY
    assert "At most 3 more" in run("capacity new", *objects, claiming(pod(), "all"), output="table")
    assert "At most" not in run("capacity new", *objects, claiming(pod(), "one"), output="table")


def test_absent_slices_get_one_warning(run):
    (warning,) = run("place", node(), nrt(), claiming(pod(), "one"))["warnings"]
    assert "no ResourceSlice was found" in warning


@pytest.mark.parametrize(
    ("name", "advice"),
    [("gpu.nvida.com", f"correct gpu.nvida.com to {GPUS}"), ("fpga", "create DeviceClass fpga,")],
)
def test_a_misspelt_class_is_told_from_an_absent_one(run, name, advice):
    objects = *machine("a"), template("odd", request(of=name)), claiming(pod(), "odd")
    assert run("explain new", *objects)["advice"].startswith(advice)


def test_a_pod_that_requires_alignment_is_told_that_its_claims_are_the_cause(run):
    far, left = (claiming(pod(name, metadata=REQUIRED), name) for name in ("one", "all"))
    objects = *machine("a", (0, 2)), EVERY, far, left, claiming(pod("lax", 1), "one")
    first, second, _ = run("place", *objects)["pods"]
    assert "not even on the empty node" in first["message"]
    assert "depends on its claimed devices" in second["message"]
    assert run("place", *objects, output="table").count("whose slots steer") == 1


def test_defrag_says_which_devices_a_move_frees_and_takes(run):
    nodes = *machine("a", (2, 0)), *machine("b", (1, 0))
    objects = *nodes, *running("old", "a", "gpu-1"), claiming(pod(), "two")
    assert run("defrag new", *objects)["moves"][0]["frees"][GPUS] == "1"
    assert "claim devices gets gpu-0, gpu-1" in run("defrag new", *objects, output="table")


def test_slots_are_not_advised_for_a_claim_that_is_allocated_already(run):
    held = allocated(claim("old"), "a", "gpu-3")
    advice = run("explain new", *machine("a"), held, claiming(pod(), claim="old"))["advice"]
    assert "give the pod a new claim" in advice and "slot" not in advice


def test_saving_says_when_the_snapshot_has_a_guess_at_devices(run):
    served = device_class("whole", "true", extendedResourceName=GPU)
    for own, is_guess in (pod(gpus=1), True), (claiming(pod(), "one"), False):
        text = run("place --save after.json", *machine("a"), served, own, output="table")
        assert ("after.json has one possible pick" in text) is is_guess


@pytest.mark.parametrize(("replicas", "fits"), [(1, True), (2, False)])
def test_capacity_knows_that_a_workloads_pods_wait_for_one_claim_together(run, replicas, fits):
    like = {"metadata": REQUIRED, "spec": claiming(pod(cpu=2), claim="ours")["spec"]}
    spec = {"replicas": replicas, "template": like}
    own = [{"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}]
    objects = *machine("a"), claim("ours")
    assert bool(run("place own.json", *objects, own=own)["summary"]["placed"]) == fits
    assert bool(run("capacity own.json", *objects, own=own)["replicas"]) == fits
