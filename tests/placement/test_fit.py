import pytest

from numawise.formats.objects.pods import parse_pod
from numawise.placement.fit import bind, fit
from tests.cluster_files import GPU, container, fit_of, node, nrt, pod, view

TAINT = {"key": "gpu", "value": "yes", "effect": "NoSchedule"}


def requiring(*terms):
    required = {"nodeSelectorTerms": list(terms)}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    }


def term(key, operator, *values, field="matchExpressions"):
    return {field: [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("node_spec", "pod_spec", "reason"),
    [
        ({"unschedulable": True}, {}, "Cordoned"),
        ({"unschedulable": True}, {"tolerations": [{"operator": "Exists"}]}, None),
        ({"taints": [TAINT]}, {}, "UntoleratedTaint"),
        ({"taints": [TAINT]}, {"tolerations": [TAINT]}, None),
        ({"taints": [TAINT]}, {"tolerations": [TAINT | {"value": "no"}]}, "UntoleratedTaint"),
        (
            {"taints": [TAINT | {"effect": "NoExecute"}]},
            {"tolerations": [TAINT]},
            "UntoleratedTaint",
        ),
        ({"taints": [TAINT | {"effect": "PreferNoSchedule"}]}, {}, None),
        ({}, {"nodeSelector": {"rack": "7"}}, None),
        ({}, {"nodeSelector": {"rack": "8"}}, "NodeSelector"),
        ({}, requiring(term("rack", "In", "1"), term("rack", "Gt", "6")), None),
        ({}, requiring(term("rack", "Lt", "7"), term("rack", "DoesNotExist")), "NodeAffinity"),
        ({}, requiring(term("zone", "NotIn", "x")), None),
        ({}, requiring(term("zone", "Gt", "1"), {}), "NodeAffinity"),
        ({}, requiring(term("metadata.name", "In", "a", field="matchFields")), None),
    ],
)
def test_constraints_decide_whether_a_node_is_eligible(node_spec, pod_spec, reason):
    assert fit_of(pod(**pod_spec), node(labels={"rack": "7"}, **node_spec), nrt()).reason == reason


def test_an_unknown_node_takes_only_pods_that_need_no_alignment():
    assert fit_of(pod(cpu=2), node()).reason == "UnknownTopology"
    assert fit_of(pod(cpu="500m", gpus=1), node(gpus=1)).reason == "UnknownTopology"
    assert fit_of(pod(cpu="2500m"), node()).fits
    assert fit_of(pod(cpu="2500m"), node(), pod("x", 13, on="a")).reason == "OutOfcpu"


def test_a_device_that_the_node_lacks_is_never_ignored():
    found = fit_of(pod(gpus=1), node(), nrt())
    assert (found.reason, found.permanent) == (f"OutOf{GPU}", True)


@pytest.mark.parametrize(
    ("wanted", "report", "fits"),
    [
        ("restricted", nrt(policy="restricted"), True),
        ("restricted", nrt(), False),
        ("restricted", nrt(policy="restricted", cpuManagerPolicy="none"), False),
        ("none", nrt(), True),
    ],
)
def test_volcano_annotation_selects_nodes_for_guaranteed_pods(wanted, report, fits):
    metadata = {"annotations": {"volcano.sh/numa-topology-policy": wanted}}
    found = fit_of(pod(metadata=metadata), node(), report)
    assert found.reason == (None if fits else "TopologyPolicyMismatch")
    assert fit_of(pod(metadata=metadata, containers=[{"name": "app"}]), node(), report).fits


def test_dra_claims_leave_alignment_unknown():
    found = fit_of(pod(resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]), node(), nrt())
    assert (found.fits, found.aligned) == (True, None)


def test_after_a_random_pick_of_devices_every_state_must_admit():
    before = view(node(gpus=4), nrt(gpus=[(2, 2), (2, 2)], policy="restricted"))
    first = parse_pod(pod("first", containers=[container("500m", gpus=3)]))
    after = bind(before, first, fit(before, first))
    assert not after.states.is_certain
    # The last GPU is on either side, and 8 CPUs are free only on NUMA node 1.
    found = fit(after, parse_pod(pod(cpu=8, gpus=1)))
    assert (found.reason, found.permanent) == ("TopologyAffinityError", False)
    assert "not certain" in found.message
    assert fit(after, parse_pod(pod(cpu=7, gpus=1))).fits
