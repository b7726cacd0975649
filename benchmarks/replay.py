"""Checks a placement of the trace by plain counting. It shares no code with numawise."""

from dataclasses import dataclass

from benchmarks.alibaba import counting_nodes
from tests.e2e.counting import Size


@dataclass
class Replay:
    placed: int = 0
    refused: int = 0
    """Placed where the kubelet would fail them."""
    overlooked: int = 0
    """Left out although a machine had room when their turn came."""
    gpus: int = 0


def replay(machines: list[Size], pods: list[Size], nodes: list[str | None]) -> Replay:
    kubelets = {node.name: node for node in counting_nodes(machines)}
    result = Replay()
    hopeless = set()  # room only shrinks
    for number, (pod, node) in enumerate(zip(pods, nodes, strict=True)):
        if node is not None and kubelets[node].admit(number, f"pod-{number}", pod):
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
    return min(sum(m.gpus for m in machines), sum(pod.gpus for pod in narrow(machines, pods)))


def narrow(machines: list[Size], pods: list[Size]) -> list[Size]:
    """Return the pods that one NUMA node of some empty machine holds."""
    empty = counting_nodes(list(set(machines)))
    possible = {pod for pod in set(pods) if any(k.zone_for(pod) is not None for k in empty)}
    return [pod for pod in pods if pod in possible]
