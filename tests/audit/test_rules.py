"""Each rule finds a planted fault, and leaves a near miss alone."""

from random import Random

import pytest

from numawise.cluster.fingerprint import pods_fingerprint
from numawise.formats.objects.pods import parse_pod
from tests.audit_files import (
    audit_store,
    bound,
    cnr,
    findings,
    node,
    our_reports,
    pod,
    raised,
    volcano,
    zones,
)
from tests.cluster_files import GPU, container, nrt, numatopology, view

ENDING = {"deletionTimestamp": "2025-01-01T00:00:00Z"}
MIXED = pod("mixed", containers=[container(2, name="a"), container("500m", name="b")])
WITH_INIT = pod("p", 2, initContainers=[container(4, name="init")])


def the_finding(*objects):
    [one] = findings(*objects)
    return one


def listed(topology, number=0):
    return topology["status"]["pods"][number]["containers"][-1]


@pytest.mark.parametrize(
    "settings", [{}, {"memory_gib": 1}, {"scope": "pod"}, {"policy": "none"}, {"managed": True}]
)
def test_our_own_reports_are_healthy_together_and_alone(settings):
    sidecar = container(1, name="side") | {"restartPolicy": "Always"}
    pods = [MIXED, WITH_INIT, pod("gpu", 1, gpus=1, initContainers=[sidecar]), pod("small", "500m")]
    if settings.get("managed"):
        pods.append(bound("db", containers=[container(2), container("100m", name="proxy")]))
    for seed in range(3):
        Random(seed).shuffle(pods)
        reports = our_reports(*pods, **settings)
        for chosen in (reports, *([one] for one in reports)):
            assert raised(node(gpus=2), *pods, *chosen) == []
            assert raised(*chosen) == []


def test_an_exclusive_pod_shares_its_zone():
    own, other, report = bound("own", exclusive=True), bound("b"), cnr([("own", 2), ("b", 2)])
    one = the_finding(node(), own, other, report)
    assert (one.rule, one.zone) == ("NumaExclusiveAnomaly", 0)
    assert one.pods == ("default/b", "default/own")
    assert raised(node(), own, other, volcano("0,5-15", own="1-2", b="3-4")) == [one.rule]
    assert raised(node(), own, other, our_reports(own, other)[0]) == [one.rule]

    assert raised(node(), own, other, cnr([("own", 2)], [("b", 2)])) == []
    for neighbour in (pod("b"), bound("b", level="reclaimed_cores")):
        assert raised(node(), own, neighbour, report) == []
    assert raised(node(), bound("own"), other, report) == []


def test_only_unfinished_pods_count_and_are_matched_by_uid():
    own, report = bound("own", exclusive=True), cnr([("own", 6), ("b", 6)])
    assert raised(node(), own, bound("b", phase="Succeeded"), report) == ["OrphanedAllocation"]
    one = the_finding(node(), own, bound("b", uid="new", phase="Pending"), report)
    assert (one.rule, one.pods) == ("OrphanedAllocation", ("default/b",))
    assert "new" in one.seen


@pytest.mark.parametrize(
    ("cpus", "allocatable", "wrong"),
    [
        (("15750m", "15750m"), "31500m", False),
        (("15", "16"), "31500m", False),
        (("16", "16"), "31500m", True),
        (("15750m", "15500m"), "31500m", True),
        (("15900m", "16"), "31", True),
    ],
)
def test_allocatable_cpu_is_added_exactly(cpus, allocatable, wrong):
    assert raised(node(cpu=allocatable), cnr(cpus=cpus)) == ["AllocatableSumAnomaly"] * wrong
    assert raised(cnr(cpus=cpus)) == []


def test_allocatable_sums_of_every_kind():
    for report in (nrt(), numatopology(), our_reports()[0]):
        assert raised(node(cpu="15500m"), report) == []
        assert raised(node(cpu="14"), report) == ["AllocatableSumAnomaly"]
    assert raised(node(cpu="14"), nrt(cpuManagerPolicy="none")) == []
    report = cnr()
    zones(report)[0]["resources"]["allocatable"]["memory"] = str((32 << 30) + 1)
    assert "68719476737" in the_finding(node(), report).seen


