"""What pods and group objects say of gangs."""

import json

import pytest

from numawise.cluster.gangs import Quorum, cluster_gangs
from numawise.formats.objects.groups import groups_in
from numawise.formats.objects.items import Item
from numawise.formats.objects.kinds import GROUP_KINDS
from numawise.formats.objects.pods import marker_of, parse_pod
from numawise.model.gang import Affiliation, Marker
from tests.cluster_files import cluster, node, pod

OURS, SIZE = "numawise.io/gang", "numawise.io/gang-size"
KUEUE, LWS = "kueue.x-k8s.io/pod-group", "leaderworkerset.sigs.k8s.io"


def marked(name="p", labels=None, notes=None, **spec):
    return pod(name, metadata={"labels": labels, "annotations": notes}, **spec)


def declared(api_version, kind, name="g", **spec):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


EXPLICIT = {
    Marker.OURS: ({"labels": {OURS: "g"}, "notes": {SIZE: "2"}}, None),
    Marker.KUBERNETES: (
        {"schedulingGroup": {"podGroupName": "g"}},
        declared(
            "scheduling.k8s.io/v1alpha2", "PodGroup", schedulingPolicy={"gang": {"minCount": 2}}
        ),
    ),
    Marker.KUBERNETES_WORKLOAD: (
        {"workloadRef": {"name": "g", "podGroup": "w", "podGroupReplicaKey": "k"}},
        declared(
            "scheduling.k8s.io/v1alpha1",
            "Workload",
            podGroups=[{"name": "w", "policy": {"gang": {"minCount": 2}}}, {"name": "bad"}],
        ),
    ),
    Marker.COSCHEDULING: (
        {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
        declared("scheduling.x-k8s.io/v1alpha1", "PodGroup", minMember=2),
    ),
    Marker.VOLCANO: (
        {"notes": {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": "w"}},
        declared("scheduling.volcano.sh/v1beta1", "PodGroup", minMember=2, minTaskMember={"w": 1}),
    ),
    Marker.KAI: (
        {"notes": {"pod-group-name": "g"}, "labels": {"kai.scheduler/subgroup-name": "w"}},
        declared(
            "scheduling.run.ai/v2alpha2", "PodGroup", subGroups=[{"name": "w", "minMember": 2}]
        ),
    ),
    Marker.KUEUE: (
        {"labels": {f"{KUEUE}-name": "g"}, "notes": {f"{KUEUE}-total-count": "3"}},
        declared("kueue.x-k8s.io/v1beta1", "Workload", podSets=[{"count": 3, "minCount": 2}]),
    ),
}


def every_explicit_gang():
    """Return three pods for each marker, and the objects that say that two are needed."""
    pods = [
        marked(f"{marker.name.lower()}-{n}", **how)
        for marker, (how, _) in EXPLICIT.items()
        for n in range(3)
    ]
    return [*pods, *(group for _, group in EXPLICIT.values() if group)]


def test_groups_of_the_same_kind_and_name_in_other_api_groups_are_told_apart():
    gangs = cluster_gangs(cluster(node(), *every_explicit_gang()))
    found = {key[0]: (gang.needed.count, len(gang.waiting)) for key, gang in gangs.items()}
    assert found == dict.fromkeys(EXPLICIT, (2, 3))
    assert not any(gang.fault for gang in gangs.values())


@pytest.mark.parametrize("marker", EXPLICIT)
def test_a_listed_object_needs_no_kind(marker):
    how, group = EXPLICIT[marker]
    assert marker_of(Item("Pod", json.dumps(marked(**how)).encode())) is marker
    for kind in GROUP_KINDS[marker]:
        raw = json.dumps({key: group[key] for key in ("metadata", "spec")}).encode()
        assert groups_in(kind.decode(Item(kind.kind, raw, live=True)))[0].minimum == 2


@pytest.mark.parametrize("size", [None, 0, "-1", "four", "9" * 5000, 1.5, True, "²", [2], {}, ""])
def test_a_bad_size_holds_only_its_own_pods(size):
    bad = marked("bad", {OURS: "g"}, {SIZE: size}, on="a")
    found = cluster(node(), bad, marked("good", {OURS: "h"}, {SIZE: 1}))
    assert parse_pod(bad).shape == found.pods[0].shape == found.pods[1].shape
    assert not found.pods[0].constraints.invalid
    first, second = cluster_gangs(found).values()
    assert f"the annotation {SIZE}" in first.fault and not second.fault


def test_a_size_without_a_label_joins_no_other_gang():
    found = cluster(marked("g", notes={SIZE: "2"}), marked("p", {OURS: "g"}, {SIZE: "1"}))
    faults = [gang.fault for gang in cluster_gangs(found).values()]
    assert faults == [f"pod g: the label {OURS} is missing", ""]


@pytest.mark.parametrize("value", [{}, [], "g", {"name": "g"}, {"podGroupName": ["g"]}])
@pytest.mark.parametrize("field", ["workloadRef", "schedulingGroup"])
def test_a_bad_reference_is_recorded(field, value):
    assert parse_pod(marked(**{field: value})).gang.invalid.startswith(f"spec.{field}.")


def test_an_unquoted_zero_names_a_gang():
    for how in ({"notes": {"pod-group-name": 0}}, {"labels": {"ray.io/cluster": 0}}):
        assert parse_pod(marked(**how)).gang.name == "0"


def test_ours_wins_then_an_explicit_marker():
    labels = {"ray.io/cluster": "r", "scheduling.x-k8s.io/pod-group": "c"}
    assert parse_pod(marked(labels=labels)).gang == Affiliation(Marker.COSCHEDULING, "c")
    both = marked(labels=labels | {OURS: "g"}, notes={SIZE: 4})
    assert parse_pod(both).gang == Affiliation(Marker.OURS, "g", 4)


@pytest.mark.parametrize("mark", ["serving", "fast-admission"])
def test_kueue_s_group_of_a_stateful_set_is_no_gang(mark):
    notes = {f"{KUEUE}-total-count": "3", f"{KUEUE}-{mark}": "true"}
    assert parse_pod(marked(labels={f"{KUEUE}-name": "g"}, notes=notes)).gang is None


def test_a_leader_alone_does_not_wait_for_workers_that_may_wait_for_it():
    def member(index):
        labels = {f"{LWS}/group-key": "k", f"{LWS}/worker-index": str(index)}
        return marked(f"p{index}", labels, {f"{LWS}/size": "2"})

    assert not cluster_gangs(cluster(member(0)))
    [gang] = cluster_gangs(cluster(member(0), member(1))).values()
    assert gang.needed == Quorum(2)


@pytest.mark.parametrize(
    ("marker", "spec", "cause"),
    [
        (Marker.COSCHEDULING, {"minMember": -1}, "spec.minMember: -1 is outside"),
        (Marker.VOLCANO, {"minMember": "many"}, "spec.minMember: expected int"),
        (Marker.KUBERNETES, {"schedulingPolicy": {"gang": {}}}, "minCount: must be at least 1"),
        (Marker.KAI, {"subGroups": [{"name": "a", "parent": "a"}]}, "do not form a tree"),
        (Marker.KAI, {"subGroups": [{"name": ""}]}, "do not form a tree"),
        (Marker.KUEUE, {"podSets": [{"count": 1 << 40}]}, "spec.podSets[0].count"),
    ],
)
def test_a_malformed_group_is_its_pods_fault(marker, spec, cause):
    how, group = EXPLICIT[marker]
    found = cluster(node(), marked(**how), group | {"spec": spec})
    [gang] = cluster_gangs(found).values()
    assert cause in gang.fault and cause in found.warnings[0]


@pytest.mark.parametrize(
    ("marker", "spec", "minimum"),
    [
        (Marker.VOLCANO, {"minMember": 3, "minTaskMember": {"a": 2}}, (3, (("a", 2),))),
        (Marker.VOLCANO, {"minMember": 1, "minTaskMember": {"a": 2}}, (1, ())),
        (Marker.KUBERNETES, {"schedulingPolicy": {"basic": {}}}, (0, ())),
        (
            Marker.KAI,
            {
                "subGroups": [
                    {"name": "head", "minMember": 1},
                    {"name": "any", "minSubGroup": 1},
                    {"name": "a", "parent": "any", "minMember": 4},
                    {"name": "b", "parent": "any", "minMember": 2},
                ]
            },
            (3, (("head", 1),)),
        ),
    ],
)
def test_minimums_by_role(marker, spec, minimum):
    [group] = cluster(EXPLICIT[marker][1] | {"spec": spec}).others
    assert (group.minimum, group.roles) == minimum
