"""A made-up fleet with exact reports, for the report's tests and the README's picture."""

from random import Random

from numawise.admission.engine import admit
from numawise.formats.objects.pods import parse_pod
from numawise.formats.reports.node_topology import node_topology
from numawise.model.cluster import Report, ReportKind
from numawise.model.decision import Admitted
from numawise.model.machine import Device
from numawise.model.resources import format_quantity
from tests.builders import make_devices, make_machine, make_node
from tests.cluster_files import GPU, pod

_GPU_WORK = [("ml/train", 12, 2), ("ml/serve", 6, 1), ("ml/embed", 4, 1), ("data/etl", 8, 0)]
_CPU_WORK = [("db/postgres", 10, 0), ("edge/upf", 6, 0), ("web/cache", 4, 0)]


def _pod(full_name, cpus, gpus, on=None):
    namespace, name = full_name.split("/")
    return pod(name, cpus, gpus, f"{cpus * 6}Gi", on, {"namespace": namespace, "uid": full_name})


def _node(name, state, work, random):
    pods = []
    for _ in range(random.randint(4, 14)):
        stem, cpus, gpus = random.choice(work)
        document = _pod(f"{stem}-{random.randrange(16**5):05x}", cpus, gpus, name)
        if isinstance(decision := admit(state, parse_pod(document)), Admitted):
            state = decision.state
            pods.append(document)
    holders = tuple((held.key, held.key) for held in state.pods)
    allocatable = {r: format_quantity(r, n) for r, n in state.setup.allocatable.items()}
    return [
        {"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": allocatable}},
        node_topology(Report(ReportKind.NODE_TOPOLOGY, name, state, holders=holders)),
        *pods,
    ]


def example_fleet(gpu_nodes=25, cpu_nodes=15):
    """Return the fleet's objects. Three pods are pending, and one report lists a deleted pod."""
    random = Random(3)
    gpus = [Device(GPU, f"gpu{i}", d.numa) for i, d in enumerate(make_devices(*"00001111"))]
    with_gpus = make_node(make_machine((16, 16), 2, 256), gpus, reserved="0,32")
    without = make_node(make_machine((8,) * 4, 2, 128, nodes_per_socket=2), reserved="0,32")
    nodes = [_node(f"gpu-{n:02}", with_gpus, _GPU_WORK, random) for n in range(gpu_nodes)]
    nodes += [_node(f"std-{n:02}", without, _CPU_WORK, random) for n in range(cpu_nodes)]
    nodes[-1].pop()
    waiting = [_pod("ml/finetune-0", 24, 6), _pod("ml/finetune-1", 24, 6), _pod("ml/eval", 8, 1)]
    return [document for node in nodes for document in node] + waiting
