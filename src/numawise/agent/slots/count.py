"""Which slots a node lists, so that each NUMA node has as many free as it has free GPUs."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import count, islice

from msgspec import Struct

from numawise.model.dra import SLOT, DeviceId
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Device


class Holder(Struct, frozen=True):
    """What the kubelet has given to one pod that has not ended."""

    slots: frozenset[Device] = frozenset()
    gpus: frozenset[DeviceId] = frozenset()


class Slots(Struct, frozen=True):
    healthy: tuple[Device, ...] = ()
    unhealthy: tuple[Device, ...] = ()


def count_slots(gpus: Mapping[DeviceId, IdSet], holders: Collection[Holder]) -> Slots:
    """`gpus` are those that have a slot, each with the NUMA node that it is to steer to, if any.

    A held slot always stays healthy and where it is, since a restarted kubelet checks it again.
    """
    total = Counter(gpus.values())
    taken = {gpu for one in holders for gpu in one.gpus}
    free = Counter(numa for gpu, numa in gpus.items() if gpu not in taken)
    for one in holders:
        free -= _awaited(one, gpus)
    held = {slot.id: slot for one in holders for slot in one.slots}
    healthy, unhealthy = list(held.values()), list[Device]()
    for numa, size in total.items():
        prefix = f"numa{numa}" if numa else "any"
        names = (f"{prefix}-{number}" for number in count())
        unheld = (Device(SLOT, name, numa) for name in names if name not in held)
        # This exceeds `size` where a pod has its slot here and its GPU elsewhere.
        healthy += islice(unheld, free[numa])
        unhealthy += islice(unheld, max(0, size - sum(slot.numa == numa for slot in healthy)))
    return Slots(_in_order(healthy), _in_order(unhealthy))


def _awaited(holder: Holder, gpus: Mapping[DeviceId, IdSet]) -> Counter[IdSet]:
    """A pod gets its slots before its GPUs are prepared, and those are taken to be beside them."""
    alone = Counter(slot.numa for slot in holder.slots)
    alone -= Counter(gpus.get(gpu, EMPTY) for gpu in holder.gpus)
    lacking = max(0, len(holder.slots) - len(holder.gpus))
    return Counter(sorted(alone.elements(), key=lambda numa: numa.bits)[:lacking])


def _in_order(slots: Iterable[Device]) -> tuple[Device, ...]:
    return tuple(sorted(slots, key=lambda slot: slot.id))
