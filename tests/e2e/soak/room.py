"""Where waiting pods surely fit, by plain counting. Nothing here asks numawise."""

from copy import deepcopy

from tests.e2e.scheduling import node_of
from tests.e2e.soak import witness
from tests.e2e.soak.made_up import asked_by
from tests.e2e.soak.pods import claimed_gpus, pool_of
from tests.e2e.test_gangs import GANG


def _labels(one):
    return one["metadata"].get("labels", {})


def free_gpus(history, node, counts):
    """How many of a node's DRA GPUs no claim has, on each NUMA node."""
    numas = [numa for numa, count in enumerate(counts) for _ in range(count)]
    free = [numa for n, numa in enumerate(numas) if not history.is_held(node, f"gpu-{n}")]
    return [free.count(numa) for numa in range(len(counts))]


class Room:
    """A copy of the made-up nodes, to try pods on."""

    def __init__(self, made_up, pods, history, protected):
        """The pods of the apps that are `protected` have a disruption budget."""
        with made_up.lock:
            self._nodes = deepcopy(list(made_up.nodes.values()))
        self._gpus = {n.name: free_gpus(history, n.name, n.dra_gpus) for n in self._nodes}
        self._pods, self._protected = {node.name: [] for node in self._nodes}, protected
        for one in pods.values():
            self._pods.get(node_of(one), []).append(one)

    def node_for(self, one):
        return next((node for node in self._nodes if self._fits(node, one)), None)

    def seats(self, members):
        """Whether all fit together. They stay on the copy."""
        for one in members:
            if not (node := self.node_for(one)):
                return False
            if count := claimed_gpus(one):
                self._gpus[node.name][node.zone_for(asked_by(one)[0])] -= count
            node.take(one)
        return True

    def node_after_preemption(self, one):
        for node in self._nodes:
            victims = [other for other in self._pods[node.name] if self._may_evict(one, other)]
            if victims and node.pool == pool_of(one):
                emptier = deepcopy(node)
                for victim in victims:
                    emptier.release(victim["metadata"]["uid"])
                if self._fits(emptier, one):
                    return node
        return None

    def _may_evict(self, one, other):
        is_spared = GANG in _labels(other) or _labels(other).get("app") in self._protected
        return other["spec"]["priority"] < one["spec"]["priority"] and not is_spared

    def _fits(self, node, one):
        if node.pool != pool_of(one) or node.refusal(one):
            return False
        if "affinity" in one["spec"]:  # replicas that keep apart
            return all(_labels(p).get("app") != _labels(one)["app"] for p in self._pods[node.name])
        if not (count := claimed_gpus(one)):
            return True
        return count <= self._gpus[node.name][node.zone_for(asked_by(one)[0])]


def fits_beside_gpus(node, gpus, pods, one):
    """Whether a real node would pin the pod beside enough free GPUs, even without slots."""
    alive = {other["metadata"]["uid"] for other in pods.values()}
    cpus = witness.free_cpus(node, alive)
    numa = next((n for n, count in enumerate(cpus) if asked_by(one)[0].cpus <= count), None)
    return numa is not None and claimed_gpus(one) <= gpus[numa]
