import pytest

from numawise.formats.kubelet.devices import parse_devices, read_devices
from numawise.model.errors import InputError
from tests.paths import KUBELET_CASES

GPU = {"resourceName": "a.io/gpu", "deviceIds": [0]}


@pytest.mark.parametrize(
    ("topology", "numa"),
    [(None, ""), ({"nodes": [{}]}, "0"), ({"nodes": [{"ID": "3"}, {"ID": 1}]}, "1,3")],
)
def test_a_device_has_the_numa_nodes_of_its_topology(topology, numa):
    [device] = parse_devices([GPU | {"topology": topology}])
    assert (device.resource, device.id, str(device.numa)) == ("a.io/gpu", "0", numa)


def test_devices_are_read_from_a_podresources_reply():
    devices = read_devices(KUBELET_CASES / "samples" / "podresources-allocatable.json")
    assert sum(device.resource == "example.com/gpu" for device in devices) == 4


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([GPU, GPU], "listed twice"),
        ([GPU | {"resourceName": "gpu"}], "not a name like"),
        ([GPU | {"topology": {"nodes": [{"id": 1}]}}], "unknown field id"),
        ([GPU | {"topology": {"nodes": [{"ID": -1}]}}], "outside"),
        ("gpu", "expected object"),
    ],
)
def test_bad_devices_are_refused_with_the_cause(document, cause):
    with pytest.raises(InputError, match=cause):
        parse_devices(document)
