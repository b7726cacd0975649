"""The fields of CRI's `runtime.v1` that numawise uses."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from google.protobuf.message import Message

from numawise.formats.rpc.protobuf import UNSET, message

SERVICE = "runtime.v1.RuntimeService"
CREATED, RUNNING, EXITED, UNKNOWN = range(4)  # a container's states
READY = 0  # a sandbox's


@message
class Id(Message):
    """Any request or reply whose first field is a container's id."""

    id: Annotated[str, 1] = ""


@message
class LinuxResources(Message):
    cpu_shares: Annotated[int, 3] = 0
    memory_limit: Annotated[int, 4] = 0
    cpus: Annotated[str, 6] = ""
    mems: Annotated[str, 7] = ""


@message
class GroupAffinity(Message):
    mask: Annotated[int, 1, "uint64"] = 0
    group: Annotated[int, 2, "uint64"] = 0


@message
class WindowsResources(Message):
    cpu_maximum: Annotated[int, 3] = 0
    """The CPU limit is in ten-thousandths of all the machine's CPUs."""
    memory_limit: Annotated[int, 4] = 0
    affinity_cpus: Annotated[Sequence[GroupAffinity], 6] = ()


@message
class Resources(Message):
    linux: Annotated[LinuxResources, 1] = UNSET
    windows: Annotated[WindowsResources, 2] = UNSET


@message
class PodMetadata(Message):
    name: Annotated[str, 1] = ""
    uid: Annotated[str, 2] = ""
    namespace: Annotated[str, 3] = ""


@message
class LinuxPod(Message):
    cgroup_parent: Annotated[str, 1] = ""


@message
class SandboxConfig(Message):
    metadata: Annotated[PodMetadata, 1] = UNSET
    annotations: Annotated[Mapping[str, str], 7] = UNSET
    linux: Annotated[LinuxPod, 8] = UNSET


@message
class ContainerMetadata(Message):
    name: Annotated[str, 1] = ""


@message
class LinuxConfig(Message):
    resources: Annotated[LinuxResources, 1] = UNSET


@message
class WindowsConfig(Message):
    resources: Annotated[WindowsResources, 1] = UNSET


@message
class ContainerConfig(Message):
    metadata: Annotated[ContainerMetadata, 1] = UNSET
    linux: Annotated[LinuxConfig, 15] = UNSET
    windows: Annotated[WindowsConfig, 16] = UNSET


@message
class CreateRequest(Message):
    config: Annotated[ContainerConfig, 2] = UNSET
    sandbox: Annotated[SandboxConfig, 3] = UNSET


@message
class UpdateRequest(Message):
    id: Annotated[str, 1] = ""
    linux: Annotated[LinuxResources, 2] = UNSET
    windows: Annotated[WindowsResources, 3] = UNSET


def set_resources(
    request: CreateRequest | UpdateRequest, changes: LinuxResources | WindowsResources
) -> None:
    """Overwrite the resources that `changes` sets, and leave the rest of the request as it is."""
    if isinstance(request, CreateRequest):
        linux, windows = request.config.linux.resources, request.config.windows.resources
    else:
        linux, windows = request.linux, request.windows
    resources = linux if isinstance(changes, LinuxResources) else windows
    for field, _ in changes.ListFields():
        resources.ClearField(field.name)  # merging would append to a repeated field
    resources.MergeFromString(changes.SerializeToString())


@message
class State(Message):
    state: Annotated[int, 1] = 0


@message
class Filter(Message):
    state: Annotated[State, 2] = UNSET


@message
class ListRequest(Message):
    """ListContainers and ListPodSandbox both take this request."""

    filter: Annotated[Filter, 1] = UNSET


@message
class Sandbox(Message):
    id: Annotated[str, 1] = ""
    metadata: Annotated[PodMetadata, 2] = UNSET
    annotations: Annotated[Mapping[str, str], 6] = UNSET


@message
class Sandboxes(Message):
    items: Annotated[Sequence[Sandbox], 1] = ()


@message
class Container(Message):
    id: Annotated[str, 1] = ""
    sandbox_id: Annotated[str, 2] = ""
    metadata: Annotated[ContainerMetadata, 3] = UNSET
    state: Annotated[int, 6] = 0


@message
class Containers(Message):
    items: Annotated[Sequence[Container], 1] = ()


@message
class ContainerStatus(Message):
    resources: Annotated[Resources, 16] = UNSET


@message
class StatusReply(Message):
    status: Annotated[ContainerStatus, 1] = UNSET
