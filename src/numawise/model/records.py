"""What a kubelet has on record about its own allocations. No one source is right alone."""

from enum import Enum, auto

from msgspec import Struct

from numawise.model.cluster import Node
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Device
from numawise.model.pod import Pod
from numawise.model.state import ContainerAllocation, NumaMemory, PodAllocation


class MemorySize(Struct, frozen=True):
    """The size of memory (hugepages included) or of one kind of hugepages on one NUMA node."""

    numa: int
    resource: str
    total: int
    reserved: int


class UnreadableFile(Struct, frozen=True):
    """A file that is there, but cannot be trusted."""

    file: str
    cause: str


class Layout(Enum):
    """A form of the CPU or memory checkpoint that only some kubelets accept."""

    NO_CHECKSUM = auto()
    POD_ENTRIES = auto()
    """Its checksum covers `podEntries`, as kubelet 1.36 writes it with pod-level managers on."""
    ONLY_DATA = auto()
    """Its `data` is sound, but the copy beside it, which older kubelets read, is not."""
    LATER = auto()
    """It has fields that no modelled kubelet writes, so its checksum cannot be worked out."""


class Checkpoints(Struct, frozen=True, kw_only=True):
    """The CPU, memory and device managers' files. A policy is None if its file is absent."""

    cpu_policy: str | None = None
    shared_cpus: IdSet = EMPTY
    memory_policy: str | None = None
    memory: tuple[NumaMemory, ...] = ()
    memory_sizes: tuple[MemorySize, ...] = ()
    registered: tuple[Device, ...] | None = None
    """The devices that were healthy when the file was written. It omits their NUMA nodes."""
    pods: tuple[PodAllocation, ...] = ()
    """Allocations by the kubelet's own UIDs. Refused, finished and deleted pods linger here."""
    layouts: tuple[tuple[str, Layout], ...] = ()
    """The files that have such a form. It is told only where checksums are checked."""
    pasted: tuple[str, ...] = ()
    """The files that were saved from a terminal, and are read without its prompts."""

    @property
    def warnings(self) -> list[str]:
        return [
            f"{file} was saved from a terminal: its prompts are dropped, and taken not to be in"
            " the node's own file"
            for file in self.pasted
        ]


class Offer(Struct, frozen=True):
    """What podresources calls allocatable."""

    cpus: IdSet = EMPTY
    devices: tuple[Device, ...] = ()


class ListedPod(Struct, frozen=True):
    """A pod in podresources, which has no UIDs and leaves init containers out."""

    full_name: str
    containers: tuple[ContainerAllocation, ...]
    pod_level: ContainerAllocation | None = None
    """Listed from kubelet 1.37 on. A container that shares it then lists no CPUs or memory."""


class KubeletState(Struct, frozen=True):
    """A copy of a kubelet's files. None stands for a file that is not there."""

    checkpoints: Checkpoints
    config_file: str | None
    node: Node | None
    pods: dict[str, Pod] | None
    """The node's pods, by the kubelet's UID for them."""
    offer: Offer | None
    listed: tuple[ListedPod, ...] | None
    damage: tuple[UnreadableFile, ...] = ()


def stand_in_name(uid: str) -> str:
    """Return a `namespace/name` for a pod of which the kubelet's records give only the UID."""
    return f"unknown/{uid}"