def test_fractions_overfill_a_zone():
    pods, held = [bound(name, "900m") for name in "xyz"], [(name, "900m") for name in "xyz"]
    one = the_finding(node(), *pods, cnr(held, cpus=("2", "13")))
    assert (one.rule, one.zone, len(one.pods)) == ("PodAllocationSumAnomaly", 0, 3)
    assert "2700m" in one.seen
    assert raised(node(), *pods, cnr(held, cpus=("2700m", "12300m"))) == []
    assert raised(node(), *[pod(n, "900m") for n in "xyz"], cnr(held, cpus=("2", "13"))) == []


def test_memory_overfills_a_zone_of_ours():
    topology = our_reports(pod("p"), memory_gib=1)[0]
    listed(topology)["memory"][0]["size"] = "31Gi"
    assert raised(topology) == []
    listed(topology)["memory"][0]["size"] = "32Gi"
    assert raised(topology) == ["PodAllocationSumAnomaly"]


def test_a_cpu_with_two_owners():
    one = the_finding(node(), pod("x"), pod("y"), volcano("0,4-15", x="1-2", y="2-3"))
    assert (one.rule, one.zone, one.expected) == ("DoubleOwnership", 0, "one owner for CPU 2")
    assert one.pods == ("default/x", "default/y")
    assert "shared pool" in the_finding(node(), pod("x"), volcano("0,2-15", x="1-2")).seen
    assert raised(node(), pod("x"), pod("y"), volcano("0,5-15", x="1-2", y="3-4")) == []

    report = volcano("0,3-15", p={"first": "1-2", "app": "1-2"})
    first = container(2, name="first")
    assert raised(node(), pod("p", initContainers=[first]), report) == []
    assert one.rule in raised(node(), pod("p", containers=[first, container(2)]), report)


def test_a_device_with_two_owners():
    topology = our_reports(pod("x", 7, gpus=1), pod("y", 1, gpus=1))[0]
    assert raised(topology) == []
    listed(topology, 1)["devices"] = listed(topology)["devices"]
    assert f"one owner for {GPU} d0" in [one.expected for one in findings(topology)]

    def with_gpu(share):
        report = cnr()
        users = [{"consumer": f"default/{n}/u-{n}", "requests": {GPU: share}} for n in "xy"]
        gpu = {"type": "GPU", "name": "g0", "resources": {"allocatable": {GPU: "1"}}}
        zones(report)[0]["children"] = [gpu | {"allocations": users}]
        return report

    assert "DoubleOwnership" in raised(with_gpu("1"))
    assert raised(with_gpu("500m")) == []


def test_a_reserved_cpu_is_handed_out():
    topology = our_reports(pod("p"))[0]
    listed(topology)["cpus"] = topology["status"]["takenCPUs"] = "0-1"
    one = the_finding(topology)
    assert (one.rule, one.zone, one.pods) == ("ReservedCpuAllocated", 0, ("default/p",))
    assert raised(volcano("", p="0-15")) == [one.rule]
    assert raised(volcano("5", p="0-4,6-15")) == []


def test_allocations_whose_pods_are_gone():
    other, held = pod("other", "500m"), volcano("0,3-15", p="1-2")
    for report in (cnr([("p", 2)]), held, numatopology(free="0,3-15"), nrt(free=(5, 8))):
        one = the_finding(node(), other, report)
        assert (one.rule, one.zone) == ("OrphanedAllocation", 0)
        assert the_finding(node(), pod("p", phase="Failed"), report).pods == ("default/p",)
        assert raised(node(), pod("p", metadata=ENDING), report) == []
        assert raised(node(), report) == []
    assert "CPU 3-4" in the_finding(node(), pod("p"), volcano("0,5-15", p="1-2")).seen


