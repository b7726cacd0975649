"""A dialect reads and writes CRI's container resources for Linux or for Windows."""

from contextlib import suppress

from numawise.admission.kubelet.windows import GROUP_SIZE, affinity, group_masks
from numawise.formats.rpc import cri
from numawise.model.errors import InputError
from numawise.model.idset import EMPTY, IdSet
from numawise.model.kubelet import AffinityRule
from numawise.model.limits import NO_LIMITS, Limits, millicpu_of
from numawise.model.machine import Machine

_WHOLE_MACHINE = 10_000


class Linux:
    def size(self, resources: cri.Resources) -> tuple[int, int]:
        """Return the millicores and the memory limit. Each is 0 if it is not set."""
        own = resources.linux
        return millicpu_of(own.cpu_shares), own.memory_limit

    def pin_in(self, resources: cri.Resources) -> Limits:
        with suppress(InputError):
            return Limits(IdSet.parse(resources.linux.cpus), IdSet.parse(resources.linux.mems))
        return NO_LIMITS

    def pin_for(self, planned: Limits) -> Limits:
        return Limits(planned.cpus, planned.mems)

    def fields(self, pin: Limits) -> cri.LinuxResources:
        return cri.LinuxResources(cpus=str(pin.cpus), mems=str(pin.mems))


class Windows:
    def __init__(self, machine: Machine, rule: AffinityRule) -> None:
        self.machine, self._rule = machine, rule

    def size(self, resources: cri.Resources) -> tuple[int, int]:
        """Return the millicores and memory limit. CRI gives CPU as a rounded-down share."""
        own, count = resources.windows, len(self.machine.cpus)
        whole = -(-own.cpu_maximum * count // _WHOLE_MACHINE)
        is_whole = whole * _WHOLE_MACHINE // count == own.cpu_maximum
        millicpu = 1000 * whole if is_whole else 1000 * own.cpu_maximum * count // _WHOLE_MACHINE
        return millicpu, own.memory_limit

    def pin_in(self, resources: cri.Resources) -> Limits:
        groups = -(-self.machine.cpus.bits.bit_length() // GROUP_SIZE)
        masks = (one for one in resources.windows.affinity_cpus if one.group < groups)
        return Limits(IdSet.union(IdSet(one.mask << one.group * GROUP_SIZE) for one in masks))

    def pin_for(self, planned: Limits) -> Limits:
        """Return the affinity to set, or raise InputError for a NUMA node that does not exist.

        A container in a pool is pinned to the pool, or it would also run on exclusive CPUs.
        """
        return Limits(affinity(self.machine, planned.cpus, EMPTY, planned.mems, self._rule))

    def fields(self, pin: Limits) -> cri.WindowsResources:
        masks = [cri.GroupAffinity(mask=mask, group=group) for group, mask in group_masks(pin.cpus)]
        return cri.WindowsResources(affinity_cpus=masks)


Dialect = Linux | Windows
