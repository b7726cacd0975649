"""The fields of `nri.pkg.api.v1alpha1` that numawise uses."""

from enum import IntEnum
from typing import Annotated

from msgspec import Struct

PLUGIN_SERVICE = "nri.pkg.api.v1alpha1.Plugin"
RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
STOPPED = 4  # a container's state


class Event(IntEnum):
    CREATE = 4
    START = 6
    UPDATE = 8
    STOP = 10
    REMOVE = 11


class Number(Struct, frozen=True):
    value: Annotated[int, 1] = 0


class Pair(Struct, frozen=True):
    key: Annotated[str, 1] = ""
    value: Annotated[str, 2] = ""


class Memory(Struct, frozen=True):
    limit: Annotated[Number | None, 1] = None


class Cpu(Struct, frozen=True):
    shares: Annotated[Number | None, 1] = None
    quota: Annotated[Number | None, 2] = None
    period: Annotated[Number | None, 3] = None
    cpus: Annotated[str, 6] = ""
    mems: Annotated[str, 7] = ""


class LinuxResources(Struct, frozen=True):
    memory: Annotated[Memory, 1] = Memory()
    cpu: Annotated[Cpu, 2] = Cpu()


class LinuxPod(Struct, frozen=True):
    resources: Annotated[LinuxResources, 2] = LinuxResources()
    cgroup_parent: Annotated[str, 3] = ""


class Sandbox(Struct, frozen=True):
    id: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""
    uid: Annotated[str, 3] = ""
    namespace: Annotated[str, 4] = ""
    annotations: Annotated[tuple[Pair, ...], 6] = ()
    linux: Annotated[LinuxPod, 8] = LinuxPod()


class LinuxContainer(Struct, frozen=True):
    resources: Annotated[LinuxResources, 3] = LinuxResources()
    cgroups_path: Annotated[str, 5] = ""


class Container(Struct, frozen=True):
    id: Annotated[str, 1] = ""
    sandbox_id: Annotated[str, 2] = ""
    name: Annotated[str, 3] = ""
    state: Annotated[int, 4] = 0
    linux: Annotated[LinuxContainer, 11] = LinuxContainer()


class Registration(Struct, frozen=True):
    name: Annotated[str, 1] = ""
    index: Annotated[str, 2] = ""


class ConfigureRequest(Struct, frozen=True):
    runtime: Annotated[str, 2] = ""
    version: Annotated[str, 3] = ""


class ConfigureReply(Struct, frozen=True):
    events: Annotated[int, 2] = 0


class SynchronizeRequest(Struct, frozen=True):
    sandboxes: Annotated[tuple[Sandbox, ...], 1] = ()
    containers: Annotated[tuple[Container, ...], 2] = ()
    more: Annotated[bool, 3] = False


class ContainerRequest(Struct, frozen=True):
    """Any call about one container. Only an update has `resources`."""

    sandbox: Annotated[Sandbox, 1] = Sandbox()
    container: Annotated[Container, 2] = Container()
    resources: Annotated[LinuxResources, 3] = LinuxResources()


class ContainerId(Struct, frozen=True):
    id: Annotated[str, 1] = ""


class Notice(Struct, frozen=True):
    """A ContainerRequest, read only as far as the container's id."""

    container: Annotated[ContainerId, 2] = ContainerId()


class StateChange(Struct, frozen=True):
    event: Annotated[int, 1] = 0
    container: Annotated[ContainerId, 3] = ContainerId()


class LinuxUpdate(Struct, frozen=True):
    resources: Annotated[LinuxResources, 1] = LinuxResources()


class Update(Struct, frozen=True):
    container_id: Annotated[str, 1] = ""
    linux: Annotated[bytes, 2] = b""
    """An encoded LinuxUpdate, which all members of a pool have in common."""
    ignore_failure: Annotated[bool, 3] = False


class UpdatesReply(Struct, frozen=True):
    """To Synchronize and UpdateContainer."""

    updates: Annotated[tuple[Update, ...], 1] = ()
    more: Annotated[bool, 2] = False


class LinuxAdjustment(Struct, frozen=True):
    resources: Annotated[LinuxResources, 2] = LinuxResources()


class Adjustment(Struct, frozen=True):
    linux: Annotated[LinuxAdjustment, 6] = LinuxAdjustment()


class CreateReply(Struct, frozen=True):
    adjustment: Annotated[Adjustment | None, 1] = None
    updates: Annotated[tuple[Update, ...], 2] = ()
