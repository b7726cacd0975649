"""Pods that wait until they would land aligned."""

import json
from collections import Counter
from contextlib import suppress

import pytest
from msgspec.structs import replace

from numawise.admission.uncertain.orders import admitted_by_creation
from numawise.admission.uncertain.verdict import verdict
from numawise.cluster.view import NodeView, without
from numawise.formats.objects.pods import parse_pod
from numawise.model.cluster import Node, ReportKind
from numawise.model.errors import InputError
from numawise.model.kubelet import TopologyPolicy
from numawise.model.pod import ALIGNMENT, Constraints
from numawise.placement.fit import bind, fit
from numawise.placement.index.nodes import NodeIndex
from numawise.placement.preemption import preemption_on
from numawise.planning.capacity import capacities
from numawise.planning.explain import explain_on
from numawise.planning.remedies.nodes import configured
from tests import cluster_files as files
from tests.admission.uncertain.exhaustive import TooLarge, decisions, verdict_case
from tests.command import invoke
from tests.paths import ROOT
from tests.placement.fleets import holding, node, pod

REQUIRED = Constraints(requires_alignment=True)
ANNOTATED = {"annotations": {ALIGNMENT: "required"}}
BEST_EFFORT, NO_POLICY = TopologyPolicy.BEST_EFFORT, TopologyPolicy.NONE
lenient = pytest.mark.parametrize("policy", [BEST_EFFORT, NO_POLICY])


def strict(cpus, gpus=0, name="strict", **fields):
    return pod(name, cpus, gpus, constraints=REQUIRED, **fields)


def fragmented(policy):
    """2 CPUs are free on NUMA 0, and 3 on NUMA 1."""
    view = holding(node("a"), pod("x", 5), pod("y", 5))
    return configured(view, node("a", policy=policy).state.setup.config)


@pytest.fixture
def run(tmp_path):
    def call(*arguments, **contents):
        for name, objects in contents.items():
            (tmp_path / name).write_text(json.dumps({"kind": "List", "items": objects}))
        paths = [str(tmp_path / name) for name in contents]
        return invoke(*arguments, *paths)

    return call


@lenient
def test_a_pod_waits_where_it_would_be_spread(policy):
    view = fragmented(policy)
    assert fit(view, pod("plain", 4)).fits
    assert fit(view, strict(2)).aligned
    found = fit(view, strict(4))
    assert (found.fits, found.reason, found.permanent) == (False, "NotAligned", False)
    assert "cpu on NUMA 0-1 (cpu: need 4, free 2 on NUMA 0, 3 on NUMA 1)" in found.message


def test_the_refusal_is_permanent_if_the_empty_node_would_not_align_the_pod():
    found = fit(node("a", gpus=(2, 2), policy=BEST_EFFORT), strict(2, 4))
    assert (found.reason, found.permanent) == ("NotAligned", True)


def test_unknown_alignment_is_not_alignment():
    random = fit(node("a", gpus=(2, 2), policy=NO_POLICY), strict(2, 1))
    assert random.reason == "NotAligned" and "which devices the kubelet picks" in random.message
    assert fit(node("a", reported=False), strict(0.5)).reason == "UnknownTopology"


def test_a_pod_fits_only_if_every_state_and_every_pick_aligns_it():
    counts = Counter()
    for seed in [*range(50), 155, 1162]:  # the last two are managed nodes with misleading proofs
        with suppress(TooLarge):
            world, pods = verdict_case(seed)
            described = Node(name="n", allocatable=world.setup.allocatable)
            requested = world.states.first.requested
            view = NodeView(described, ReportKind.NODE_TOPOLOGY, world.states, (), requested)
            for one in pods:
                found = fit(view, replace(one, constraints=REQUIRED))
                if found.fits or found.reason == "NotAligned":
                    bound = world.as_bound(one, verdict(world.states, one))
                    truth = [d.aligned for s in world.possible for d in decisions(s, bound)]
                    counts[found.fits, all(truth)] += len(truth) > 1
    assert counts[True, False] == 0
    assert counts[False, False] > 10
    assert counts[True, True] > 10 * counts[False, True]


@lenient
def test_the_index_tells_such_pods_from_their_likes(policy):
    for first_fit in (False, True):
        index = NodeIndex([fragmented(policy)], first_fit=first_fit)
        assert index.best(pod("plain", 4)) and index.fitting(pod("plain", 4), ["a"])
        assert not index.best(strict(4)) and not index.fitting(strict(4), ["a"])


# With no policy, the kubelet uses up NUMA 0 before it turns to NUMA 1.
@pytest.mark.parametrize(("policy", "count"), [(BEST_EFFORT, 7), (NO_POLICY, 3)])
def test_capacity_counts_only_aligned_replicas(policy, count):
    view = node("a", (16, 17), policy=policy)
    (plain,), (aligned,) = capacities([view], pod("plain", 4)), capacities([view], strict(4))
    assert (plain.replicas, aligned.replicas, aligned.refusal.reason) == (8, count, "NotAligned")


