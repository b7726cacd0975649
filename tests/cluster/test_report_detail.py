"""The quirks and the detail of other projects' reports, one case at a time."""

import json
from functools import partial

import pytest

from numawise.cluster.view import without
from numawise.formats.objects.pods import parse_pod
from numawise.model.resources import Resources
from numawise.placement.fit import fit
from tests import exporters
from tests.audit_files import findings
from tests.builders import GIB, make_devices, make_machine, make_node, running
from tests.cluster_files import cluster, fit_of, free_cpus, node, numatopology, view
from tests.command import invoke
from tests.exporters import GPU, koordlet, nfd, node_of, rte
from tests.kube.fake_api import in_loop, until
from tests.scheduler.rig import scheduling

by_name = partial(exporters.volcano, podresources=True)
by_uid = partial(exporters.volcano, podresources=False)
ONE_BY_COUNT = {"reserved": "", "kube_reserved": Resources({"cpu": 1000})}


def pod(name="new", cpu=4, gib=1, gpus=0, init=0, labels=None):
    def container(name, cpu, gpus):
        limits = {"cpu": cpu, "memory": f"{gib}Gi"} | ({GPU: gpus} if gpus else {})
        return {"name": name, "resources": {"limits": limits}}

    spec = {"containers": [container("app", cpu, gpus)]}
    spec |= {"initContainers": [container("init", init, 0)]} if init else {}
    metadata = {"name": name, "uid": f"uid-{name}", "labels": labels}
    return {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running"}}


def reported(export, *pods, machine=None, gpus=(), **settings):
    """Return the Node, the report and the Pods, once the kubelet has admitted these pods."""
    empty = make_node(machine, make_devices(*gpus, resource=GPU), **settings)
    state = running(empty, *map(parse_pod, pods))
    bound = [one | {"spec": one["spec"] | {"nodeName": "a"}} for one in pods]
    return [node_of(state), export(state, bound), *bound]


def annotated(objects, **annotations):
    for name, text in annotations.items():
        stated = objects[1]["metadata"]["annotations"]
        (key,) = (key for key in stated if key.endswith(name.replace("_", "-")))
        stated[key] = text
    return objects


def rules(objects):
    return {finding.rule for finding in findings(*objects)}


@pytest.mark.parametrize("free", [None, "0-15"])
def test_blank_policies_are_the_kubelets_defaults(free):
    report = numatopology(free=free, policies={"CPUManagerPolicy": "", "TopologyManagerPolicy": ""})
    assert view(node(), report).requested == {}
    assert fit_of(pod(cpu=12), node(), report).fits


def test_pinned_cpus_under_a_blank_policy_show_that_it_is_set_elsewhere():
    found = view(node(), numatopology(free="0,6-7,13-15", policies={}))
    assert free_cpus(found.state) == (2, 3)
    assert fit(found, parse_pod(pod())).reason == "TopologyAffinityError"
    assert any("does not read the settings" in text for text in found.assumed)


def test_cpus_reserved_by_list_may_be_on_any_numa_node():
    objects = reported(by_name, reserved="0,8")
    refusal = fit_of(pod(cpu=8), *objects)
    assert (refusal.reason, refusal.certain) == ("TopologyAffinityError", False)
    assert "the Node reserves 2 of its CPUs" in refusal.message
    assert fit_of(pod(cpu=6), *objects).fits
    assert rules(objects) == {"AllocatableSumAnomaly"}


def test_where_the_place_of_reserved_cpus_decides_nothing_none_is_lost():
    assert fit_of(pod(cpu=14), *reported(by_name, reserved="0,8", policy="best-effort")).fits


def test_a_pod_on_the_cpus_that_a_count_would_reserve_shows_that_there_is_a_list():
    settings = ONE_BY_COUNT | {"reserved": "15"}
    assert not fit_of(pod(cpu=8), *reported(by_name, pod("x", 2), **settings)).fits
    assert fit_of(pod(cpu=8), *reported(by_name, pod("x", 2), **ONE_BY_COUNT)).fits


def test_strictly_reserved_cpus_are_known_from_the_checkpoint():
    objects = reported(by_uid, pod("x", 2), reserved="3,9", options=["strict-cpu-reservation"])
    found = view(*objects)
    assert (str(found.state.setup.reserved_cpus), found.doubts) == ("3,9", ())


def test_without_a_count_of_reserved_cpus_the_node_is_unknown():
    found = view(reported(by_name, reserved="0,8")[1])
    assert (found.states, found.unknown.cause) == (None, "IncompleteReport")


@pytest.mark.parametrize("key", ["gpu", GPU])
def test_volcanos_gpus_are_aligned(key):
    objects = reported(by_name, pod("x", "500m", gpus=1), gpus=(0, 0, 1, 1), **ONE_BY_COUNT)
    listed = objects[1]["spec"]["numares"]
    listed[key] = listed.pop("gpu")
    assert fit_of(pod(gpus=3), *objects).reason == "TopologyAffinityError"
    assert fit_of(pod(gpus=2), *objects).message == "aligned on NUMA 1"
    assert rules(objects) == set()
    assert rules(
        [*objects[:2], pod("y") | {"spec": pod(cpu="1m")["spec"] | {"nodeName": "a"}}]
    ) == {"OrphanedAllocation"}


def test_gpus_that_are_listed_as_free_are_found_by_their_pods_cpus():
    blind = partial(by_name, sees_gpus=False)
    objects = reported(blind, pod("x", 8, gpus=2), gpus=(0, 0, 1, 1), **ONE_BY_COUNT)
    assert {str(gpu.numa) for gpu in view(*objects).state.taken_devices} == {"1"}


@pytest.mark.parametrize(("offered", "most"), [(3, 1), (8, 4), (5, 0)])
def test_the_node_says_how_many_of_the_gpus_on_the_bus_are_offered(offered, most):
    objects = reported(by_name, gpus=(0, 0, 1, 1), **ONE_BY_COUNT)
    objects[0]["status"]["allocatable"][GPU] = offered
    assert [n for n in range(1, 9) if fit_of(pod(gpus=n), *objects).fits] == [*range(1, most + 1)]


@pytest.mark.parametrize("export", [by_name, by_uid, rte, nfd, koordlet])
def test_what_an_init_container_keeps_is_not_offered(export):
    objects = reported(export, pod("x", 2, init=6), pod("y", 6), **ONE_BY_COUNT)
    assert not fit_of(pod(cpu=3), *objects).fits
    assert fit_of(pod(cpu=1), *objects).fits


@pytest.mark.parametrize("export", [rte, nfd])
def test_a_block_over_two_numa_nodes_counts_once_and_makes_them_a_group(export):
    wide = pod("wide", 10, gib=140)
    strict = reported(export, wide, policy="restricted", memory_gib=1)
    assert view(*strict).requested["memory"] == 140 * GIB
    burstable = pod()
    burstable["spec"]["containers"][0]["resources"] = {"requests": {"memory": "40Gi"}}
    assert fit_of(burstable, *strict).fits
    assert not fit_of(pod(cpu=1), *strict).fits
    assert fit_of(pod(cpu=1, gib=40), *reported(export, wide, policy="none", memory_gib=1)).fits


def test_koordinators_annotations_give_the_kubelets_cpus():
    machine = make_machine((4, 4), threads=2)
    settings = {"machine": machine, "reserved": "3,11", "options": ["full-pcpus-only"]}
    objects = reported(koordlet, pod("x", 8), **settings)
    found = view(*objects)
    assert (free_cpus(found.state), found.states.is_certain) == ((6, 0), True)
    assert fit_of(pod(cpu=3), *objects).reason == "SMTAlignmentError"
    assert fit_of(pod(cpu=6, gib=150), *objects).message == "aligned on NUMA 0"
    assert rules(objects) == set()


def test_koordinator_beside_a_kubelet_that_pins_nothing():
    objects = reported(koordlet, pod("x", 8))
    annotated(objects, cpu_manager_policy='{"policy":"none"}', pod_cpu_allocs="null")
    assert fit_of(pod(cpu=7), *objects).aligned is False
    assert rules(objects) == {"UnpinnedPod"}
    annotated(objects, cpu_manager_policy="{}")
    assert view(*objects).unknown.cause == "IncompleteReport"


@pytest.mark.parametrize(
    "kept",
    [
        {"cpu_shared_pools": '[{"node":0,"cpuset":"0-7"},{"node":1,"cpuset":"10-15"}]'},
        {"reservation": '{"reservedCPUs":"8-9"}'},
        {"system_qos_resource": '{"cpuset":"8-9"}'},
    ],
)
def test_cpus_that_koordinator_keeps_are_not_counted_on(kept):
    objects = annotated(reported(koordlet), **kept)
    assert "out of its shared pools" in fit_of(pod(cpu=8), *objects).message
    assert fit_of(pod(cpu=7), *objects).fits


def test_a_pod_that_koordinator_leaves_out_is_in_doubt_until_it_goes():
    objects = reported(koordlet, pod("x", 4, labels=exporters.LATENCY_SENSITIVE))
    found = view(*objects)
    assert not fit(found, parse_pod(pod(cpu=5))).fits
    assert fit(without(found, found.pods), parse_pod(pod(cpu=8))).fits
    assert rules(objects) == set()
    objects[2]["metadata"]["labels"] = {}
    assert rules(objects) == {"PodMissingFromReport"}


def test_the_audit_checks_koordinators_allocations():
    allocations = [{"uid": f"uid-{name}", "name": name, "cpuset": "0-1"} for name in "xyz"]
    objects = reported(koordlet, pod("x", 2), pod("y", 2))
    assert rules(annotated(objects, pod_cpu_allocs=json.dumps(allocations))) == {
        "DoubleOwnership",
        "ReservedCpuAllocated",
        "OrphanedAllocation",
    }


def test_the_node_gives_the_kubelets_version():
    objects = reported(rte)
    objects[0]["status"]["nodeInfo"] = {"kubeletVersion": "v1.36.3"}
    assert view(*objects).state.setup.config.version == "v1.36.3"


@in_loop
async def test_the_live_scheduler_reads_the_detail():
    async with scheduling() as live:
        for name, plural, export in (
            ("a", "numatopologies", by_name),
            ("b", "noderesourcetopologies", koordlet),
        ):
            host, report, _ = reported(export, pod("x", 6), reserved="0,8")
            live.put("nodes", host | {"metadata": {"name": name}})
            live.put(plural, report | {"metadata": report["metadata"] | {"name": name}})
        await until(lambda: all((one := live.ledger.entry(n)) and one.report for n in "ab"))
        await until(lambda: all(live.ledger.entry(name).node for name in "ab"))
        reply = await live.filter(await live.create("p", cpu=8), "a", "b")
        reasons = reply["FailedNodes"] | (reply.get("FailedAndUnresolvableNodes") or {})
        assert "does not say which" in reasons["a"]
        assert "need 8" in reasons["b"]
        await live.create("q", cpu=7)
        assert "not now" in await live.bind("q", "a")
        assert await live.bind("q", "b") == ""


def with_gpus(**spec):
    objects = reported(by_name, gpus=(0, 1), **ONE_BY_COUNT)
    objects[1]["spec"] |= spec
    return objects


def koordinator(**annotations):
    return annotated(reported(koordlet), **annotations)


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        (with_gpus(gpuDetail={"0": {"numa": "x"}}), "spec.gpuDetail[...].numa: expected int"),
        (with_gpus(gpuDetail={"0": {"numa": 5000}}), "spec.gpuDetail: 0: NUMA node 5000"),
        (with_gpus(gpuDetail={"0": {}}), "spec.numares.gpu: GPUs 1 are not in spec.gpuDetail"),
        (with_gpus(numares={"cpu": {}}), "spec.numares: it needs one entry"),
        (with_gpus(podAllocations=[{}]), "spec.podAllocations: a pod has neither"),
        (koordinator(cpu_topology="{"), "cpu-topology: input data was truncated"),
        (koordinator(cpu_topology='{"detail":[{"id":0},{"id":0}]}'), "it lists a CPU twice"),
        (koordinator(cpu_manager_policy='{"policy":"odd"}'), "policy: 'odd' is not one of"),
        (koordinator(cpu_manager_policy='{"options":{"a":"b"}}'), "options: a: 'b' is not true"),
        (koordinator(pod_cpu_allocs='[{"uid":"u","cpuset":"99"}]'), "allocs: u: CPUs 99 are not"),
        (koordinator(cpu_shared_pools='{"cpuset":1}'), "cpu-shared-pools: expected array"),
        (koordinator(reservation='{"reservedCPUs":"x"}'), "reservation: 'x' is not a list"),
    ],
)
def test_malformed_detail_makes_the_node_unknown(objects, cause):
    (warning,) = cluster(*objects).warnings
    assert warning.startswith("in.yaml: ") and cause in warning
    assert view(*objects).unknown.cause == "MalformedReport"
    assert "MalformedReport" in rules(objects)


