import json
import random

import pytest

from numawise.audit.store import AuditStore
from numawise.formats.objects.audit import add_objects
from numawise.formats.objects.dra.claims import ALLOCATED_FOR
from numawise.formats.objects.items import Item
from tests.audit_files import audit_store, bound, cnr, findings, node, our_reports, pod, volcano
from tests.cluster_files import container, nrt
from tests.command import invoke
from tests.dra_files import (
    GPUS,
    allocated,
    claim,
    claiming,
    device,
    request,
    resource_slice,
    slices,
)
from tests.monitor.test_checker import Rig

FAR, UNKNOWN, TWICE = "FarClaimedDevice", "ClaimLocalityUnknown", "DeviceClaimedTwice"
RIVALS, STRANDED = "RivalSchedulers", "StrandedClaim"


def user(name, make=pod, **options):
    return claiming(make(name, **options), claim=name)


def held(name, *devices, on="a", **result):
    made = allocated(claim(name), on, *devices)
    for one in made["status"]["allocation"]["devices"]["results"]:
        one |= result
    return made


def anywhere(made):
    del made["status"]["allocation"]["nodeSelector"]
    return made


def written_for(made, uid):
    return made | {"metadata": made["metadata"] | {"annotations": {ALLOCATED_FOR: uid}}}


def of(rule, *objects):
    return [one for one in findings(*objects) if one.rule == rule]


def reported(*pods):
    return [node(), *pods, our_reports(*pods)[0]]


def test_a_far_device_is_named_with_both_numa_sets():
    objects = [*reported(user("p"), user("q")), *slices(), held("q", "gpu-0")]
    [found] = of(FAR, *objects, held("p", "gpu-1", "gpu-4"))
    assert (found.severity, found.zone, found.pods) == ("warning", 0, ("default/p",))
    assert found.expected.endswith("default/p on NUMA 0, with the CPUs of container app")
    assert found.seen == "1 of 2 on NUMA 1: gpu.nvidia.com/a/gpu-4"


@pytest.mark.parametrize(
    ("owner", "report"),
    [(user("p"), volcano("3-15", p="1-2")), (user("p", bound), cnr([("p", "2")]))],
)
def test_other_reports_tell_where_they_name_holders(owner, report):
    objects = node(), owner, report, *slices()
    assert len(of(FAR, *objects, held("p", "gpu-4"))) == 1
    assert not of(FAR, *objects, held("p", "gpu-0"))


def test_counts_are_not_guessed_from():
    objects = node(), user("p"), nrt(free=(5, 8)), *slices(), held("p", "gpu-4")
    [found] = findings(*objects)
    assert (found.rule, found.severity, found.remedy) == (UNKNOWN, "info", "run the agent here")


@pytest.mark.parametrize(
    "objects",
    [
        reported(user("p", cpu="500m")),
        reported(user("p", phase="Pending")),
        [node(), user("p"), our_reports()[0]],
        [node(), user("p"), our_reports(user("p", uid="namesake"))[0]],
    ],
    ids=["shared pool", "starting", "not reported yet", "replaced"],
)
def test_no_alarm_without_known_cpus(objects):
    assert not of(FAR, *objects, *slices(), held("p", "gpu-4"))


@pytest.mark.parametrize("extended", [False, True])
def test_each_container_is_held_to_its_own_request(extended):
    owner = pod("p", containers=[container(6, name="x"), container(6, name="y")])
    if extended:
        mappings = [{"containerName": name, "requestName": name} for name in "xy"]
        status = {"resourceClaimName": "p", "requestMappings": mappings}
        owner["status"]["extendedResourceClaimStatus"] = status
    else:
        owner["spec"]["resourceClaims"] = [{"name": "c", "resourceClaimName": "p"}]
        for one in owner["spec"]["containers"]:
            one["resources"]["claims"] = [{"name": "c", "request": one["name"]}]

    def far(*devices):
        made = allocated(claim("p", request("x"), request("y")), "a", *devices)
        made["status"]["allocation"]["devices"]["results"][1]["request"] = "y"
        return [one.expected[-1] for one in of(FAR, *reported(owner), *slices(), made)]

    assert far("gpu-0", "gpu-4") == []
    assert far("gpu-0", "gpu-1") == ["y"]
    assert far("gpu-4", "gpu-1") == ["x", "y"]


def test_an_unknown_device_is_only_info():
    objects = *reported(user("p")), held("p", "gpu-0")
    [found] = findings(*objects, resource_slice("a", GPUS, [device("gpu-0")]))
    assert (found.rule, found.severity) == (UNKNOWN, "info")
    assert "publish resource.kubernetes.io/numaNode" in found.remedy
    [found] = findings(*objects)
    assert "no complete pool" in found.seen


def test_a_device_held_twice_needs_only_the_claims():
    both = held("p", "gpu-4"), held("q", "gpu-4", "gpu-5")
    [found] = of(TWICE, user("p"), user("q", schedulerName="numawise"), *both, *slices())
    assert (found.severity, found.node, found.zone) == ("error", "a", 1)
    assert found.seen == (
        "2 claims hold it: default/p (pod default/p, scheduler default-scheduler)"
        " and default/q (pod default/q, scheduler numawise)"
    )
    result = invoke("audit", "-", stdin=json.dumps(both))
    assert result.exit_code == 1
    assert f"error: {TWICE} on a" in result.stdout
    assert "Only claims were audited" in result.stdout


