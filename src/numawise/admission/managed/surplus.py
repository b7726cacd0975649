"""What annotations give a pod beyond its requests, and how it gives that back.

The kubelet and kube-scheduler count requests alone, so they go on admitting pods for that room. A
NUMA node that a pod has to itself is never given back: the later pod is refused instead.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from numawise.admission.accounting import assign, release
from numawise.admission.managed.exclusive import take_from
from numawise.model.decision import Shortfall
from numawise.model.idset import EMPTY
from numawise.model.qos import DEDICATED_POOL, SHARE_POOL, Membership
from numawise.model.resources import CPU, NO_RESOURCES, Resources
from numawise.model.shape import ContainerKind
from numawise.model.state import MemoryBlock, NodeState, PodAllocation

TAKES_BACK = "takes back what"
"""The start of the warning on a pod for which others give their surplus back."""


def surplus(pod: PodAllocation) -> Resources:
    """Return what a `dedicated_cores` pod holds beyond its requests. Other pods have none."""
    if not any(_is_annotated(container.membership) for container in pod.containers):
        return NO_RESOURCES
    held = Counter({CPU: len(pod.cpus) * 1000})
    for container in pod.containers:
        for block in container.memory:
            held[block.resource] += block.size
    return Resources(held) - pod.requests


def _is_annotated(member: Membership | None) -> bool:
    return bool(member and member.pool == DEDICATED_POOL and (member.millicpu or member.owns_numa))


def _owns_numa(pod: PodAllocation) -> bool:
    return any(one.membership and one.membership.owns_numa for one in pod.containers)


def unrequested(state: NodeState) -> Resources:
    """Return the surplus of all pods, which the kubelet's totals miss."""
    dedicated = {
        pod.key: pod
        for pod in state.pods
        for one in pod.containers
        if one.membership and one.membership.pool == DEDICATED_POOL
    }
    return Resources.total(map(surplus, dedicated.values()))


def overdrawn(state: NodeState, requests: Resources, own: Resources) -> list[Shortfall]:
    """Return what would be both requested and held as surplus, with a new pod and its `own`."""
    extra, allocatable = unrequested(state), state.setup.allocatable
    short = []
    for name in extra + own:
        need = requests.amount(name) + own.amount(name)
        free = allocatable.amount(name) - state.requested.amount(name) - extra.amount(name)
        if name in allocatable and need > (free := max(free, 0)):
            short.append(Shortfall(name, need, free))
    return short


def giving_back(state: NodeState, requests: Resources) -> Iterator[NodeState]:
    """Yield the node as one pod after another gives its surplus back, once `requests` fit.

    The pod that has the most CPUs for its request is first.
    """
    holders = sorted(
        (pod for pod in state.pods if surplus(pod) and not _owns_numa(pod)),
        key=lambda pod: (pod.requests.amount(CPU) / max(len(pod.cpus), 1), pod.key),
    )
    short = overdrawn(state, requests, NO_RESOURCES)
    while holders:
        helpful = (pod for pod in holders if any(one.resource in surplus(pod) for one in short))
        pod = next(helpful, holders[0])
        holders.remove(pod)
        state = assign(release(state, pod.key), _as_requested(state, pod))
        if not (short := overdrawn(state, requests, NO_RESOURCES)):
            yield state


def _as_requested(state: NodeState, pod: PodAllocation) -> PodAllocation:
    """Leave a container its CPUs if it requests whole ones. The others join the shared pool."""
    containers, kept, memory = [], EMPTY, Counter(pod.requests)
    for container in pod.containers:
        member = container.membership or Membership(SHARE_POOL)
        millicpu = member.millicpu or len(container.cpus) * 1000
        millicpu = 0 if container.kind is ContainerKind.INIT else millicpu
        count = 0 if millicpu % 1000 else min(millicpu // 1000, len(container.cpus - kept))
        cpus = take_from(state.setup.machine, container.cpus - kept, count) if count else EMPTY
        kept |= cpus
        blocks = []
        for block in container.memory:
            if size := min(block.size, memory[block.resource]):
                memory[block.resource] -= size
                blocks.append(MemoryBlock(block.resource, block.numa, size))
        pool = Membership(DEDICATED_POOL) if cpus else Membership(SHARE_POOL, millicpu)
        member = replace(pool, numa=member.numa)
        containers.append(replace(container, cpus=cpus, memory=tuple(blocks), membership=member))
    return replace(pod, containers=tuple(containers))


def gave_back(before: NodeState, after: NodeState, newcomer: str) -> list[str]:
    """Return the keys of the pods that gave their surplus back to make room for `newcomer`."""
    if after.pods[: len(before.pods)] == before.pods:
        return []
    now = {pod.key: pod for pod in after.pods}
    return [pod.key for pod in before.pods if pod.key != newcomer and now[pod.key] != pod]