@lenient
def test_preemption_and_remedies_make_aligned_room(policy):
    view = fragmented(policy)
    victims = preemption_on(view, strict(4, priority=1), []).victims
    assert victims and fit(without(view, victims), strict(4)).aligned
    remedies = explain_on([view], strict(4)).remedies
    assert {one.kind for one in remedies} >= {"smaller-request", "remove-pods"}
    assert all(one.aligned for one in remedies)


def test_remedies_that_align_and_none_that_loosen():
    def kinds(view, one):
        return {(r.kind, r.value) for r in explain_on([view], one).remedies}

    assert ("policy", "best-effort") in kinds(
        node("a", gpus=(2, 2), policy=NO_POLICY), strict(2, 1)
    )
    assert ("larger-request", "9") in kinds(
        node("a", gpus=(2, 2), policy=BEST_EFFORT), strict(2, 4)
    )
    full = fragmented(TopologyPolicy.SINGLE_NUMA_NODE)
    assert ("policy", "best-effort") in kinds(full, pod("plain", 4)) - kinds(full, strict(4))


def test_an_older_pod_waits_if_the_kubelet_could_give_it_the_aligned_room():
    view = holding(node("a", policy=BEST_EFFORT), pod("x", 5), pod("y", 4))
    first, older = strict(4, created="2"), pod("older", 2, created="1")
    crowding = replace(older, shape=pod("", 3).shape)
    roomy = node("a", policy=BEST_EFFORT)
    assert admitted_by_creation(roomy.states, [first, crowding])
    assert admitted_by_creation(view.states, [first, older])
    view = holding(node("a", policy=BEST_EFFORT), pod("x", 3), pod("y", 6))
    assert fit(bind(view, first, fit(view, first)), older).fits
    assert admitted_by_creation(view.states, [replace(first, constraints=Constraints()), older])
    assert not admitted_by_creation(view.states, [first, older])


@pytest.mark.parametrize("value", ["Required", "true", True, "", "preferred"])
def test_another_value_is_bad_input_or_keeps_a_live_pod_waiting(value):
    document = files.pod(metadata={"annotations": {ALIGNMENT: value}})
    with pytest.raises(InputError, match=f"{ALIGNMENT}: .* is not one of required"):
        parse_pod(document)
    found = fit(node("a"), parse_pod(document, live=True))
    assert found.reason == "InvalidPod" and ALIGNMENT in found.message


@pytest.mark.parametrize("value", ["none", "off", "false", False])
def test_the_demand_can_be_turned_off(value):
    document = files.pod(metadata={"annotations": {ALIGNMENT: value}})
    assert parse_pod(document).constraints == Constraints()


def test_a_best_effort_node_can_be_asked_for_alignment(run):
    def explain(annotations, gpus):
        one = files.pod("strict", 2, gpus, metadata={"annotations": annotations})
        report = files.nrt(gpus=((4, 2), (4, 1)), policy="best-effort")
        return run("explain", "-o", "json", pod=[one], cluster=[files.node(gpus=8), report])

    by_policy = explain({"numawise.io/topology-policy": "single-numa-node"}, 1)
    assert by_policy.exit_code == 1 and f"use {ALIGNMENT}: required" in by_policy.stdout
    fitting, spread = (explain(ANNOTATED["annotations"], gpus) for gpus in (1, 3))
    assert fitting.exit_code == 0 and "aligned on NUMA 0" in fitting.stdout
    assert spread.exit_code == 1 and "NotAligned" in spread.stdout


def test_defrag_moves_a_pod_only_for_one_that_requires_alignment(run):
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": "r", "controller": True}]}
    cluster = [files.node(name) for name in "ab"]
    cluster += [files.nrt(name, (2, 3), policy="best-effort") for name in "ab"]
    cluster += [
        files.pod(f"{n}{i}", c, on=n, metadata=owned) for n in "ab" for i, c in enumerate((5, 3, 2))
    ]

    def moves(metadata):
        waiting = files.pod("waits", 4, metadata=metadata)
        return json.loads(run("defrag", "-o", "json", pod=[waiting], cluster=cluster).stdout)[
            "moves"
        ]

    assert (len(moves(None)), len(moves(ANNOTATED))) == (0, 1)


def test_a_snapshot_keeps_the_demand(run):
    result = run("snapshot", "--anonymise", cluster=[files.node(), files.pod(metadata=ANNOTATED)])
    assert f'"{ALIGNMENT}":"required"' in result.stdout


def test_admit_says_that_the_demand_is_not_met(run):
    pods = [
        files.pod("whole", 2, metadata=ANNOTATED),
        files.pod("part", "2500m", metadata=ANNOTATED),
    ]
    result = run("admit", "-o", "json", "--state", ROOT / "examples/gpu-7.tar.gz", pods=pods)
    whole, part = json.loads(result.stdout)["pods"]
    assert (result.exit_code, whole["message"]) == (0, "")
    assert f"{ALIGNMENT}: required is not met" in part["message"]
