"""A managed node of 48 CPUs, and usage made to order."""

from numawise.colocation.round import next_round
from numawise.colocation.thresholds import Thresholds
from numawise.model.resources import RECLAIMED_MILLICPU, Resources
from numawise.model.shape import Container
from numawise.model.usage import NumaUsage, PodUsage, Usage
from tests.admission.test_managed import managed, of
from tests.builders import GIB, make_machine, make_pod, running

MIB = 1 << 20
USUAL = Thresholds()


def node(*pods, machine=None, reserved="0,1,24,25"):
    machine = machine or make_machine((12, 12), threads=2, gib=64)
    return running(managed(machine, reserved=reserved), *pods)


def service(name, request="1", limit=None, **qos):
    requests = Resources.parse({"cpu": request, "memory": "4Gi"} if request else {})
    limits = Resources.parse({"cpu": limit} if limit else {})
    return of("shared", make_pod(name, Container("app", requests, limits)), **qos)


def usage(state, available=(60 * GIB, 60 * GIB), system=0, memory_stalled=None, **pods):
    """A pod's value is its PodUsage, or the CPUs that it uses. Other pods are idle."""
    found = {pod.key: PodUsage(0, 0.0, {}) for pod in state.pods}
    for name, one in pods.items():
        found[f"default/{name}"] = (
            one if isinstance(one, PodUsage) else PodUsage(int(one * 1000), 0.0, {})
        )
    numa = {
        node.id: NumaUsage(node.memory, free, 100 * MIB, 200 * MIB)
        for node, free in zip(state.setup.machine.numa_nodes, available, strict=False)
    }
    return Usage(found, system, numa, memory_stalled)


class Clock:
    """Runs rounds, one each second."""

    def __init__(self, thresholds=USUAL):
        self.now, self.round, self.thresholds = 0.0, None, thresholds

    def run(self, state, measured, seconds=1):
        for _ in range(seconds):
            self.now += 1
            self.round = next_round(self.round, state, measured, self.now, self.thresholds)
        return self.round

    @property
    def cpus(self):
        return self.round.headroom.total[RECLAIMED_MILLICPU] / 1000


def settled(state, measured):
    clock = Clock()
    clock.run(state, measured, USUAL.rise_seconds + 1)
    return clock


def term(headroom, name, resource=RECLAIMED_MILLICPU):
    return sum(t.amount for t in headroom.terms if (t.name, t.resource) == (name, resource))