@pytest.mark.parametrize("result", [{"adminAccess": True}, {"shareID": "x"}])
def test_admin_access_and_shares_hold_nothing(result):
    assert not of(TWICE, held("p", "gpu-0"), held("q", "gpu-0", **result))


def test_a_device_of_no_one_node_is_reported_once():
    both = anywhere(held("p", "gpu-0")), anywhere(held("q", "gpu-0"))
    assert [one.node for one in of(TWICE, *both)] == [""]
    assert [one.node for one in of(TWICE, *both, *slices())] == ["a"]
    assert [one.node for one in of(TWICE, both[0], held("r", "gpu-0"))] == ["a"]
    assert Rig(*both).wait(30) == {""}


def test_rival_schedulers():
    ours = user("p", schedulerName="numawise")
    [found] = of(RIVALS, ours, user("q"), user("r", schedulerName="default-scheduler"), pod("s"))
    assert found.seen == "3 DRA pods: 2 of default-scheduler, 1 of numawise"
    for other in pod("q"), user("q", on="b"), user("q", on=None), user("q", phase="Failed"):
        assert not of(RIVALS, ours, other)
    owner = {"kind": "DaemonSet", "name": "d", "controller": True}
    daemon = user("q", metadata={"ownerReferences": [owner]})
    assert not of(RIVALS, ours, daemon, held("q", "gpu-0", adminAccess=True))
    assert of(RIVALS, ours, daemon, held("q", "gpu-0"))


def test_a_stranded_claim():
    made = written_for(held("p", "gpu-0"), "u-p")
    for other in pod("x"), user("p", phase="Succeeded"), user("p", uid="namesake"):
        [found] = of(STRANDED, other, made)
        assert "kubectl patch resourceclaim -n default p " in found.remedy
    assert not of(STRANDED, user("p", on=None), made)
    assert not of(STRANDED, made), "no Pods are given"
    assert not of(STRANDED, pod("x"), held("p", "gpu-0"))
    reserved = allocated(claim("p"), "a", "gpu-0", pods=[pod("x")])
    assert not of(STRANDED, pod("x"), written_for(reserved, "u-p"))


def test_a_cpu_driver_conflicts_and_can_be_silenced():
    cpus = resource_slice("a", "dra.cpu", [device("numa-0", 0), device("numa-1", 1)])
    [found] = of("CpuDriverConflict", node(), cpus)
    assert found.seen.startswith("dra.cpu publishes 2 CPU devices")
    assert not of("CpuDriverConflict", node(silence="CpuDriverConflict"), cpus)


def test_what_is_not_read_is_said_only_if_a_pod_has_claims():
    def said(*objects):
        store = AuditStore()
        warnings = add_objects(store, [Item(one["kind"], one) for one in objects])
        return [text for text in (*warnings, *store.gaps()) if "ResourceClaim" in text]

    forbidden = {"kind": "UnreadKind", "metadata": {"name": "ResourceClaim"}}
    assert said(forbidden, pod("p")) == []
    assert len(said(forbidden, user("p"))) == 2
    [warning] = said(claim("p") | {"status": {"allocation": 7}})
    assert warning.startswith("a ResourceClaim is ignored: default/p: ")


def test_the_monitor_waits_out_the_grace_and_checks_only_the_nodes_touched():
    rig = Rig(*reported(user("p")), node("b"), *slices(), *slices("b"))
    assert rig.put(held("p", "gpu-4")) == {"a"}
    rig.wait(29)
    assert rig.events == []
    rig.wait(1)
    assert rig.events == [("a", FAR)]
    assert rig.put(held("p", "gpu-4"), gone=True) == {"a"}
    assert rig.value("cnr_report_anomaly", node_name="a", reason=FAR) == 0


def test_changes_one_at_a_time_give_what_a_fresh_audit_does():
    chance, nodes = random.Random(1), [node(), node("b"), our_reports(user("p"), user("q"))[0]]
    rig, present, seen, rules = Rig(*nodes), {}, {}, set()
    wanted = {FAR, UNKNOWN, TWICE, RIVALS, STRANDED}

    def any_object():
        name, on = chance.choice("pqr"), chance.choice("ab")
        made = held(name, chance.choice(["gpu-0", "gpu-4"]), on=on)
        owner = user(name, on=chance.choice([on, None]), schedulerName=chance.choice("xy"))
        claims = written_for(made, f"u-{name}"), anywhere(held(name, "gpu-4")), claim(name)
        return chance.choice([*claims, owner, owner, slices(on)[0]])

    for _ in range(250):
        one, gone = any_object(), chance.random() < 0.25
        present[one["kind"], one["metadata"]["name"]] = None if gone else one
        for name in rig.put(one, gone=gone):
            seen[name] = rig.store.findings(rig.store.node_data(name))[0]
        fresh = audit_store(*nodes, *filter(None, present.values()))
        fresh.has_pods = True
        expected = {one for one in fresh.audit().findings if one.rule in wanted}
        assert {one for own in seen.values() for one in own if one.rule in wanted} == expected
        rules |= {one.rule for one in expected}
    assert rules == wanted


@pytest.mark.parametrize("managed", [False, True])
def test_only_a_node_that_is_not_managed_is_told_to_be(managed):
    report = our_reports(own := user("p"), managed=managed)[0]
    [found] = of(FAR, node(), own, report, *slices(), held("p", "gpu-4"))
    assert ("manage the node" in found.remedy) is not managed
