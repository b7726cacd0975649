"""What all but batch work needs. Anything unmeasured counts at its request."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache

from msgspec import Struct

from numawise.admission.managed.pools import Pools
from numawise.colocation.cores import bound_numa, cpu_limit, is_batch
from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import MEMORY
from numawise.model.state import NodeState
from numawise.model.usage import UNMEASURED, PodUsage, Usage

DEFAULT_MILLICPU = 1000
DEFAULT_MEMORY = 1 << 30
"""These defaults are for a pod with neither a measurement nor a request."""
MEMORY_GROWTH = 0.1
SATURATED = 0.9
_POD_TERMS = "services", "waiting", "margin", "requests"


class Charge(Struct, frozen=True):
    """An amount that is needed, and the term of the headroom that it counts under."""

    term: str
    amount: float
    numa: IdSet = EMPTY
    """The NUMA nodes that can meet the need; empty means any."""


class _Role(Struct, frozen=True):
    """What the sums need to know of a pod, whatever it uses."""

    batch: bool = False
    cpus: IdSet = EMPTY
    """The CPUs that it may use and that are not exclusive."""
    numa: IdSet = EMPTY
    limit: int | None = None
    millicpu: int = 0
    """What it requests of those CPUs."""
    memory: int = 0


_UNPLACED = _Role()


@lru_cache(maxsize=4)
def _roles(state: NodeState) -> dict[str, _Role]:
    """Return each pod's role. Usage changes far more often than the state does."""
    pools, found = Pools(state), {}
    for pod in state.pods:
        members = [(c.membership, c.cpus) for c in pod.containers if c.membership]
        sets = (pools.assignment(member, cpus) for member, cpus in members)
        found[pod.key] = _Role(
            is_batch(pod),
            IdSet.union(one.cpus for one in sets if not one.exclusive),
            bound_numa(pod),
            cpu_limit(pod) if pod.containers else None,
            sum(member.millicpu for member, cpus in members if not cpus),
            pod.requests.amount(MEMORY),
        )
    return found


def cpu_needs(
    state: NodeState, usage: Usage, shared: IdSet, lent: IdSet, new: Collection[str], margin: float
) -> Iterator[Charge]:
    """Yield needs in millicores of the shared CPUs, of which services now lack the `lent` ones."""
    roles, elsewhere, reserved = _roles(state), 0, state.setup.reserved_cpus
    services = {u: _UNPLACED for u, one in usage.pods.items() if one.millicpu and u not in roles}
    for uid, role in roles.items():
        if not role.batch and role.cpus.bits & shared.bits:
            services[uid] = role
        if role.cpus.bits and not role.cpus.bits & ~reserved.bits:
            elsewhere += usage.pods.get(uid, UNMEASURED).millicpu or 0
    system = max(usage.system_millicpu + elsewhere - len(reserved) * 1000, 0)
    yield Charge("system", system)
    yield Charge("margin", system * margin)
    used = sum(usage.pods.get(uid, UNMEASURED).millicpu or 0 for uid in services)
    full = used >= SATURATED * len(shared - lent) * 1000
    by_numa: defaultdict[int, list[tuple[float, ...]]] = defaultdict(list)
    for uid, role in services.items():
        amounts = _pod_cpu(role, usage.pods.get(uid, UNMEASURED), full, uid in new, margin)
        by_numa[role.numa.bits].append(amounts)
    for bits, pods in by_numa.items():
        for term, column in zip(_POD_TERMS, zip(*pods, strict=True), strict=True):
            yield Charge(term, sum(map(math.ceil, column)), IdSet(bits))


def _pod_cpu(
    role: _Role, usage: PodUsage, full: bool, is_new: bool, margin: float
) -> tuple[float, ...]:
    """Return `_POD_TERMS`. Waiting is demand too, as a starved service cannot outgrow its CPUs."""
    used = usage.millicpu or 0
    # While it is stalled, at least one task waits. Without PSI, a full pool is the only sign.
    wanted = used + (used * full if usage.stalled is None else max(used, 1000) * usage.stalled)
    if role.limit is not None:  # waiting for its own quota is no lack of CPUs
        used, wanted = min(used, role.limit), min(wanted, role.limit)
    uncounted = 0.0
    if is_new or usage.millicpu is None:
        request = role.millicpu or (DEFAULT_MILLICPU if usage.millicpu is None else 0)
        uncounted = max(request - wanted * (1 + margin), 0)
    return used, wanted - used, wanted * margin, uncounted


def memory_needs(state: NodeState, usage: Usage, new: Collection[str]) -> Iterator[Charge]:
    """Yield needs in bytes. Memory outside measured pods is the system's, hugepages included."""
    roles = _roles(state)
    in_pods, services, margins = (defaultdict[int, int](int) for _ in range(3))
    for uid, one in usage.pods.items():
        for node, size in (one.memory or {}).items():
            in_pods[node] += size
            if not roles.get(uid, _UNPLACED).batch:
                services[node] += size
                margins[node] += math.ceil(size * MEMORY_GROWTH)
    for node, size in services.items():
        yield Charge("services", size, IdSet.of([node]))
        yield Charge("margin", margins[node], IdSet.of([node]))
    for node, own in usage.numa.items():
        outside = own.total - own.available - in_pods[node]
        yield Charge("system", max(outside, 0), IdSet.of([node]))
    for uid, role in roles.items():
        memory, numa = usage.pods.get(uid, UNMEASURED).memory, role.numa
        # A bound pod cannot spill to another NUMA node, so all that it was promised is kept.
        if not role.batch and (memory is None or numa.bits or uid in new):
            request = role.memory or (DEFAULT_MEMORY if memory is None else 0)
            counted = sum((memory or {}).values()) * (1 + MEMORY_GROWTH)
            yield Charge("requests", max(request - counted, 0), numa)