def test_a_static_pod_is_no_orphan():
    report = cnr()
    consumer = "default/etcd-a/" + "f" * 32
    zones(report)[0]["allocations"] = [{"consumer": consumer, "requests": {"cpu": "2"}}]
    mirror = pod("etcd-a", metadata={"annotations": {"kubernetes.io/config.mirror": "f" * 32}})
    assert raised(node(), mirror, report) == raised(node(), pod("other"), report) == []


def test_a_report_that_omits_a_mixed_pods_cpus_is_found():
    for report in (nrt(free=(7, 8)), numatopology()):
        one = the_finding(node(), MIXED, pod("small", "500m"), report)
        assert (one.rule, one.node, one.zone) == ("PodMissingFromReport", "a", 0)
        assert one.pods == ("default/mixed",)
        assert "2 CPUs missing" in one.seen
    assert findings(node(), MIXED, nrt(free=(5, 8))) == []
    assert findings(node(), MIXED, nrt(free=(7, 6))) == []


def test_pods_that_a_listing_lacks():
    for report in (cnr(), volcano("0,3-15", q="1-2"), *our_reports(bound("q"))[::2]):
        listed_pod = [] if report == cnr() else [bound("q")]
        one = the_finding(node(), *listed_pod, bound("p"), report)
        assert (one.rule, one.pods) == ("PodMissingFromReport", ("default/p",))
        for spared in (bound("p", phase="Pending"), pod("p", metadata=ENDING), pod("p", "500m")):
            assert raised(node(), *listed_pod, spared, report) == []
    assert raised(node(), pod("p"), cnr()) == []
    assert "1 CPU missing" in the_finding(node(), pod("p", 3), volcano("0,3-15", p="1-2")).seen


def test_devices_without_affinity_are_in_no_zone():
    objects = pod("p", "500m", gpus=1), nrt(gpus=((1, 1), (1, 1)))
    assert raised(node(gpus=2), *objects) == ["PodMissingFromReport"]
    assert raised(node(gpus=3), *objects) == []


def test_a_stale_fingerprint():
    def report(*pods, method="all"):
        digest = pods_fingerprint(map(parse_pod, pods))
        return nrt(
            free=(5, 8),
            nodeTopologyPodsFingerprint=digest,
            nodeTopologyPodsFingerprintMethod=method,
        )

    big, small = pod("big"), pod("small", "500m")
    assert raised(node(), big, small, report(big)) == ["StaleFingerprint"]
    assert raised(node(), big, report(big, small)) == ["StaleFingerprint"]
    assert raised(node(), big, small, report(big, small)) == []
    assert raised(node(), big, small, report(big, method="with-exclusive-resources")) == []
    assert raised(node(), big, pod("small", phase="Pending"), report(big)) == []
    assert raised(node(), report(big)) == []


def test_a_report_whose_writer_is_down():
    store = audit_store(node(), *our_reports())
    store.live_agents = {"a"}
    assert store.audit()[0] == []
    store.put_liveness("a", False)
    assert [one.rule for one in store.audit()[0]] == ["StaleReport", "UnknownNode"]
    report = cnr()
    for status, rules in (("Unknown", ["StaleReport"]), ("True", [])):
        report["status"]["conditions"] = [{"type": "AgentReady", "status": status}]
        assert raised(node(), report) == rules
    assert the_finding(node("b"), cnr(name="b"), cnr()).severity == "info"


def test_two_reports_disagree():
    topology = our_reports(MIXED)[0]
    found = findings(node(), MIXED, topology, nrt(free=(7, 6)))
    assert [(one.rule, one.zone) for one in found] == [("ReportsDisagree", n) for n in (0, 1)]
    assert raised(node(), MIXED, topology, nrt(free=(5, 8)), cnr()) == []
    assert "restricted" in the_finding(cnr(), nrt(policy="restricted")).seen
    assert "NUMA 1" in the_finding(topology, cnr(one=[("mixed", 2)])).seen
    # podresources does not show the 2 CPUs that the init container keeps.
    assert raised(node(), WITH_INIT, our_reports(WITH_INIT)[0], nrt(free=(5, 8))) == []


