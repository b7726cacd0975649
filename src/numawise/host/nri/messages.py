"""The fields of `nri.pkg.api.v1alpha1` that numawise uses."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Annotated

from google.protobuf.message import Message

from numawise.formats.rpc.protobuf import UNSET, message

RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
STOPPED = 4  # a container's state


class Event(IntEnum):
    CREATE = 4
    START = 6
    UPDATE = 8
    STOP = 10
    REMOVE = 11


@message
class Number(Message):
    value: Annotated[int, 1] = 0


@message
class Memory(Message):
    limit: Annotated[Number, 1] = UNSET


@message
class Cpu(Message):
    shares: Annotated[Number, 1] = UNSET
    quota: Annotated[Number, 2] = UNSET
    period: Annotated[Number, 3] = UNSET
    cpus: Annotated[str, 6] = ""
    mems: Annotated[str, 7] = ""


@message
class LinuxResources(Message):
    memory: Annotated[Memory, 1] = UNSET
    cpu: Annotated[Cpu, 2] = UNSET


@message
class LinuxPod(Message):
    resources: Annotated[LinuxResources, 2] = UNSET
    cgroup_parent: Annotated[str, 3] = ""


@message
class Sandbox(Message):
    id: Annotated[str, 1] = ""
    name: Annotated[str, 2] = ""
    uid: Annotated[str, 3] = ""
    namespace: Annotated[str, 4] = ""
    annotations: Annotated[Mapping[str, str], 6] = UNSET
    linux: Annotated[LinuxPod, 8] = UNSET


@message
class LinuxContainer(Message):
    resources: Annotated[LinuxResources, 3] = UNSET
    cgroups_path: Annotated[str, 5] = ""


@message
class Container(Message):
    id: Annotated[str, 1] = ""
    sandbox_id: Annotated[str, 2] = ""
    name: Annotated[str, 3] = ""
    state: Annotated[int, 4] = 0
    linux: Annotated[LinuxContainer, 11] = UNSET


@message
class Registration(Message):
    name: Annotated[str, 1] = ""
    index: Annotated[str, 2] = ""


@message
class ConfigureRequest(Message):
    runtime: Annotated[str, 2] = ""
    version: Annotated[str, 3] = ""


@message
class ConfigureReply(Message):
    events: Annotated[int, 2] = 0


@message
class SynchronizeRequest(Message):
    sandboxes: Annotated[Sequence[Sandbox], 1] = ()
    containers: Annotated[Sequence[Container], 2] = ()
    more: Annotated[bool, 3] = False


@message
class ContainerRequest(Message):
    """Every call about one container takes this request. Only an update has `resources`."""

    sandbox: Annotated[Sandbox, 1] = UNSET
    container: Annotated[Container, 2] = UNSET
    resources: Annotated[LinuxResources, 3] = UNSET


@message
class ContainerId(Message):
    id: Annotated[str, 1] = ""


@message
class ContainerEvent(Message):
    """A ContainerRequest, of which only the container's id is read."""

    container: Annotated[ContainerId, 2] = UNSET


@message
class StateChange(Message):
    event: Annotated[int, 1] = 0
    container: Annotated[ContainerId, 3] = UNSET


@message
class LinuxUpdate(Message):
    resources: Annotated[LinuxResources, 1] = UNSET


@message
class Update(Message):
    container_id: Annotated[str, 1] = ""
    linux: Annotated[bytes, 2] = b""
    """A serialized LinuxUpdate, so that all containers of a pool can share one."""
    ignore_failure: Annotated[bool, 3] = False


@message
class UpdatesReply(Message):
    """Synchronize and UpdateContainer both return this reply."""

    updates: Annotated[Sequence[Update], 1] = ()
    more: Annotated[bool, 2] = False


@message
class LinuxAdjustment(Message):
    resources: Annotated[LinuxResources, 2] = UNSET


@message
class Adjustment(Message):
    linux: Annotated[LinuxAdjustment, 6] = UNSET


@message
class CreateReply(Message):
    adjustment: Annotated[Adjustment, 1] = UNSET
    updates: Annotated[Sequence[Update], 2] = ()
