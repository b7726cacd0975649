import pytest

from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.items import Item
from numawise.model.errors import InputError
from tests.cluster_files import cluster, container, node, nrt, pod


def workload(kind, name, owner=None, **spec):
    template = {"spec": {"containers": [container(1)]}}
    return {
        "kind": kind,
        "metadata": {"name": name} | owned(owner),
        "spec": {"template": template} | spec,
    }


def owned(owner):
    return {"ownerReferences": [{"kind": owner[0], "name": owner[1]}]} if owner else {}


def names(*objects):
    return [one.name for one in cluster(*objects).pods]


def test_a_workload_adds_only_the_pods_that_are_missing():
    web = workload("Deployment", "web", replicas=2)
    replica_set = workload("ReplicaSet", "web-5d", ("Deployment", "web"), replicas=2)
    running = pod("web-5d-x", metadata=owned(("ReplicaSet", "web-5d")))
    failed = pod("web-5d-y", metadata=owned(("ReplicaSet", "web-5d")), phase="Failed")
    assert names(web, replica_set) == ["web-0", "web-1"]
    assert names(web, running, failed) == ["web-1", "web-5d-x", "web-5d-y"]
    assert names(workload("StatefulSet", "db", replicas=2), pod("db-1")) == ["db-0", "db-1"]
    begun = pod("job-x", metadata=owned(("Job", "job")), phase="Succeeded")
    assert names(workload("Job", "job", parallelism=3), begun) == ["job-x"]


def test_made_up_names_do_not_collide():
    generated = pod() | {"metadata": {"generateName": "run-"}}
    found = names(generated, generated, workload("Job", "x"), workload("Deployment", "x"))
    assert len(set(found)) == 4


def test_priority_classes_fill_in_priorities():
    high = {"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
    usual = high | {"metadata": {"name": "usual"}, "value": 2, "globalDefault": True}
    pods = [pod("a", priorityClassName="high"), pod("b"), pod("c", priority=0)]
    found = cluster(*pods, pod("d", priorityClassName="absent"), high, usual).pods
    assert [one.priority for one in found] == [9, 2, 0, 0]
    assert [one.name for one in found if one.constraints.unevaluated] == ["d"]


def test_an_object_given_twice_counts_once():
    assert cluster(node(), node(), pod(), pod()).warnings == ()
    found = cluster(node(), pod(cpu=1), pod(cpu=2), {"kind": "ConfigMap"})
    assert [one.shape.requests["cpu"] for one in found.pods] == [2000]
    assert found.warnings == ("in.yaml: Pod new: it replaces an earlier object of that name",)


def test_objects_of_unknown_nodes_are_ignored_with_a_warning():
    found = cluster(node("a"), nrt("gone"), pod("lost", on="elsewhere"))
    assert ([one.name for one in found.nodes], found.reports) == (["a"], ())
    named = [warning.rpartition(": ")[2].partition(";")[0] for warning in found.warnings]
    assert named == ["gone", "default/lost"]


def test_reports_stand_in_for_missing_nodes_and_missing_status():
    assert "no Node objects" in cluster(nrt()).warnings[0]
    for found in (cluster(nrt()), cluster(nrt(), node() | {"status": None})):
        allocatable = found.nodes[0].allocatable
        assert (allocatable["cpu"], allocatable["pods"]) == (15_000, 110)


def test_a_malformed_pod_in_a_file_is_an_error():
    with pytest.raises(InputError, match=r"in\.yaml: Pod new: .*'four' is not a quantity"):
        parse_cluster([Item("Pod", pod(cpu="four"), file="in.yaml")])


@pytest.mark.parametrize(("typed", "meant"), [("pod", "Pod"), ("nodes", "Node"), ("job ", "Job")])
def test_a_kind_as_kubectl_spells_it_is_not_skipped(typed, meant):
    with pytest.raises(InputError, match=f"did you mean {meant}"):
        cluster(node(), {"kind": typed})
