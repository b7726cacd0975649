"""What one node's own files say. None stands for a source that could not be read."""

from collections.abc import Mapping

from msgspec import Struct

from numawise.model.cluster import Report
from numawise.model.dra import Claim, Slice
from numawise.model.idset import EMPTY, IdSet
from numawise.model.machine import Machine
from numawise.model.pod import Pod
from numawise.model.records import Checkpoints, ListedPod, UnreadableFile


class ContainerCgroup(Struct, frozen=True, kw_only=True):
    """A running container, as the kernel confines it. An empty set is one that is not known."""

    uid: str
    """The kubelet's UID for the container's pod."""
    id: str
    name: str = ""
    cpus: IdSet = EMPTY
    mems: IdSet = EMPTY
    memory: Mapping[int, int] | None = None
    """Bytes of anonymous memory and hugepages, by NUMA node."""


class Interrupt(Struct, frozen=True):
    number: int
    name: str
    cpus: IdSet


class Isolation(Struct, frozen=True):
    isolcpus: IdSet = EMPTY
    nohz_full: IdSet = EMPTY


class Host(Struct, frozen=True, kw_only=True):
    name: str = ""
    machine: Machine
    checkpoints: Checkpoints = Checkpoints()
    managed: Report | None = None
    """Our managing agent's checkpoint."""
    listed: tuple[ListedPod, ...] | None = None
    cgroups: tuple[ContainerCgroup, ...] | None = None
    pods: Mapping[str, Pod] | None = None
    """The node's pods, by the kubelet's UID for them."""
    names: Mapping[str, str] = {}
    """Each pod's `namespace/name` by the kubelet's UID, from the names of container logs."""
    reports: tuple[Report, ...] = ()
    dra: tuple[Slice | Claim, ...] = ()
    interrupts: tuple[Interrupt, ...] | None = None
    isolation: Isolation | None = None
    damage: tuple[UnreadableFile, ...] = ()