@pytest.mark.parametrize("export", [by_name, by_uid, koordlet])
def test_the_detail_survives_snapshots_and_a_saved_placement(export, tmp_path):
    gpus = () if export is koordlet else (0, 0, 1, 1)
    objects = reported(export, pod("secret", 2, gpus=len(gpus) // 2), gpus=gpus, reserved="9")
    (source := tmp_path / "in.json").write_text(json.dumps(objects))
    probe = pod(cpu=2, gpus=len(gpus) // 4)
    (waiting := tmp_path / "pod.json").write_text(json.dumps(probe))

    def capacity(file):
        done = invoke("capacity", waiting, file, "-o", "json")
        return json.loads(done.stdout)["replicas"], "assumed: " in done.stderr

    replicas = 2 if gpus else 6
    assert capacity(source) == (replicas, True)
    for flags in ([], ["--anonymise"]):
        invoke("snapshot", source, "--save", saved := tmp_path / "saved.json", *flags)
        assert capacity(saved) == (replicas, True)
        assert ("secret" in saved.read_text()) is not bool(flags)
    invoke("place", source, waiting, "--save", placed := tmp_path / "placed.json")
    waiting.write_text(json.dumps(pod("next", cpu=2, gpus=len(gpus) // 4)))
    assert capacity(placed) == (replicas - 1, True)
