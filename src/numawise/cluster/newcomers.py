"""Looks up the rules of pods that were read apart from their cluster, or are yet to be made."""

from collections.abc import Sequence

from msgspec.structs import replace

from numawise.cluster.peers import namespace_labels, with_peers
from numawise.cluster.volumes import with_volumes
from numawise.model.cluster import Cluster
from numawise.model.pod import Pod


def among(cluster: Cluster, pods: Sequence[Pod]) -> tuple[Cluster, list[Pod]]:
    """Return both, as each other's rules see them. An ended pod stands for its successor."""
    fresh = (replace(pod, finished=False, node_name="") if pod.finished else pod for pod in pods)
    count = len(cluster.pods)
    stored = with_volumes([*cluster.pods, *fresh], cluster.others)[count:]
    every = with_peers([*cluster.pods, *stored], namespace_labels(cluster.others))
    pairs = zip(pods, every[count:], strict=True)
    found = [replace(pod, constraints=new.constraints) for pod, new in pairs]
    return replace(cluster, pods=tuple(every[:count])), found


def with_own_volumes(pod: Pod) -> Pod:
    """Return one more such pod. It lacks the claims that were made for this one by name."""
    names = ("" if name.endswith(f"-{pod.name}") else name for name in pod.volume_claims)
    return replace(pod, uid="", volume_claims=tuple(names))