@pytest.mark.parametrize(
    ("policy", "severity"), [("single-numa-node", "warning"), ("none", "info")]
)
def test_cpus_and_a_device_apart(policy, severity):
    topology = our_reports(pod("p", gpus=1), policy=policy)[0]
    listed(topology)["devices"] = [{"resource": GPU, "numa": "0", "ids": ["d0"]}]
    assert findings(topology) == []
    listed(topology)["devices"] = [{"resource": GPU, "numa": "1", "ids": ["d1"]}]
    one = the_finding(topology)
    assert (one.rule, one.severity) == ("MisalignedPod", severity)
    assert f"cpu on NUMA 0, {GPU} on NUMA 1" in one.seen


def test_cpus_and_memory_apart_in_katalyst():
    report = cnr([("p", 2)], [("p", 0)])
    assert findings(node(), bound("p"), report) == []
    zones(report)[1]["allocations"][0]["requests"] = {"memory": "1Gi"}
    assert raised(node(), bound("p"), report) == ["MisalignedPod"]


def test_cpus_stranded_by_an_init_container():
    held = volcano("0,5-15", p={"init": "1-4", "app": "1-2"})
    for report in (our_reports(WITH_INIT)[0], held, nrt(free=(5, 8)), nrt(free=(3, 8))):
        one = the_finding(node(), WITH_INIT, report)
        assert (one.rule, one.severity, one.pods) == ("StrandedInitCpus", "info", ("default/p",))
        assert "2 CPUs" in one.seen
    reusing = pod("p", 4, initContainers=[container(2, name="init")])
    assert findings(node(), reusing, *our_reports(reusing)) == []


def test_a_node_unlike_its_pool():
    def fleet(*pools):
        nodes = [
            node(n, labels={"karpenter.sh/nodepool": p}) for n, p in zip("abc", pools, strict=True)
        ]
        return *nodes, nrt("a", policy="restricted"), nrt("b"), nrt("c")

    one = the_finding(*fleet("x", "x", "x"))
    assert (one.rule, one.node) == ("PoolSettingsDiffer", "a")
    assert one.seen == "topologyManagerPolicy: restricted"
    assert findings(*fleet("y", "x", "x")) == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda r: r.pop("status"), "status"),
        (lambda r: r.update(status={}), "no NUMA zone"),
        (lambda r: zones(r)[0].pop("resources"), "allocatable is missing"),
        (lambda r: zones(r)[0]["resources"]["allocatable"].update(cpu="lots"), "'lots'"),
        (lambda r: zones(r)[0]["allocations"][0].pop("requests"), "no requests"),
        (lambda r: zones(r)[0]["allocations"][0].update(consumer="p"), "namespace/name/uid"),
        (lambda r: zones(r)[1].update(name="0"), "twice"),
    ],
)
def test_a_half_filled_report_is_one_finding_about_its_node(spoil, cause):
    spoil(report := cnr([("p", 2)]))
    found = findings(node(), bound("p"), report, node("b", cpu="3"), cnr(name="b"))
    is_ignored = not view(node(), report).states
    assert [(f.node, f.rule) for f in found] == [
        ("a", "MalformedReport"),
        *[("a", "UnknownNode")] * is_ignored,
        ("b", "AllocatableSumAnomaly"),
    ]
    assert cause in found[0].seen


def test_other_malformed_objects():
    for report in (nrt(free=(9, 8)), numatopology(free="x"), our_reports()[0] | {"spec": 1}):
        assert raised(node(), pod("p"), report) == ["MalformedReport"]
    for report, more in ((cnr([("p", 2)]), []), (nrt(free=(5, 8)), ["UnknownNode"])):
        one, *rest = findings(node(), pod("p", "many"), report)
        assert [other.rule for other in rest] == more
        assert (one.rule, one.node, one.pods) == ("MalformedObject", "a", ("default/p",))
    assert raised(node(cpu="many"), cnr()) == ["MalformedObject"]
    headroom_only = cnr() | {"status": {"resources": {"allocatable": {"example.com/x": "1"}}}}
    assert the_finding(node(), bound("p"), headroom_only).rule == "UnknownNode"
