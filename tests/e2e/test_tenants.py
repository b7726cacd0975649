"""What one tenant can do to the others, on the real API server."""

import json

import pytest

from deploy.generate import render
from numawise.formats.objects.prediction import (
    CONTAINER_NUMA_NODES,
    NUMA_NODES,
    POD_UID,
    REPORT_VERSION,
)
from numawise.formats.objects.qos import CPU_ENHANCEMENT, MEMORY_ENHANCEMENT, QOS_LEVEL
from oracle.cluster import wait_for
from tests.e2e.control_plane import PODS
from tests.e2e.objects import pod
from tests.e2e.scheduling import (
    add_reported_node,
    bind,
    on,
    prediction,
    start_scheduling,
    wait_bound,
    wait_running,
)
from tests.odd_pods import ODD_PODS

pytestmark = pytest.mark.usefixtures("other_crds")

FORGED = {NUMA_NODES: "1", CONTAINER_NUMA_NODES: "app=1", REPORT_VERSION: "7"}


def annotated(name, annotations, **spec):
    return pod(name, **spec) | {"metadata": {"name": name, "annotations": annotations}}


def bound_to(node, one):
    metadata = one["metadata"] | {"name": f"{one['metadata']['name']}-{node}"}
    return one | {"metadata": metadata, "spec": one["spec"] | {"nodeName": node}}


def refusal(cluster, method, path, body):
    """The API server's message for a dry run, or "" if it accepts that."""
    try:
        cluster.request(method, f"{path}?dryRun=All", body)
    except RuntimeError as error:
        return str(error)
    return ""


@pytest.fixture
def policies(cluster):
    """Applies the chart's policies on pods, as rendered with these values."""
    ours = "app.kubernetes.io/component=tenants"

    def apply(*values):
        found = (one for one in render(*values) if "tenants" in str(one["metadata"].get("labels")))
        cluster.apply(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(found)}))

    yield apply
    kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings"
    cluster.kubectl("delete", kinds, "-l", ours)
    probe = annotated("probe", FORGED | {QOS_LEVEL: "system_cores"}, nodeName="a")
    wait_for("the policies to go", lambda: not refusal(cluster, "POST", PODS, probe))


def test_odd_pods_blind_no_node(cluster, numawise, tmp_path):
    add_reported_node(cluster, "a")
    for one in ODD_PODS.values():
        cluster.create(bound_to("a", one))
    cluster.create(pod("db", schedulerName="nobody"))
    for form in ("yaml", "json"):
        dump = tmp_path / f"dump.{form}"
        dump.write_text(cluster.kubectl("get", "nodes,noderesourcetopologies,pods", "-o", form))
        placed = numawise("place", dump, "-o", "json")
        assert [one["numa"] for one in json.loads(placed.stdout)["pods"]] == ["0"], placed.stderr
        assert json.loads(numawise("audit", dump, "-o", "json").stdout)["findings"] == []


def test_a_node_with_odd_pods_takes_a_pinned_pod(cluster, kubelets, services):
    node = kubelets.start("small-2s")
    scheduler, _ = start_scheduling(services, node)
    for name in ("huge-limit", "many-digits", "huge-request", "spelling", "volcano-typo"):
        created = cluster.create(bound_to(node.name, ODD_PODS[name]))
        wait_running(cluster, created["metadata"]["name"])
    assert prediction(bind(cluster, "db", cpu=2, **on(node)))
    wait_running(cluster, "db")
    assert scheduler.metric("numawise_unknown_nodes") == 0


def test_only_a_binding_records_a_prediction(cluster, services, policies):
    add_reported_node(cluster, "a")
    earlier = cluster.create(annotated("earlier", {NUMA_NODES: "1"}, cpu=1, nodeName="a"))
    policies()
    direct = annotated("direct", FORGED, nodeName="a")
    wait_for("the policy", lambda: "only the scheduler" in refusal(cluster, "POST", PODS, direct))
    services.kube_scheduler(services.scheduler())

    cluster.create(annotated("db", FORGED, cpu=6))
    cluster.create(annotated("web", FORGED, cpu="500m"))
    db, web = (wait_bound(cluster, name)["metadata"] for name in ("db", "web"))
    assert (db["annotations"][NUMA_NODES], db["annotations"][POD_UID]) == ("0", db["uid"])
    assert not any(web["annotations"][name] for name in FORGED)

    def edit(name, **metadata):
        return refusal(cluster, "PATCH", f"{PODS}/{name}", {"metadata": metadata})

    for name in (*FORGED, POD_UID):
        assert "cannot be changed" in edit("db", annotations={name: "1"})
    assert "cannot be changed" in edit("db", annotations={POD_UID: None})
    assert "cannot be changed" in edit("web", annotations={NUMA_NODES: "1"})
    for name in ("db", earlier["metadata"]["name"]):
        assert edit(name, labels={"a": "b"}, annotations={"note": "c"}) == ""
    for original in (db, web):
        copy = annotated("copy", original["annotations"], nodeName="a")
        assert refusal(cluster, "POST", PODS, copy) == ""
    assert refusal(cluster, "POST", PODS, pod("plain", nodeName="a")) == ""


def test_classes_are_kept_to_chosen_namespaces(cluster, policies):
    limited = [
        {QOS_LEVEL: "system_cores"},
        {MEMORY_ENHANCEMENT: '{"numa_binding": "true", "numa_exclusive": "true"}'},
        {MEMORY_ENHANCEMENT: '{"numa_exclusive": "false", "numa_exclusive": true}'},
        {MEMORY_ENHANCEMENT: r'{"numa_\u0065xclusive": "true"}'},
        {CPU_ENHANCEMENT: '{"cpuset_pool": "shared"}'},
    ]
    open_to_all = [
        {},
        {QOS_LEVEL: "dedicated_cores"},
        {MEMORY_ENHANCEMENT: '{"numa_binding": "true", "numa_exclusive": "false"}'},
        {CPU_ENHANCEMENT: '{"cpuset_pool": "share"}'},
    ]

    def refused(annotations, path=PODS):
        return "may not use" in refusal(cluster, "POST", path, annotated("p", annotations))

    cluster.create(annotated("earlier", limited[0]))
    cluster.create(pod("plain"))
    names = ("systemCores", "numaExclusive", "namedPools")
    policies(*(f"tenants.namespaces.{name}={{kube-system,other}}" for name in names))
    wait_for("the policies", lambda: all(map(refused, limited)))
    for annotations in open_to_all:
        assert refusal(cluster, "POST", PODS, annotated("p", annotations)) == ""
    for annotations in limited:
        trusted = annotated("p", annotations)
        assert refusal(cluster, "POST", "namespaces/kube-system/pods", trusted) == ""
        later = {"metadata": {"annotations": annotations}}
        assert "may not use" in refusal(cluster, "PATCH", f"{PODS}/plain", later)
    relabel = {"metadata": {"labels": {"a": "b"}}}
    assert refusal(cluster, "PATCH", f"{PODS}/earlier", relabel) == ""


def test_the_scheduler_may_patch_only_a_pods_status(cluster):
    def may_patch(subresource):
        what = {"verb": "patch", "resource": "pods", "subresource": subresource}
        user = "system:serviceaccount:numawise:numawise-scheduler"
        review = {"spec": {"user": user, "resourceAttributes": what}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.request("POST", path, review)["status"]["allowed"]

    cluster.install()
    wait_for("the roles", lambda: may_patch("status"))
    assert not may_patch("")
