"""Checks a placement of the trace by plain counting. It shares no code with numawise.

Under the trace's assumptions the kubelet admits a pod if the totals allow it and one NUMA node has
its CPUs and GPUs, and it takes the lowest such NUMA node.
"""

from dataclasses import dataclass

from benchmarks.alibaba import MAX_PODS, Size, zones_of


class _Kubelet:
    def __init__(self, machine: Size) -> None:
        self.zones, self.mebibytes, self.pods = zones_of(machine), machine.mebibytes, MAX_PODS

    def zone_for(self, pod: Size) -> int | None:
        if self.pods and pod.mebibytes <= self.mebibytes:
            for zone, (cpus, gpus) in enumerate(self.zones):
                if pod.cpus <= cpus and pod.gpus <= gpus:
                    return zone
        return None

    def admit(self, pod: Size) -> bool:
        if (zone := self.zone_for(pod)) is None:
            return False
        cpus, gpus = self.zones[zone]
        self.zones[zone] = cpus - pod.cpus, gpus - pod.gpus
        self.mebibytes -= pod.mebibytes
        self.pods -= 1
        return True


@dataclass
class Replay:
    placed: int = 0
    refused: int = 0
    """Placed where the kubelet would fail them."""
    overlooked: int = 0
    """Left out although a machine had room when their turn came."""
    gpus: int = 0


def replay(machines: list[Size], pods: list[Size], nodes: list[str | None]) -> Replay:
    kubelets = {f"node-{i}": _Kubelet(machine) for i, machine in enumerate(machines)}
    result = Replay()
    hopeless = set()  # room only shrinks
    for pod, node in zip(pods, nodes, strict=True):
        if node is not None and kubelets[node].admit(pod):
            result.placed += 1
            result.gpus += pod.gpus
        elif node is not None:
            result.refused += 1
        elif pod in hopeless or all(k.zone_for(pod) is None for k in kubelets.values()):
            hopeless.add(pod)
        else:
            result.overlooked += 1
    return result


def gpu_bound(machines: list[Size], pods: list[Size]) -> int:
    """No placement allocates more: the supply, or what the pods that fit an empty machine ask."""
    empty = [_Kubelet(machine) for machine in set(machines)]
    possible = {pod for pod in set(pods) if any(k.zone_for(pod) is not None for k in empty)}
    return min(sum(m.gpus for m in machines), sum(pod.gpus for pod in pods if pod in possible))
