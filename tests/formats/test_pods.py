import json

import pytest

from numawise.admission.pins import pinnable
from numawise.formats.objects.items import Item
from numawise.formats.objects.pods import decode_pod, parse_pod
from numawise.formats.objects.qos import VOLCANO_POLICY
from numawise.formats.objects.workloads import pods_in
from numawise.model.errors import InputError
from numawise.model.kubelet import KubeletConfig
from numawise.model.pod import Toleration
from numawise.model.selector import Requirement, SelectorTerm
from tests.paths import KUBELET_CASES

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def container(name="app", **resources):
    return {"name": name, "resources": resources}


def manifest(*containers, metadata=None, **spec):
    spec = {"containers": list(containers) or [container()]} | spec
    return {"kind": "Pod", "metadata": {"name": "p"} | (metadata or {}), "spec": spec}


def parse_pods(document):
    return pods_in(Item(document["kind"], document))


def node_affinity(*expressions):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": expressions}]}}}


def test_requests_default_to_limits_and_numbers_need_no_quotes():
    pod = parse_pod(manifest(container(limits={"cpu": 2, "memory": 1e9}, requests={"cpu": 0.5})))
    assert pod.shape.containers[0].requests == {"cpu": 500, "memory": 10**9}
    assert (pod.key, pinnable(KubeletConfig(), pod.shape).memory) == ("default/p", False)


def test_equal_pods_share_one_shape_and_one_set_of_constraints():
    one = parse_pod(manifest(container(limits={"cpu": 1}), nodeSelector={"a": "b"}))
    other = parse_pod(manifest(container(limits={"cpu": "1000m"}), nodeSelector={"a": "b"}))
    assert one.shape is other.shape
    assert one.constraints is other.constraints


def test_containers_are_in_start_order():
    init = [container("proxy") | {"restartPolicy": "Always"}, container("setup")]
    shape = parse_pod(manifest(initContainers=init, overhead={"cpu": "250m"})).shape
    assert [(c.name, c.kind) for c in shape.containers] == [
        ("proxy", "sidecar"),
        ("setup", "init"),
        ("app", "app"),
    ]
    assert shape.requests["cpu"] == 250


def test_pod_level_requests_default_to_the_containers_and_then_to_the_limits():
    resources = {"limits": {"cpu": 4, "memory": "1Gi"}}
    shape = parse_pod(manifest(container(requests={"cpu": 1}), resources=resources)).shape
    assert shape.pod_requests == {"cpu": 1000, "memory": 1 << 30}


def test_identity_and_lifecycle():
    metadata = {
        "namespace": "web",
        "uid": "u1",
        "creationTimestamp": "2025-01-31T01:00:00.5+02:00",
        "deletionTimestamp": "2025-02-01T00:00:00Z",
    }
    document = manifest(metadata=metadata, nodeName="n", priorityClassName="system-node-critical")
    pod = parse_pod(document | {"status": {"phase": "Failed"}})
    assert (pod.full_name, pod.key, pod.node_name) == ("web/p", "u1", "n")
    assert (pod.created, pod.priority) == ("2025-01-30T23:00:00Z", 2_000_001_000)
    assert pod.finished and pod.terminating


def test_the_api_servers_bytes_decode_as_a_document_does():
    items = json.loads((KUBELET_CASES / "samples" / "pods.json").read_text())["items"]
    found = [decode_pod(Item("Pod", json.dumps(item).encode(), live=True)) for item in items]
    assert len(found) > 1
    assert [one.pod for one in found] == [parse_pod(item) for item in items]


def test_selectors_affinity_and_tolerations_are_decoded():
    constraints = parse_pod(
        manifest(
            metadata={"annotations": {VOLCANO_POLICY: "restricted", "other": 1}},
            nodeSelector={"gpu": True, "cores": 8},
            affinity=node_affinity({"key": "rack", "operator": "Gt", "values": [3]}),
            tolerations=[{"operator": "Exists"}],
        )
    ).constraints
    assert constraints.node_selector == (("cores", "8"), ("gpu", "true"))
    assert constraints.node_affinity == (SelectorTerm((Requirement("rack", "Gt", ("3",)),)),)
    assert constraints.tolerations == (Toleration(operator="Exists"),)
    assert (constraints.topology_policy, constraints.unevaluated) == ("restricted", ())


