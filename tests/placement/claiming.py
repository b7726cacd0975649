"""Unlike nodes with DRA devices, and unlike pods that claim them."""

from msgspec.structs import replace

from numawise.admission.kubelet.setup import empty_node, node_setup
from numawise.admission.uncertain.states import States
from numawise.cluster.view import NodeView
from numawise.model.cluster import Node, ReportKind
from numawise.model.dra import (
    PCIE_ROOT,
    SLOT,
    DeviceId,
    Match,
    Need,
    NodeDevice,
    NodeDevices,
    Offer,
    PublishedDevice,
    Request,
)
from numawise.model.kubelet import CpuPolicy
from numawise.model.pod import Constraints, Pod
from numawise.model.resources import NO_RESOURCES
from numawise.model.shape import PodShape
from numawise.placement.fit import bind, fit
from tests.builders import make_config, make_container, make_devices, make_machine

GPUS = ("device.driver == 'gpu'",)
NICS = ("device.driver == 'nic'",)
LARGE = (*GPUS, "device.attributes['gpu'].large")
SERVED = "example.com/served"


def some_device(rng, node, driver, number, numa):
    attributes = [(PCIE_ROOT, f"pci{numa}{rng.randrange(2)}")]
    if driver == "gpu" and rng.random() < 0.97:  # without it, a selector fails
        attributes.append(("gpu/large", rng.random() < 0.5))
    odd = "it is tainted" * (rng.random() < 0.02)
    own = PublishedDevice(DeviceId(driver, node, f"{driver}-{number}"), (*attributes,), (), odd)
    return NodeDevice(own, numa if rng.random() < 0.95 else None)


def some_node(rng, name):
    zones, managed = rng.choice([1, 2, 2, 2, 3]), rng.random() < 0.25
    gpus = sorted(rng.randrange(zones) for _ in range(rng.choice([0, 2, 3, 4, 5])))
    places = [("gpu", numa) for numa in gpus]
    places += [("nic", rng.randrange(zones)) for _ in range(rng.randint(0, 2))]
    config = make_config(
        rng.choice(["single-numa-node", "single-numa-node", "restricted", "best-effort", "none"]),
        cpu_policy=CpuPolicy.NONE if managed else CpuPolicy.STATIC,
    )
    slots = make_devices(*gpus, resource=SLOT) if rng.random() < 0.6 else ()
    setup = node_setup(make_machine([rng.choice([4, 8])] * zones), config, slots, managed=managed)
    devices = tuple(some_device(rng, name, d, n, numa) for n, (d, numa) in enumerate(places))
    served = ((SERVED, Request("gpu", "gpu", len(gpus), GPUS)),) * bool(gpus and rng.random() < 0.5)
    known = rng.random() < 0.9
    return NodeView(
        Node(name=name, allocatable=setup.allocatable),
        ReportKind.NODE_TOPOLOGY if known else None,
        States(empty_node(setup)) if known else None,
        (),
        NO_RESOURCES,
        dra=NodeDevices(Offer(devices, served)) if devices else None,
    )


def some_kind(rng, shared=0.15):
    """A pod without a name."""
    count = rng.choice([1, 1, 2, 3])
    requests = [Request("gpu", "gpu", count, rng.choice([GPUS, GPUS, LARGE]))]
    requests += [Request("nic", "nic", 1, NICS)] * (rng.random() < 0.3)
    matches = (Match(PCIE_ROOT),) * (rng.random() < 0.2)
    needs, more = [Need(name="own", requests=(*requests,), matches=matches)], {}
    if rng.random() < shared:
        one = (Request("gpu", "gpu", 1, GPUS),)
        needs = [Need(name="ours", requests=one, unknown="it is shared", shared="default/ours")]
    elif (chance := rng.random()) < 0.05:
        needs.append(Need(name="odd", unknown="it asks for all devices"))
    elif chance < 0.25:
        needs, more = [], {SERVED: count} if rng.random() < 0.6 else {}
    elif chance < 0.5:
        more = {SLOT: count}
    container = make_container(rng.choice(["500m", 1, 2, 3]))
    container = replace(
        container, requests=container.requests | more, limits=container.limits | more
    )
    rules = Constraints(claims=(*needs,), requires_alignment=rng.random() < 0.2)
    return Pod(name="", shape=PodShape((container,), has_claims=bool(needs)), constraints=rules)


def some_pods(rng, count, prefix="p", **options):
    kinds = [some_kind(rng, **options) for _ in range(rng.randint(1, 4))]
    return [replace(rng.choice(kinds), name=f"{prefix}{n}") for n in range(count)]


def some_nodes(rng, names):
    """Some of them run pods already."""
    views = []
    for name in names:
        view = some_node(rng, name)
        for pod in some_pods(rng, rng.randint(0, 2), name, shared=0):
            view = bind(view, pod, found) if (found := fit(view, pod)).fits else view
        views.append(view)
    return views


def shares(pod):
    return any(need.shared for need in pod.constraints.claims)


def is_barred(view, pod, views):
    """Tell whether a pod that shares the claim is on another node."""
    others = (one for other in views if other.node.name != view.node.name for one in other.pods)
    return shares(pod) and any(map(shares, others))
