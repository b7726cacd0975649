import pytest
from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.cluster.described import Given, described
from numawise.cluster.dra.numa import located
from numawise.cluster.view import node_views
from numawise.formats.machines.machine import read_machine
from numawise.formats.objects.cluster import parse_cluster
from numawise.formats.objects.dra.slices import decode_slice
from numawise.formats.objects.items import Item
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import PciDevice
from tests.builders import make_config, make_machine
from tests.cluster_files import node, nrt
from tests.dra_files import GPUS, NICS, NUMA, ROOT, device, resource_slice

BUS_ID, ADDRESS = "resource.kubernetes.io/pciBusID", "0000:9a:00.0"
SRIOV = "sriovnetwork.k8snetworkplumbingwg.io"
ON_BUS = PciDevice("gpu", ADDRESS, IdSet.of([1])), PciDevice("gpu", "0000:9b:00.0", EMPTY)
MACHINE = replace(make_machine(), pci_devices=ON_BUS)
SINGLE = replace(MACHINE, numa_nodes=MACHINE.numa_nodes[:1], pci_devices=())


def numa(*attributes, driver=GPUS, machine=MACHINE):
    kinds = {int: "int", bool: "bool", str: "string"}
    devices = [
        device(f"d{number}")
        | {"attributes": {k: v if type(v) is dict else {kinds[type(v)]: v} for k, v in own.items()}}
        for number, own in enumerate(attributes)
    ]
    published = decode_slice(Item("ResourceSlice", resource_slice("a", driver, devices))).devices
    return [one.numa for one in located(published, machine)]


def on_node(*objects):
    [view] = node_views(parse_cluster(Item(one["kind"], one) for one in (node(), *objects)))
    return {one.id.name: one.numa for one in view.dra.offer.devices}


@pytest.mark.parametrize(
    ("driver", "attributes"),
    [
        (GPUS, {NUMA: 1}),
        (GPUS, {NUMA: {"ints": [1, 0]}}),
        (GPUS, {BUS_ID: ADDRESS}),
        (GPUS, {"numa": 1}),
        (GPUS, {"pcieBusID": "00000000:9A:00.0"}),
        ("gpu.amd.com", {"numaNode": 1}),
        ("gpu.amd.com", {"pciAddr": ADDRESS}),
        (NICS, {"dra.net/numaNode": 1}),
        (NICS, {"dra.net/pciAddress": ADDRESS}),
        (SRIOV, {"dra.net/numaNode": 1}),
        (SRIOV, {"dra.net/numaNode": -1, "pciAddress": ADDRESS}),
        ("dra.cpu", {"dra.cpu/numaNodeID": 1}),
        (GPUS, {"numaNode": "1"}),
        (GPUS, {NUMA: 1, "numa": 0}),
        (GPUS, {NUMA: -1, "numa": 1}),
        (GPUS, {NUMA: 7, BUS_ID: "9a:00.0"}),
    ],
)
def test_what_drivers_publish(driver, attributes):
    assert numa(attributes, driver=driver) == [1]


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {NUMA: -1},
        {NUMA: "-1"},
        {NUMA: 7},
        {NUMA: True},
        {"numa": 0, "dra.net/numaNode": 1},
        {BUS_ID: "0000:9b:00.0"},
        {BUS_ID: "0001:9a:00.0"},
        {BUS_ID: ""},
    ],
)
def test_what_tells_nothing(attributes):
    assert numa(attributes) == [None]


def test_an_absurd_id_is_unknown_without_a_machine_too():
    assert numa({NUMA: 7}, {NUMA: 1 << 60}, machine=None) == [7, None]


def test_siblings_on_a_root_must_agree():
    assert numa({ROOT: "r"}, {ROOT: "r", BUS_ID: ADDRESS}, {ROOT: "s"}) == [1, 1, None]
    assert numa({ROOT: "r"}, {ROOT: "r", NUMA: 0}, {ROOT: "r", NUMA: 1}) == [None, 0, 1]
    assert numa({ROOT: "r"}, {ROOT: {"strings": ["q", "r"]}, NUMA: 1}) == [1, 1]


def test_older_gpus_are_placed_by_another_driver_s_nics_with_no_report():
    roots = [f"pci0000:{bus}" for bus in ("15", "48", "97", "c7")]
    gpus = [device(f"gpu-{n}", root=roots[n // 2], **{BUS_ID: f"0000:1{n}:00.0"}) for n in range(8)]
    nics = [device(f"nic-{n}", root=roots[n], numaNode=n // 2) for n in range(4)]
    found = on_node(resource_slice("a", GPUS, gpus), resource_slice("a", NICS, nics))
    assert [found[f"gpu-{n}"] for n in range(8)] == [0] * 4 + [1] * 4


def test_only_a_whole_machine_is_taken_for_one_numa_node():
    assert numa({}, {NUMA: -1}, machine=SINGLE) == [0, 0]
    assert numa({}, {NUMA: 1}, machine=SINGLE) == [None, None]
    report = nrt()
    del report["zones"][1:]
    published = resource_slice("a", GPUS, [device("x"), device("y", 1)])
    assert on_node(report, published) == {"x": None, "y": 1}
    assert on_node(report, resource_slice("a", GPUS, [device("x")])) == {"x": None}


@pytest.mark.parametrize("reports", [[], [nrt()]], ids=["no report", "another project's"])
def test_a_given_machine_places_devices_by_address(reports):
    objects = node(), *reports, resource_slice("a", GPUS, [device("gpu", **{BUS_ID: ADDRESS})])
    given = Given(machine=replace(make_machine(gib=32), pci_devices=ON_BUS), config=make_config())
    [view] = node_views(described(parse_cluster(Item(o["kind"], o) for o in objects), given))
    assert [one.numa for one in view.dra.offer.devices] == [1]


def test_a_node_topology_carries_the_addresses_in_sysfs(tmp_path):
    files = {"devices/system/cpu/online": "0-3", "devices/system/node/online": "0-1"}
    for n in range(4):
        topology = f"devices/system/cpu/cpu{n}/topology"
        files |= {f"{topology}/core_id": n, f"{topology}/physical_package_id": n // 2}
        files |= {f"{topology}/thread_siblings_list": n}
    for n, (address, kind) in enumerate([("0000:19:00.0", "0x020000"), (ADDRESS, "0x030200")]):
        files |= {f"devices/system/node/node{n}/cpulist": f"{2 * n}-{2 * n + 1}"}
        files |= {f"devices/system/node/node{n}/meminfo": f"Node {n} MemTotal: 33554432 kB"}
        own = {"class": kind, "vendor": "0x10de", "device": "0x2330", "numa_node": n}
        files |= {f"bus/pci/devices/{address}/{name}": text for name, text in own.items()}
    for name, text in files.items():
        (path := tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    state = empty_node(node_setup(read_machine(tmp_path), make_config(), ()))
    report = node_topology(Report(ReportKind.NODE_TOPOLOGY, "a", state))
    gpus = resource_slice("a", GPUS, [device("gpu", **{BUS_ID: ADDRESS})])
    nics = resource_slice("a", NICS, [device("nic", pciAddress="0000:19:00.0")])
    assert on_node(report, gpus, nics) == {"gpu": 1, "nic": 0}