@pytest.mark.parametrize(
    ("spec", "names"),
    [
        ({"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "a"}]}}}, "podAntiAffinity"),
        ({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1}]}}}, "preferred nodeAffinity"),
        ({"topologySpreadConstraints": [{}]}, "topologySpreadConstraints"),
        ({"containers": [{"name": "a", "ports": [{"hostPort": 80}]}]}, "hostPort"),
        ({"containers": [{"name": "a", "ports": [{}]}], "hostNetwork": True}, "hostPort"),
        ({"containers": [{"name": "a", "ports": [{"containerPort": 80}]}]}, ""),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "a"}}]}, "persistentVolumeClaim"),
        ({"volumes": [{"emptyDir": {}}]}, ""),
        ({"schedulingGates": [{"name": "a"}]}, "schedulingGates"),
        ({"resourceClaims": [{"name": "a", "resourceClaimName": "a"}]}, "resourceClaims"),
        ({"runtimeClassName": "kata"}, "runtimeClassName"),
        ({"runtimeClassName": "kata", "overhead": {"cpu": 1}}, ""),
        ({"priorityClassName": "high"}, "priorityClassName"),
        ({"priorityClassName": "high", "priority": 0}, ""),
    ],
)
def test_what_is_not_evaluated_is_named(spec, names):
    assert ",".join(parse_pod(manifest(**spec)).constraints.unevaluated) == names


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (manifest(container(limits={"memory": "2GB"})), "app: resources: limits: memory: '2GB'"),
        (manifest(container(limits={"cpu": "010"})), "octal"),
        (manifest(container(limits={"cpu": True})), "not a quantity"),
        (manifest(container(limits={"cpu": 1}, requests={"cpu": 2})), "above the limit of 1"),
        (manifest(container(requests={"a.io/gpu": 1})), "needs an equal limit"),
        (manifest(container(limits={"a.io/gpu": "500m"})), "not a whole number"),
        (manifest(container(limits={"cpu": 1, "hugepages-2Mi": "3Mi"})), "whole number of pages"),
        (manifest(container(limits={"hugepages-2Mi": "2Mi"})), "cpu or memory"),
        (manifest(container(limits={"cpus": 1})), "'cpus' is not cpu"),
        (manifest(container(limit={"cpu": 1})), "unknown field limit"),
        (manifest({"name": "a", "resource": {}}), "did you mean resources"),
        (manifest({"name": "a", "limits": {}}), "belong under resources"),
        (manifest(initcontainers=[]), "did you mean initContainers"),
        (manifest(initContainers=[container()]), "2 containers are named 'app'"),
        (manifest(initContainers=[{"name": "a", "restartPolicy": "always"}]), "sidecar has Always"),
        (manifest(containers=[]), "at least one container"),
        (manifest(containers={"name": "a"}), "spec.containers: expected array, got object"),
        (manifest(metadata={"name": None}), "name is missing"),
        (manifest(metadata={"annotations": {VOLCANO_POLICY: "single"}}), "single-numa-node"),
        (manifest(metadata={"creationTimestamp": "today"}), "not a time"),
        (manifest(resources={"limits": {"a.io/gpu": 1}}), "whole pod"),
        (manifest(container(limits={"cpu": 2}), resources={"requests": {"cpu": 1}}), "pod's 1"),
        (manifest(affinity=node_affinity({"key": "a", "operator": "in"})), "not one of In"),
        (manifest(affinity=node_affinity({"key": "a", "operator": "In"})), "at least one value"),
        (manifest(tolerations=[{"key": "a", "effect": "Noschedule"}]), "not one of NoSchedule"),
    ],
)
def test_bad_pods_are_refused_with_the_cause(document, cause):
    with pytest.raises(InputError, match=cause):
        parse_pod(document)


def workload(kind, **spec):
    template = manifest(metadata={"annotations": {VOLCANO_POLICY: "none"}})
    metadata = {"name": "w", "namespace": "web", "uid": "of-the-workload"}
    return {"kind": kind, "metadata": metadata, "spec": {"template": template} | spec}


@pytest.mark.parametrize(
    ("document", "numbers"),
    [
        (workload("Deployment"), [0]),
        (workload("Deployment", replicas=0), []),
        (workload("ReplicaSet", replicas=2), [0, 1]),
        (workload("StatefulSet", replicas=2, ordinals={"start": 5}), [5, 6]),
        (workload("Job", completions=9), [0]),
        (workload("Job", parallelism=3, completions=2), [0, 1]),
        (workload("Job", suspend=True), []),
        (workload("Job") | {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}, []),
        (workload("Service"), []),
    ],
)
def test_workloads_expand_to_the_pods_that_run_at_once(document, numbers):
    pods = parse_pods(document)
    assert [pod.key for pod in pods] == [f"web/w-{number}" for number in numbers]
    assert all(pod.constraints.topology_policy == "none" for pod in pods)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [({"replicas": 10**9}, "150,000"), ({"replicas": -1}, "outside"), ({"replica": 2}, "replicas")],
)
def test_bad_replica_counts_are_refused(spec, cause):
    with pytest.raises(InputError, match=cause):
        parse_pods(workload("Deployment", **spec))


def test_a_stored_pod_owes_nothing_to_a_like_pod_before_it():
    def stored(name, *containers, status=None, metadata=None, **spec):
        named = {"name": name, "uid": name} | (metadata or {})
        return parse_pod(manifest(*containers, metadata=named, **spec) | {"status": status})

    failed = {"phase": "Failed", "reason": "Evicted"}
    first = stored("a", status=failed, metadata={"labels": {"app": "x"}}, nodeName="n")
    like = stored("b", metadata={"labels": {"app": "x"}})
    assert (first.node_name, first.failure, first.finished) == ("n", "Evicted", True)
    assert (like.name, like.uid, like.node_name, like.failure) == ("b", "b", "", "")
    assert stored("c", metadata={"labels": {"app": "y"}}).labels == (("app", "y"),)
    with pytest.raises(InputError, match="did you mean hostPort"):
        for port in ({"hostPort": 80}, {"hostport": 80}):
            stored("d", container() | {"ports": [port]})
