import pytest

from numawise.formats.files.documents import read_documents
from numawise.formats.objects.items import Item
from numawise.formats.objects.nodes import decode_node
from numawise.model.cluster import Taint
from numawise.model.errors import InputError
from tests.paths import KUBELET_CASES


def parse_node(document):
    return decode_node(Item("Node", document))


def test_a_node_from_the_api_server_is_decoded():
    node = parse_node(read_documents(KUBELET_CASES / "samples" / "node.json")[0])
    assert (node.allocatable["cpu"], node.allocatable["example.com/gpu"]) == (94_000, 4)
    assert node.taints == (Taint("node.kubernetes.io/not-ready", "NoSchedule"),)
    assert (node.kubelet_version, node.cordoned) == ("v1.34.3", False)


def test_a_handwritten_node_may_omit_quotes_and_allocatable():
    node = parse_node(
        {
            "metadata": {"name": "n", "labels": {"rack": 7}},
            "spec": {"unschedulable": "yes"},
            "status": {"capacity": {"cpu": 8}},
        }
    )
    assert (node.allocatable, node.labels, node.cordoned) == ({"cpu": 8000}, (("rack", "7"),), True)
    assert parse_node({"metadata": {"name": "n"}}).allocatable == {}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"status": {"allocatable": {"cpu": "many"}}}, "status.allocatable: cpu: 'many'"),
        ({"status": {"allocateable": {}}}, "did you mean allocatable"),
        ({"spec": {"taints": [{"key": "a", "effect": "Never"}]}}, "not one of NoSchedule"),
    ],
)
def test_bad_nodes_are_refused_with_the_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        parse_node({"metadata": {"name": "n"}} | fields)
