"""Which pods must at least leave a node, by arithmetic. The engine has the last word."""

from collections.abc import Iterator, Sequence
from math import inf

from numawise.admission.budget import Budget
from numawise.admission.free import free_by_numa, held_by_numa, needed_on_one_numa
from numawise.cluster.view import NodeView
from numawise.model.dra import Need
from numawise.model.pod import Pod
from numawise.placement.claims import unmet_claim
from numawise.placement.conflicts import blockers_on, conflict_on
from numawise.placement.constraints import unmet_constraint
from numawise.placement.device_sets import claimed_by, free_for, freed_by
from numawise.placement.fit import policy_mismatch

Amounts = dict[tuple[int, str], int]
"""Amounts by NUMA node (or `_TOTAL`) and resource."""
_TOTAL = -1


class Room:
    """One node, with what each of its movable pods would free."""

    def __init__(self, view: NodeView, movable: Sequence[Pod]) -> None:
        """`movable` is in the order that the pods should be evicted."""
        self.view, self.movable = view, movable
        self._state = view.state if view.states else None
        self._frees = [self._held_by(pod) for pod in movable]
        self._free = free_by_numa(self._state) if self._state else {}
        self._largest: dict[tuple[int, str], list[int]] = {}

    def least_exits(self, pod: Pod) -> float:
        """Return a lower bound on the evictions that make room for the pod; infinite if none do."""
        return min(map(self._least, self._lacks(pod)), default=inf)

    def least_exits_for_each(self, pod: Pod, most: int) -> list[float]:
        """Return such bounds for 1, 2, ... like pods, up to `most` or the last that is finite."""
        bounds: list[float] = []
        by_zone: list[float] = []
        for count in range(1, most + 1):
            if not (lacks := self._lacks(pod, count)):
                break
            # The pods may spread over the NUMA nodes. At best each takes the cheapest place left.
            by_zone = sorted([*by_zone, *map(self._least, lacks)])
            total = {key: amount for key, amount in lacks[0].items() if key[0] == _TOTAL}
            if (least := max(self._least(total), by_zone[count - 1])) == inf:
                break
            bounds.append(least)
        return bounds

    def exits(self, pod: Pod, size: int, budget: Budget) -> Iterator[tuple[Pod, ...]]:
        """Yield every set of `size` pods whose eviction leaves enough room by count."""
        seen = set()
        for lack in self._lacks(pod):
            if self._least(lack) <= size:
                for chosen in self._covers(lack, 0, size, budget):
                    if chosen not in seen:
                        seen.add(chosen)
                        yield tuple(self.movable[i] for i in chosen)

    def _covers(
        self, lack: Amounts, start: int, size: int, budget: Budget
    ) -> Iterator[tuple[int, ...]]:
        if any(amount > sum(self._sorted(key)[:size]) for key, amount in lack.items()):
            return
        if not size:
            yield ()
            return
        for i in range(start, len(self.movable) - size + 1):
            budget.spend()
            rest = {key: amount - self._frees[i].get(key, 0) for key, amount in lack.items()}
            yield from ((i, *more) for more in self._covers(rest, i + 1, size - 1, budget))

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

    def _lacks(self, pod: Pod, count: int = 1) -> list[Amounts]:
        """Return what must be freed for `count` such pods, by NUMA node that could confine them."""
        view, state = self.view, self._state
        if unmet_constraint(view.node, pod.constraints) or policy_mismatch(view, pod):
            return []
        if state is None and view.pinnable(pod.shape).needs_alignment:
            return []
        offered, requested = view.allocatable, view.requested
        total = {
            (_TOTAL, name): short
            for name, need in pod.shape.requests.items()
            if need and (short := count * need + requested.amount(name) - offered.amount(name)) > 0
        }
        if needs := pod.constraints.claims:
            if unmet_claim(view, needs):
                return []
            total |= self._lacks_claimed(needs, count)
        if pod.constraints.peers:
            if count > 1 and conflict_on(view, pod, pod):
                return []
            total |= self._blocked(pod)
        if state is None or not (together := needed_on_one_numa(state.setup, pod.shape)):
            return [total]
        held = 1 if pod.shape.has_init_containers else count  # the next may reuse what those had
        return [
            total
            | {
                (zone, name): short
                for name, need in together.items()
                if (short := held * need - self._free[name][zone]) > 0
            }
            for zone in state.setup.machine.numa_ids
        ]

    def _blocked(self, pod: Pod) -> Amounts:
        """Count each pod that blocks this one as a resource that only its own exit frees."""
        if not (keys := [other.key for other in blockers_on(self.view, pod)]):
            return {}
        name = " ".join(("exit of", *keys))
        for other, frees in zip(self.movable, self._frees, strict=True):
            frees[_TOTAL, name] = other.key in keys
        return {(_TOTAL, name): len(keys)}

    def _lacks_claimed(self, needs: tuple[Need, ...], count: int) -> Amounts:
        lacks = {}
        for name, free in free_for(self.view, needs).items():
            if (short := count * claimed_by(needs)[name] - free) > 0:
                lacks[_TOTAL, name], freed = short, freed_by(self.view, name)
                for pod, frees in zip(self.movable, self._frees, strict=True):
                    frees[_TOTAL, name] = freed[pod.key]
        return lacks

    def _held_by(self, pod: Pod) -> Amounts:
        amounts = {(_TOTAL, name): amount for name, amount in pod.shape.requests.items()}
        if self._state and (held := self._state.allocation(pod.key)) and held.containers:
            amounts |= held_by_numa(self._state.setup.machine, held)
        return amounts
