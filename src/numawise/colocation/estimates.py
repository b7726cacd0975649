"""Estimates the demand of all but batch work. Anything unmeasured counts at its request."""

from collections import Counter
from collections.abc import Collection, Iterator

from msgspec import Struct

from numawise.admission.managed.pools import Pools
from numawise.colocation.cores import bound_numa, cpu_limit, is_batch
from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import MEMORY
from numawise.model.state import NodeState, PodAllocation
from numawise.model.usage import UNMEASURED, PodUsage, Usage

DEFAULT_MILLICPU = 1000
DEFAULT_MEMORY = 1 << 30
"""These defaults are for a pod with neither a measurement nor a request."""
MEMORY_GROWTH = 0.1
SATURATED = 0.9


class Need(Struct, frozen=True):
    term: str
    amount: float
    numa: IdSet = EMPTY
    """The NUMA nodes that can meet the need; empty means any."""


def cpu_needs(
    state: NodeState, usage: Usage, shared: IdSet, lent: IdSet, new: Collection[str], margin: float
) -> Iterator[Need]:
    """Yield needs in millicores of the shared CPUs, of which services now lack the `lent` ones."""
    pools, elsewhere = Pools(state), 0
    services = {uid: PodAllocation(uid) for uid, one in usage.pods.items() if one.millicpu}
    for pod in state.pods:
        services[pod.key] = pod
        sets = (pools.assignment(c.membership, c.cpus) for c in pod.containers if c.membership)
        cpus = IdSet.union(one.cpus for one in sets if not one.exclusive)
        if is_batch(pod) or not cpus & shared:
            del services[pod.key]
        if cpus and cpus <= state.setup.reserved_cpus:
            elsewhere += usage.pods.get(pod.key, UNMEASURED).millicpu or 0
    system = max(usage.system_millicpu + elsewhere - len(state.setup.reserved_cpus) * 1000, 0)
    yield Need("system", system)
    yield Need("margin", system * margin)
    used = sum(usage.pods.get(uid, UNMEASURED).millicpu or 0 for uid in services)
    full = used >= SATURATED * len(shared - lent) * 1000
    for uid, pod in services.items():
        yield from _pod_cpu(pod, usage.pods.get(uid, UNMEASURED), full, uid in new, margin)


def _pod_cpu(
    pod: PodAllocation, usage: PodUsage, full: bool, is_new: bool, margin: float
) -> Iterator[Need]:
    """Count waiting as demand too, since a starved service cannot use more than its CPUs."""
    numa, limit = bound_numa(pod), cpu_limit(pod) if pod.containers else None
    used = usage.millicpu or 0
    # While it is stalled, at least one task waits. Without PSI, a full pool is the only sign.
    wanted = used + (used * full if usage.stalled is None else max(used, 1000) * usage.stalled)
    if limit is not None:  # waiting for its own quota is no lack of CPUs
        used, wanted = min(used, limit), min(wanted, limit)
    yield Need("services", used, numa)
    yield Need("waiting", wanted - used, numa)
    yield Need("margin", wanted * margin, numa)
    if is_new or usage.millicpu is None:
        request = sum(c.membership.millicpu for c in pod.containers if c.membership and not c.cpus)
        request = request or (DEFAULT_MILLICPU if usage.millicpu is None else 0)
        yield Need("requests", max(request - wanted * (1 + margin), 0), numa)


def memory_needs(state: NodeState, usage: Usage, new: Collection[str]) -> Iterator[Need]:
    """Yield needs in bytes. Memory outside measured pods is the system's, hugepages included."""
    batch = {pod.key for pod in state.pods if is_batch(pod)}
    in_pods: Counter[int] = Counter()
    for uid, one in usage.pods.items():
        in_pods.update(one.memory or {})
        for node, size in (one.memory or {}).items() if uid not in batch else ():
            yield Need("services", size, IdSet.of([node]))
            yield Need("margin", size * MEMORY_GROWTH, IdSet.of([node]))
    for node, own in usage.numa.items():
        outside = own.total - own.available - in_pods[node]
        yield Need("system", max(outside, 0), IdSet.of([node]))
    for pod in state.pods:
        memory, numa = usage.pods.get(pod.key, UNMEASURED).memory, bound_numa(pod)
        # A bound pod cannot spill to another NUMA node, so all that it was promised is kept.
        if pod.key not in batch and (memory is None or numa or pod.key in new):
            request = pod.requests.amount(MEMORY) or (DEFAULT_MEMORY if memory is None else 0)
            counted = sum((memory or {}).values()) * (1 + MEMORY_GROWTH)
            yield Need("requests", max(request - counted, 0), numa)
