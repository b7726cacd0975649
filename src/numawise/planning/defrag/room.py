"""Which pods must at least leave a node, by arithmetic. The engine has the last word."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import inf

from numawise.cluster.attribution import pinned_amounts
from numawise.cluster.view import NodeView
from numawise.model.idset import IdSet
from numawise.model.kubelet import CpuOption, CpuPolicy, Scope, TopologyPolicy
from numawise.model.machine import Device
from numawise.model.pod import Pod
from numawise.model.resources import CPU, Resources
from numawise.model.shape import PodShape
from numawise.model.state import NodeSetup, NodeState
from numawise.placement.constraints import unmet_constraint
from numawise.placement.fit import policy_mismatch
from numawise.planning.defrag.steps import Meter

Amounts = dict[tuple[int, str], int]
"""By NUMA node, or `_TOTAL`, and resource."""
_TOTAL = -1


class Room:
    """One node, with what each of its movable pods would free."""

    def __init__(self, view: NodeView, movable: Sequence[Pod]) -> None:
        """`movable` has those first that should go first."""
        self.view, self.movable = view, movable
        self._state = view.states[0] if view.states else None
        self._frees = [self._held_by(pod) for pod in movable]
        self._free = _by_zone(self._state) if self._state else Counter()
        self._largest: dict[tuple[int, str], list[int]] = {}

    def least_exits(self, pod: Pod) -> float:
        """No fewer can make room for the pod; infinite if none can."""
        return min(map(self._least, self._lacks(pod)), default=inf)

    def exits(self, pod: Pod, size: int, meter: Meter) -> Iterator[tuple[Pod, ...]]:
        """Every set of this size that leaves enough room by count."""
        seen = set()
        for lack in self._lacks(pod):
            if self._least(lack) <= size:
                for chosen in self._covers(lack, 0, size, meter):
                    if chosen not in seen:
                        seen.add(chosen)
                        yield tuple(self.movable[i] for i in chosen)

    def _covers(
        self, lack: Amounts, start: int, size: int, meter: Meter
    ) -> Iterator[tuple[int, ...]]:
        if any(amount > sum(self._sorted(key)[:size]) for key, amount in lack.items()):
            return
        if not size:
            yield ()
            return
        for i in range(start, len(self.movable) - size + 1):
            meter.spend()
            rest = {key: amount - self._frees[i].get(key, 0) for key, amount in lack.items()}
            yield from ((i, *more) for more in self._covers(rest, i + 1, size - 1, meter))

    def _least(self, lack: Amounts) -> float:
        least = 0
        for key, amount in lack.items():
            for count, freed in enumerate(self._sorted(key), 1):
                if (amount := amount - freed) <= 0:
                    least = max(least, count)
                    break
            else:
                return inf
        return least

    def _sorted(self, key: tuple[int, str]) -> list[int]:
        if key not in self._largest:
            self._largest[key] = sorted((one.get(key, 0) for one in self._frees), reverse=True)
        return self._largest[key]

    def _lacks(self, pod: Pod) -> list[Amounts]:
        """What must be freed, for each NUMA node that the pod could be confined to."""
        view, state = self.view, self._state
        if unmet_constraint(view.node, pod.constraints) or policy_mismatch(view, pod):
            return []
        if state is None and pod.shape.needs_alignment:
            return []
        offered, requested = view.allocatable, view.requested
        total = {
            (_TOTAL, name): short
            for name, need in pod.shape.requests.items()
            if need and (short := need + requested.amount(name) - offered.amount(name)) > 0
        }
        if state is None or not (together := _together(state.setup, pod.shape)):
            return [total]
        return [
            total
            | {
                (zone, name): short
                for name, need in together.items()
                if (short := need - self._free[zone, name]) > 0
            }
            for zone in state.setup.machine.numa_ids
        ]

    def _held_by(self, pod: Pod) -> Amounts:
        amounts = {(_TOTAL, name): amount for name, amount in pod.shape.requests.items()}
        if self._state and (held := self._state.allocation(pod.key)) and held.containers:
            amounts |= _counted(self._state.setup, held.cpus, held.devices)
        return amounts


def _by_zone(state: NodeState) -> Counter[tuple[int, str]]:
    devices = (one for one in state.setup.devices if one not in state.taken_devices)
    return _counted(state.setup, state.free_cpus, devices)


def _counted(setup: NodeSetup, cpus: IdSet, devices: Iterable[Device]) -> Counter[tuple[int, str]]:
    counts = Counter((zone, device.resource) for device in devices for zone in device.numa)
    for node in setup.machine.numa_nodes:
        counts[node.id, CPU] = (node.cpus.bits & cpus.bits).bit_count() * 1000
    return counts


@lru_cache(maxsize=8192)
def _together(setup: NodeSetup, shape: PodShape) -> Resources | None:
    """CPUs and devices that the kubelet surely wants on one NUMA node.

    Memory is left out, as the memory manager can admit a pod for which it has no hint.
    """
    config = setup.config
    strict = (TopologyPolicy.SINGLE_NUMA_NODE, TopologyPolicy.RESTRICTED)
    if setup.managed or config.topology_policy not in strict:
        return None
    asks = pinned_amounts(setup, shape)
    if config.scope is Scope.CONTAINER:
        largest = max(
            shape.containers, key=lambda one: (shape.exclusive_cpus(one), len(one.requests))
        )
        asks = largest.requests | {CPU: shape.exclusive_cpus(largest) * 1000}
    local = {
        name
        for name, devices in setup.devices_by_resource.items()
        if all(len(device.numa) == 1 for device in devices)
    }
    local |= {CPU} if config.cpu_policy is CpuPolicy.STATIC else set()
    wanted = Resources((name, n) for name, n in asks.items() if n and name in local)
    if config.topology_policy is TopologyPolicy.RESTRICTED:
        sizes, zones = _counted(setup, setup.machine.cpus, setup.devices), setup.machine.numa_ids
        small = all(any(sizes[zone, name] >= n for zone in zones) for name, n in wanted.items())
        return wanted if small and CpuOption.ALIGN_BY_SOCKET not in config.cpu_options else None
    return wanted
